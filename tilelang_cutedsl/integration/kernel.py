"""Our kernels, as the objects that TileLang's functions return."""

from __future__ import annotations

import collections
import hashlib
import json
import numbers
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tilelang_cutedsl import options, runtime, toolchain
from tilelang_cutedsl.artifact import Artifact
from tilelang_cutedsl.compat.tilelang import detours, device_asserts, kernels
from tilelang_cutedsl.compat.tilelang.backends import BackendContext
from tilelang_cutedsl.compat.tilelang.compile_hooks import Request
from tilelang_cutedsl.compat.tvm import tvm
from tilelang_cutedsl.driver import ledger, naming, sources, stages
from tilelang_cutedsl.driver.program import Program, signature_of
from tilelang_cutedsl.errors import BackendWarning, UnsupportedError
from tilelang_cutedsl.integration import exclusion, postproc, targets
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.runtime.kernel import calling_directly, traceable_call
from tilelang_cutedsl.toolchain import sass

_KERNELS_KEPT = 64


def make_program(func: Any, arch: str, out_idx: Any, pass_configs: Any, compile_flags: Any) -> Program:
    """From the arguments of `tilelang.compile`, and the settings that the PrimFunc carries."""
    if not isinstance(func, tvm.tirx.PrimFunc):
        raise TypeError(f"expected a PrimFunc, not {type(func).__name__}; a @tilelang.jit function has .get_tir(...)")
    return _program(func, arch, *kernels.merged_settings(func, out_idx, pass_configs, compile_flags))


def compile_func(func: Any, arch: str | None, out_idx: Any, pass_configs: Any, compile_flags: Any) -> runtime.Kernel:
    arch = options.default_arch() if arch is None else options.normalize_arch(arch)
    program = make_program(func, arch, out_idx, pass_configs, compile_flags)
    if device_asserts.were_dropped(func):
        message = f"with no CUDA toolkit, TileLang left T.device_assert out of `{program.name}`; to keep it, "
        warnings.warn(f"{message}call tilelang_cutedsl.enable() before defining kernels", BackendWarning, stacklevel=3)
    postproc.warn_if_changed(program)
    with exclusion.advising(lambda: naming.of_kernel(func), "compile it with tilelang.compile and "):
        return _callable(program, sources.obtain(program))


def _callable(program: Program, artifact: Artifact) -> runtime.Kernel:
    kernel = runtime.Kernel(artifact)
    if mode := options.verify():
        from tilelang_cutedsl.integration.checker import CheckedLaunch

        kernel.launch = CheckedLaunch(program, kernel, only_warn=mode == "warn")
    return kernel


def _program(func: Any, arch: str, out_idx: Any, pass_configs: Any, compile_flags: Any) -> Program:
    settings = CompileOptions.create(arch, kernels.normalize_pass_configs(pass_configs), compile_flags)
    settings = settings.with_flags(*options.flags_from_environment())
    return Program(func, settings, _output_indices(out_idx, len(func.params)))


def _output_indices(out_idx: Any, count: int) -> tuple[int, ...]:
    given = [] if out_idx is None else out_idx if isinstance(out_idx, (list, tuple)) else [out_idx]
    indices = [getattr(index, "value", index) for index in given]
    if not all(isinstance(index, numbers.Integral) and -count <= int(index) < count for index in indices):
        raise ValueError(f"out_idx should be integers between {-count} and {count - 1}, not {out_idx!r}")
    return tuple(int(index) % count for index in indices)


class ResourceUsage(NamedTuple):
    n_regs: int
    n_spills: int
    """32-bit words of stack per thread."""
    n_max_threads: int | None = None


class Adapter(kernels.AdapterBase):
    def __init__(self, program: Program, artifact: Artifact) -> None:
        self.kernel = _callable(program, artifact)
        super().__init__(program.func, program.out_idx, self.kernel.launch)

    def ptx(self) -> str:
        return self.kernel.ptx

    def sass(self) -> str:
        return sass.disassemble(self.kernel.cubin)

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        return self.kernel.source

    def get_host_source(self) -> str:
        """There is no host code; the launcher runs this plan."""
        return json.dumps(self.kernel.artifact.plan, indent=1)


