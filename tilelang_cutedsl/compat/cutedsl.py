"""CuTeDSL: its MLIR bindings, the way it passes objects around, and its compiler. Only compile workers load this."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import cutlass
import cutlass.cute as cute
from cutlass._mlir import ir
from cutlass._mlir.dialects import llvm
from cutlass._mlir.passmanager import PassManager
from cutlass.cute.runtime import make_fake_compact_tensor
from cutlass.cutlass_dsl import CuTeDSL

from tilelang_cutedsl.compat import jit_link, versions
from tilelang_cutedsl.compat.jit_link import Form, LinkError
from tilelang_cutedsl.compat.joined_ptx import joined

__all__ = ["LinkError", "cute", "cutlass", "ir", "llvm", "make_fake_compact_tensor"]

_IS_4_8 = versions.numbers(cutlass.__version__) < versions.numbers("4.9")


def _keep_from_asking_the_gpu() -> None:
    """4.8 sizes its own launcher's L1 carveout by the card, if a kernel sets its blocks per SM. Workers see no card."""
    original = CuTeDSL._generate_kernel_attrs

    @functools.wraps(original)
    def kernel_attributes(dsl: Any, config: Any) -> Any:
        if config.min_blocks_per_mp > 1 and config.preferred_smem_carveout is None:
            config.preferred_smem_carveout = 100
        return original(dsl, config)

    CuTeDSL._generate_kernel_attrs = kernel_attributes


if _IS_4_8:
    _keep_from_asking_the_gpu()


class Traced:
    """Wraps one MLIR value, which the DSL takes out and replaces when the object enters a function or a region."""

    __slots__ = ()
    raw: Any

    def with_raw(self, raw: Any) -> Traced:
        raise NotImplementedError

    def __extract_mlir_values__(self) -> list[Any]:
        return [self.raw]

    def __new_from_mlir_values__(self, values: Sequence[Any]) -> Traced:
        return self.with_raw(values[0])


class KernelParameter(Traced):
    attributes: tuple[str, ...]
    """MLIR text, for the parameter in the kernel's signature."""

    def __extract_mlir_attributes__(self) -> list[Any]:
        return [ir.Attribute.parse("{" + ", ".join(self.attributes) + "}")]


def value_of(number: Any) -> Any:
    """The MLIR value of one of the DSL's numbers."""
    return number.ir_value()


def address_of(tensor: Any) -> Any:
    """The LLVM pointer of one of the DSL's tensors."""
    return tensor.iterator.llvm_ptr


def name_kernel(kernel: Any, name: str) -> None:
    """Profilers show this name."""
    kernel.set_name_prefix(name, remove_cutlass_symbol=True, keep_mangled_name=False)


@contextlib.contextmanager
def _numbering_only_repeats() -> Iterator[None]:
    """The DSL puts a number after every kernel's name."""
    dsl, taken = CuTeDSL._get_dsl(), set[str]()
    customize = dsl._customize_generated_name

    def choose(default_name: str, name_options: Any, unique_suffix: int | None = None) -> str:
        name = customize(default_name, name_options)
        while name in taken:
            name = f"{name}_{unique_suffix}"
        taken.update(() if unique_suffix is None else [name])
        return name

    dsl._customize_generated_name = choose
    try:
        yield
    finally:
        del dsl._customize_generated_name


def watching_traces(see: Callable[[Any], object]) -> AbstractContextManager[object]:
    """Inside, `see` gets each MLIR module once it is traced."""
    return CuTeDSL._get_dsl().trace_finalize_hooks(lambda _, module, __: see(module))


class Build(NamedTuple):
    """The settings of one compile, and the files that it leaves."""

    arch: str
    folder: Path
    nvvm_options: Sequence[str]
    ptxas_options: Sequence[str]
    line_info: bool

    @property
    def ptx(self) -> str:
        return (self.folder / f"kernel.{self.arch}.ptx").read_text(errors="replace").rstrip("\0")

    @property
    def cubin_file(self) -> Path:
        return self.folder / f"kernel.{self.arch}.cubin"

    @property
    def cubin(self) -> bytes:
        return self.cubin_file.read_bytes()


class Compiled(NamedTuple):
    symbols: tuple[str, ...]
    """The kernels' names in the cubin, in the order that they are launched."""
    module: Any


def compile_launch(launch: Callable[..., None], fakes: Sequence[Any], build: Build, *, for_linking: bool) -> Compiled:
    """Needs no GPU. With `for_linking`, it stops at LLVM, and the cubin is left to `link`."""
    options = {
        **_shared_options(build),
        "check-inline-asm": "false",
        "cubin-format": "bin",
        "preserve-line-info": str(build.line_info).lower(),
        "dump-ptx-path": f"'{build.folder / 'kernel'}'",
        **({"ptx-options": f"'{' '.join(build.ptxas_options)}'"} if build.ptxas_options else {}),
        **({"llvm-only": "true"} if for_linking else {}),
    }
    dsl_options = f"--gpu-arch {build.arch}" + (" --generate-line-info" if build.line_info else "")
    # The DSL's other compiler drops unused parameters, which would shift the ones that the launcher passes.
    with _numbering_only_repeats():
        compiled = cute.compile[cute.DisableCuteExtCompile](
            launch, *fakes, options=dsl_options, pipeline=_pipeline("cute-to-nvvm", options), no_jit_engine=True
        )
    return Compiled(tuple(compiled.kernel_info), compiled.ir_module)


