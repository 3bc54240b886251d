"""Our kernels, as the objects that TileLang's functions return."""

from __future__ import annotations

import collections
import json
import numbers
import operator
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tilelang import tvm
from tilelang.backend.module import BackendContext
from tilelang.engine.lower import extrac_params
from tilelang.engine.param import CompiledArtifact
from tilelang.jit import _merge_func_compile_args
from tilelang.jit.adapter.base import BaseKernelAdapter
from tilelang.jit.kernel import JITKernel
from tilelang.transform.pass_config import normalize_pass_configs

from tilelang_cutedsl import lowering, options, runtime, toolchain
from tilelang_cutedsl.artifact import Artifact
from tilelang_cutedsl.driver import sources, stages
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.errors import BackendWarning, UnsupportedError
from tilelang_cutedsl.integration import targets
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.support import deep_stack
from tilelang_cutedsl.toolchain import sass

_KERNELS_KEPT = 64


def make_program(func: Any, arch: str, out_idx: Any, pass_configs: Any, compile_flags: Any) -> Program:
    """From the arguments of `tilelang.compile`, and the settings that the PrimFunc carries."""
    if not isinstance(func, tvm.tirx.PrimFunc):
        raise TypeError(f"expected a PrimFunc, not {type(func).__name__}; a @tilelang.jit function has .get_tir(...)")
    return _program(func, arch, *_merge_func_compile_args(func, out_idx, pass_configs, compile_flags))


def compile_func(func: Any, arch: str | None, out_idx: Any, pass_configs: Any, compile_flags: Any) -> runtime.Kernel:
    arch = options.default_arch() if arch is None else options.normalize_arch(arch)
    program = make_program(func, arch, out_idx, pass_configs, compile_flags)
    return _callable(program, sources.obtain(program))


def _callable(program: Program, artifact: Artifact) -> runtime.Kernel:
    kernel = runtime.Kernel(artifact)
    if mode := options.verify():
        from tilelang_cutedsl.integration.checker import CheckedLaunch

        kernel.launch = CheckedLaunch(program, kernel, only_warn=mode == "warn")
    return kernel


def _program(func: Any, arch: str, out_idx: Any, pass_configs: Any, compile_flags: Any) -> Program:
    if tvm.get_global_func("tilelang_callback_cuda_postproc", allow_missing=True) is not None:
        message = 'register_cuda_postproc has no effect, as no CUDA C is made; give its kernels target="cuda"'
        warnings.warn(message, BackendWarning, stacklevel=1)
    settings = CompileOptions.create(arch, normalize_pass_configs(pass_configs), compile_flags)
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


class Adapter(BaseKernelAdapter):
    __call__ = property(operator.attrgetter("func"))

    def __init__(self, program: Program, artifact: Artifact) -> None:
        self.prim_func = program.func
        self.kernel = _callable(program, artifact)
        super().__init__(None, extrac_params(program.func), list(program.out_idx))

    def _convert_torch_func(self) -> Callable[..., Any]:
        return self.kernel.launch

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        return self.kernel.source

    def get_host_source(self) -> str:
        """There is no host code; the launcher runs this plan."""
        return json.dumps(self.kernel.artifact.plan, indent=1)


