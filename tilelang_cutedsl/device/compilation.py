"""Compile a module's launch function to a cubin."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cutlass.cute as cute
from cutlass._mlir import ir
from cutlass._mlir.passmanager import PassManager

from tilelang_cutedsl.device.core.trace import Target
from tilelang_cutedsl.device.foreign.cuda_source import CudaSource


@dataclass(frozen=True)
class Built:
    ptx: str | None
    """None if CUDA C was linked in: then the cubin holds it."""
    cubin: bytes
    symbols: tuple[str, ...]
    """The kernels' names in the cubin, in the order that they are launched."""


def name_kernel(kernel: Any, name: str) -> None:
    """Profilers show this name, with a number after it."""
    kernel.set_name_prefix(name, remove_cutlass_symbol=True, keep_mangled_name=False)


def _ptxas_options(target: Target) -> list[str]:
    return [*target.ptxas_options, *([] if target.fuse_multiply_add else ["--fmad=false"])]


def _nvvm_options(target: Target) -> str:
    switches = {
        "ftz": target.flush_subnormals,
        "prec-div": target.precise_division,
        "prec-sqrt": target.precise_sqrt,
        "fma": target.fuse_multiply_add,
    }
    return "'" + " ".join(f"-{name}={int(on)}" for name, on in switches.items()) + "'"


def _pipeline(name: str, options: dict[str, Any]) -> str:
    return f"builtin.module({name}{{" + " ".join(f"{key}={value}" for key, value in options.items()) + "})"


def build(
    launch: Callable[..., None],
    fakes: Sequence[Any],
    target: Target,
    directory: str | Path,
    cuda: CudaSource | None = None,
) -> Built:
    """Needs no GPU. The cubin is also left in `directory`. `cuda` is what the kernels call, if anything."""
    stem, ptxas = Path(directory) / "kernel", _ptxas_options(target)
    options = {
        "check-inline-asm": "false",
        "cubin-format": "bin",
        "opt-level": 3,
        "preserve-line-info": str(target.line_info).lower(),
        "nvvm-options": _nvvm_options(target),
        "dump-ptx-path": f"'{stem}'",
        "dump-cubin-path": f"'{stem}'",
        **({"ptx-options": f"'{' '.join(ptxas)}'"} if ptxas else {}),
        **({"llvm-only": "true"} if cuda else {}),
    }
    dsl_options = f"--gpu-arch {target.arch}" + (" --generate-line-info" if target.line_info else "")
    # The DSL's other compiler drops unused parameters, which would shift the ones that the launcher passes.
    compiled = cute.compile[cute.DisableCuteExtCompile](
        launch, *fakes, options=dsl_options, pipeline=_pipeline("cute-to-nvvm", options), no_jit_engine=True
    )
    if not compiled.kernel_info:  # TileLang removes a kernel that does nothing
        return Built("", b"", ())
    if cuda:
        _link(compiled.ir_module, cuda, target, stem)
    ptx = None if cuda else stem.with_name(f"kernel.{target.arch}.ptx").read_text(errors="replace").rstrip("\0")
    return Built(ptx, stem.with_name(f"kernel.{target.arch}.cubin").read_bytes(), tuple(compiled.kernel_info))


def _link(module: Any, cuda: CudaSource, target: Target, stem: Path) -> None:
    """Optimise the kernels and the C as one, in the DSL's own nvJitLink, which reads any NVRTC up to its version.

    When it links, the DSL hands ptxas all its options as one word, so they go in a file. It also keeps the PTX to
    itself, but with line info ptxas copies that into the cubin.
    """
    # The DSL does not pass floating-point options to the link, which always fuses. So code that must not is linked as
    # machine code, at the price of real calls. Nor does it flush subnormals in plain arithmetic. That is left
    # so: the function attribute that asks for it stops inlining.
    lto = target.fuse_multiply_add
    library, ptxas = stem.with_name("imported.ltoir" if lto else "imported.cubin"), stem.with_name("ptxas_options.txt")
    library.write_bytes(cuda.compile(target, lto))
    ptxas.write_text(" ".join([*_ptxas_options(target), "--generate-line-info"]))
    options = {
        "l": f"'{library}'",
        "rdc": str(not lto).lower(),
        "opt-level": 3,
        "nvvm-options": _nvvm_options(target),
        "ptx-options": f"'--options-file={ptxas}'",
        "dump-cubin-path": f"'{stem}'",
    }
    with module.context:
        try:
            PassManager.parse(_pipeline("cuda-to-binary", options)).run(module.operation)
        except ir.MLIRError as error:
            log = "\n".join(diagnostic.message for diagnostic in error.error_diagnostics)
            raise cuda.blame("the linker", log.partition("- info log")[0]) from None