def links_only_ptx() -> bool:
    """CuTeDSL 4.8 has no linker, and the installed one may be older than its compiler."""
    return _IS_4_8 and jit_link.release() < (cutlass.CUDA_VERSION.major, cutlass.CUDA_VERSION.minor)


def link(compiled: Compiled, library: bytes, build: Build, form: Form) -> None:
    """Link NVRTC's LTO IR or cubin, in the DSL's own nvJitLink, which reads any NVRTC up to its version.

    When it links, the DSL hands ptxas all its options as one word, so they go in a file. It also keeps the PTX to
    itself, but with line info ptxas copies that into the cubin.
    """
    if form == "ptx":
        return _assemble_together(compiled, library.decode(errors="replace").rstrip("\0"), build)
    lto = form == "ltoir"
    if _IS_4_8:
        return _link_outside(compiled, library, build, lto=lto)
    library_file = build.folder / ("imported.ltoir" if lto else "imported.cubin")
    library_file.write_bytes(library)
    options_file = build.folder / "ptxas_options.txt"
    options_file.write_text(" ".join([*build.ptxas_options, "--generate-line-info"]))
    options = {
        **_shared_options(build),
        "l": f"'{library_file}'",
        "rdc": str(not lto).lower(),
        "ptx-options": f"'--options-file={options_file}'",
    }
    return _make_binary(compiled, options)


def _link_outside(compiled: Compiled, library: bytes, build: Build, *, lto: bool) -> None:
    ptxas_options = [*build.ptxas_options, "--generate-line-info"]
    if lto:
        _mark_kernels_used(compiled)
        options = {**_shared_options(build), "nvvm-options": f"'{' '.join([*build.nvvm_options, '-gen-lto'])}'"}
        # The DSL saves what NVVM gives it as the PTX, and only then fails to assemble it.
        saved = build.folder / f"own.{build.arch}.ptx"
        try:
            _make_binary(compiled, {**options, "dump-ptx-path": f"'{build.folder / 'own'}'"})
        except LinkError:
            if not saved.exists():
                raise
        own = saved.read_bytes() + b"\0"  # It takes the last byte, which only pads a word, for the end of a text.
        saved.unlink()
    else:
        _make_binary(compiled, {**_shared_options(build), "ptx-options": f"'{' '.join(ptxas_options)} --compile-only'"})
        own = build.cubin
    # The DSL's LLVM is newer than the one that the linker would choose for cards before Blackwell.
    link_options = [f"-arch={build.arch}", "-O3", *["-nvvm-version=nvvm-latest"] * lto]
    # With `-lineinfo` it would reject the DSL's debug metadata. The lines reach the cubin through ptxas's option.
    link_options += [f"-Xptxas={each}" for each in ptxas_options]
    build.cubin_file.write_bytes(jit_link.link([own, library], link_options, lto=lto))


def _assemble_together(compiled: Compiled, library: str, build: Build) -> None:
    """The DSL's ptxas takes any PTX that stands as the inline assembly of an empty module."""
    carrier = Compiled(compiled.symbols, compiled.module.operation.clone())
    options = {**_shared_options(build), "dump-ptx-path": f"'{build.folder / 'kernel'}'"}
    _make_binary(compiled, {**options, "ptx-options": "'--compile-only -O0'"})
    build.cubin_file.unlink()
    with compiled.module.context:
        for op in list(carrier.module.regions[0].blocks[0].operations):
            if op.operation.name != "gpu.module":
                op.operation.erase()
                continue
            for inner in list(op.regions[0].blocks[0].operations):
                inner.operation.erase()
            op.attributes["llvm.module_asm"] = ir.ArrayAttr.get([ir.StringAttr.get(joined(build.ptx, library))])
    _make_binary(carrier, {**options, "ptx-options": f"'{' '.join([*build.ptxas_options, '--generate-line-info'])}'"})


def _mark_kernels_used(compiled: Compiled) -> None:
    """Or the linker drops them."""
    (kernels,) = (op for op in compiled.module.body.operations if op.operation.name == "gpu.module")
    with compiled.module.context, ir.Location.unknown():
        addresses = ir.Type.parse(f"!llvm.array<{len(compiled.symbols)} x ptr>")
        with ir.InsertionPoint.at_block_begin(kernels.regions[0].blocks[0]):
            used = llvm.GlobalOp(addresses, "llvm.used", ir.Attribute.parse("#llvm.linkage<appending>"))
            used.attributes["section"] = ir.StringAttr.get("llvm.metadata")
        with ir.InsertionPoint(used.initializer.blocks.append()):
            array = llvm.mlir_zero(addresses)
            for index, symbol in enumerate(compiled.symbols):
                array = llvm.insertvalue(array, llvm.mlir_addressof(ir.Type.parse("!llvm.ptr"), symbol), [index])
            llvm.return_(arg=array)


def _make_binary(compiled: Compiled, options: Mapping[str, str]) -> None:
    with compiled.module.context:
        try:
            PassManager.parse(_pipeline("cuda-to-binary", options)).run(compiled.module.operation)
        except ir.MLIRError as error:
            log = "\n".join(diagnostic.message for diagnostic in error.error_diagnostics)
            raise LinkError(log.partition("- info log")[0]) from None


def _shared_options(build: Build) -> dict[str, str]:
    return {
        "opt-level": "3",
        "nvvm-options": f"'{' '.join(build.nvvm_options)}'",
        "dump-cubin-path": f"'{build.folder / 'kernel'}'",
    }


def _pipeline(name: str, options: Mapping[str, str]) -> str:
    return f"builtin.module({name}{{" + " ".join(f"{key}={value}" for key, value in options.items()) + "})"