class CuTeDSLKernel(JITKernel):
    # A property, so that a call goes from here to the launcher with no Python frame between.
    __call__ = property(operator.attrgetter("torch_function"))

    def __init__(self, program: Program, artifact: Artifact, context: BackendContext, verbose: bool = False) -> None:
        self.program = program
        self.prim_func = program.func
        self.verbose = verbose
        self.pass_configs = dict(program.options.pass_configs)
        self.compile_flags = list(program.options.compile_flags) or None
        self.backend_context = context
        self.backend, self.target, self.target_host = context.module, context.target, context.target_host
        self.execution_backend_spec = context.execution_backend
        self.execution_backend = context.execution_backend.name
        self._set_adapter(Adapter(program, artifact))
        if options.tune_everything():
            from tilelang_cutedsl.integration.tuning.first_launch import FirstLaunch

            self.torch_function: Callable[..., Any] = FirstLaunch(self)
            self.adapter.func = self.torch_function

    @property
    def resource_usage(self) -> Mapping[str, ResourceUsage]:
        kernels = self.adapter.kernel.artifact.binary.kernels
        return {kernel.name: ResourceUsage(kernel.registers, kernel.local_bytes // 4) for kernel in kernels}

    def export_library(self, kernel_file: str) -> None:
        raise UnsupportedError("a CuTeDSL kernel has no shared library; ship it with `tilelang-cutedsl bundle`")

    def _get_ptx(self, verbose: bool | None = None) -> str:
        return self.adapter.kernel.ptx

    def _get_sass(self, verbose: bool | None = None) -> str:
        return sass.disassemble(self.adapter.kernel.cubin)


class KernelCache:
    """Stands where TileLang's per-backend caches do. Memory holds only the latest kernels; the disk is quick."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recent: collections.OrderedDict[Any, CuTeDSLKernel] = collections.OrderedDict()

    def cached(
        self,
        func: Any,
        out_idx: Any,
        *_: Any,
        backend_context: BackendContext,
        verbose: bool = False,
        pass_configs: Any = None,
        compile_flags: Any = None,
    ) -> CuTeDSLKernel:
        program = _program(func, targets.arch_of(backend_context), out_idx, pass_configs, compile_flags)
        if not options.cache_enabled() or options.edit_folder() or options.record_folder():
            return CuTeDSLKernel(program, sources.obtain(program), backend_context, verbose)
        modes = options.strict(), options.verify(), options.tune_everything()
        key = program.key, options.cache_folders(), options.bundle_paths(), modes
        kernel = self._recent.get(key) or CuTeDSLKernel(program, sources.obtain(program), backend_context, verbose)
        with self._lock:
            kernel = self._recent.setdefault(key, kernel)
            self._recent.move_to_end(key)
            if len(self._recent) > _KERNELS_KEPT:
                self._recent.popitem(last=False)
        return kernel


kernel_cache = KernelCache()


def initialize(kernel: JITKernel, context: BackendContext, arguments: Mapping[str, Any]) -> None:
    """Make a directly constructed JITKernel one of ours."""
    settings = (arguments.get(name) for name in ("out_idx", "pass_configs", "compile_flags"))
    program = _program(arguments["func"], targets.arch_of(context), *settings)
    artifact = sources.obtain(program)
    kernel.__class__ = CuTeDSLKernel
    CuTeDSLKernel.__init__(kernel, program, artifact, context, arguments.get("verbose", False))


def lower(
    func_or_mod: Any,
    context: BackendContext,
    *,
    runtime_only: bool,
    enable_host_codegen: bool,
    enable_device_compile: bool,
) -> CompiledArtifact:
    """What `tilelang.lower` returns. As there, pass settings come from the enclosing PassContext."""
    if enable_host_codegen:
        raise UnsupportedError("tilelang-cutedsl generates no host code; use tilelang.compile to get a callable kernel")
    settings = CompileOptions.create(targets.arch_of(context), tvm.transform.PassContext.current().config)
    settings = settings.with_flags(*options.flags_from_environment())
    func = _only_function(func_or_mod)
    lowered = deep_stack.run_if_deep(func, lambda: lowering.lower(func, settings))
    source = stages.emit_source(lowered, settings)
    if enable_device_compile:
        toolchain.build(source)
    has_params = isinstance(func_or_mod, tvm.tirx.PrimFunc) and not runtime_only
    params = extrac_params(func_or_mod) if has_params else None
    return CompiledArtifact(
        lowered.host, lowered.split_device, params, source, target=context.target, target_host=context.target_host
    )


def _only_function(func_or_mod: Any) -> Any:
    if not isinstance(func_or_mod, tvm.IRModule):
        return func_or_mod
    if len(func_or_mod.functions) != 1:
        raise UnsupportedError("tilelang-cutedsl lowers one PrimFunc at a time; pass the module's functions one by one")
    ((name, func),) = func_or_mod.functions.items()
    return func if "global_symbol" in func.attrs else func.with_attr("global_symbol", name.name_hint)