@calling_directly
class CuTeDSLKernel(kernels.KernelBase):
    __call__ = traceable_call

    def __init__(self, program: Program, artifact: Artifact, context: BackendContext, verbose: bool = False) -> None:
        self.program = program
        pass_configs, flags = dict(program.options.pass_configs), list(program.options.compile_flags)
        super().__init__(Adapter(program, artifact), context, pass_configs, flags or None, verbose)

    @property
    def resource_usage(self) -> Mapping[str, ResourceUsage]:
        infos = self.adapter.kernel.artifact.binary.kernels
        return {info.name: ResourceUsage(info.registers, info.local_bytes // 4) for info in infos}

    def export_library(self, kernel_file: str) -> None:
        raise UnsupportedError("a CuTeDSL kernel has no shared library; ship it with `tilelang-cutedsl bundle`")


class KernelCache:
    """Memory holds only the latest kernels; the disk is quick."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recent: collections.OrderedDict[Any, CuTeDSLKernel] = collections.OrderedDict()

    def get(self, request: Request, adopt: Callable[[CuTeDSLKernel], None]) -> CuTeDSLKernel:
        """`adopt` sees a kernel if it is new."""
        program = _requested(request)

        def create() -> CuTeDSLKernel:
            kernel = CuTeDSLKernel(program, sources.obtain(program), request.context, request.verbose)
            adopt(kernel)
            return kernel

        if not options.cache_enabled() or options.edit_folder() or options.record_folder():
            return create()
        modes = options.strict(), options.verify(), options.tune_everything()
        key = program.key, options.cache_folders(), options.bundle_paths(), modes
        kernel = self._recent.get(key)
        if kernel is None or sources.changed_headers(kernel.adapter.kernel.artifact):
            with self._lock:
                if self._recent.get(key) is kernel:
                    self._recent.pop(key, None)
            kernel = create()
        with self._lock:
            kernel = self._recent.setdefault(key, kernel)
            self._recent.move_to_end(key)
            if len(self._recent) > _KERNELS_KEPT:
                self._recent.popitem(last=False)
        return kernel


kernel_cache = KernelCache()


def initialize(kernel: kernels.JITKernel, request: Request) -> None:
    """Make a directly constructed JITKernel one of ours."""
    program = _requested(request)
    artifact = sources.obtain(program)
    kernel.__class__ = CuTeDSLKernel
    CuTeDSLKernel.__init__(kernel, program, artifact, request.context, request.verbose)


def note_tilelangs(kernel: kernels.JITKernel, origin: str, seconds: float) -> None:
    """Put a kernel of another backend in the report."""
    if ledger.is_kept() and not isinstance(kernel, CuTeDSLKernel):
        func, settings = kernel.prim_func, (kernel.pass_configs, kernel.compile_flags, kernel.out_idx)
        key = hashlib.sha256(ascii([tvm.ir.structural_hash(func, map_free_vars=True), settings]).encode()).hexdigest()
        name, backend = naming.of_kernel(func)[0], kernel.target.kind.name
        ledger.note(ledger.Entry(name, signature_of(func), key[:12], backend, origin, seconds))


def _requested(request: Request) -> Program:
    arch = targets.arch_of(request.context)
    program = _program(request.func, arch, request.out_idx, request.pass_configs, request.compile_flags)
    postproc.warn_if_changed(program)
    return program


def lower(func_or_mod: Any, context: BackendContext, **flags: bool) -> Any:
    """What `tilelang.lower` returns. As there, pass settings come from the enclosing PassContext."""
    funcs = func_or_mod.functions.values() if isinstance(func_or_mod, tvm.IRModule) else [func_or_mod]
    names = [name for func in funcs for name in naming.of_kernel(func)]
    if exclusion.applies(names):
        with targets.standing_aside():
            return detours.lower(func_or_mod, targets.cuda_target(targets.arch_of(context)), **flags)
    with exclusion.advising(lambda: names or ["main"]):
        return _lower(func_or_mod, context, **flags)


def _lower(
    func_or_mod: Any,
    context: BackendContext,
    *,
    runtime_only: bool,
    enable_host_codegen: bool,
    enable_device_compile: bool,
) -> Any:
    if enable_host_codegen:
        raise UnsupportedError("tilelang-cutedsl generates no host code; use tilelang.compile to get a callable kernel")
    settings = CompileOptions.create(targets.arch_of(context), tvm.transform.PassContext.current().config)
    settings = settings.with_flags(*options.flags_from_environment())
    func = _only_function(func_or_mod)
    compilation = stages.Compilation(func, settings)
    lowered, source = compilation.lowered, compilation.source
    if enable_device_compile:
        toolchain.build(source)
    has_params = isinstance(func_or_mod, tvm.tirx.PrimFunc) and not runtime_only
    params = kernels.parameters_of(func_or_mod) if has_params else None
    return kernels.lowering_result(lowered.host, lowered.split_device, params, source, context)


def _only_function(func_or_mod: Any) -> Any:
    if not isinstance(func_or_mod, tvm.IRModule):
        return func_or_mod
    if len(func_or_mod.functions) != 1:
        raise UnsupportedError("tilelang-cutedsl lowers one PrimFunc at a time; pass the module's functions one by one")
    ((name, func),) = func_or_mod.functions.items()
    return func if "global_symbol" in func.attrs else func.with_attr("global_symbol", name.name_hint)
