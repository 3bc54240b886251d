"""The writes to TileLang's compile path. Each passes a compile that is not ours to the code that it replaces."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from tilelang.jit import JITImpl, par_compile
from tilelang.jit.kernel import JITKernel

from tilelang_cutedsl.compat.tilelang import package
from tilelang_cutedsl.compat.tilelang.backends import HAS_CONTEXTS, BackendContext, Target
from tilelang_cutedsl.compat.tilelang.patching import replaces

_LOWER_FLAGS = ("runtime_only", "enable_host_codegen", "enable_device_compile")


class Request(NamedTuple):
    """One compile, as TileLang asks for it."""

    func: Any
    context: BackendContext
    out_idx: Any
    pass_configs: Any
    compile_flags: Any
    verbose: bool


class Backend(Protocol):
    """What the hooks hand their work to."""

    def claim(self, target: Any, execution_backend: str | None) -> BackendContext | None:
        """The context of a compile with these arguments, or None to leave it to TileLang."""

    def owns(self, context: BackendContext) -> bool: ...

    def frontend_target(self, context: BackendContext) -> Target:
        """The current target while a kernel's function runs."""

    def compile(self, request: Request) -> JITKernel: ...

    def initialize(self, kernel: JITKernel, request: Request) -> None:
        """In place of the constructor, when a program calls that itself."""

    def lower(self, func_or_mod: Any, context: BackendContext, **flags: bool) -> Any:
        """The flags are `runtime_only`, `enable_host_codegen` and `enable_device_compile`."""


def install(backend: Backend) -> None:
    if HAS_CONTEXTS:
        _hook_compile(backend)
        _hook_lower(backend)
    else:
        _hook_early_compile(backend)
        _hook_early_lower(backend)
    _hook_constructor(backend)
    if not package.is_before("0.1.15"):
        _hook_frontend(backend)
    if not package.is_before("0.1.16"):
        _hook_processes(backend)


class _Cache(NamedTuple):
    """Stands where TileLang's per-backend caches do."""

    backend: Backend
    context: BackendContext

    def cached(
        self,
        func: Any,
        out_idx: Any,
        *_: Any,
        verbose: bool = False,
        pass_configs: Any = None,
        compile_flags: Any = None,
        **__: Any,
    ) -> JITKernel:
        return self.backend.compile(Request(func, self.context, out_idx, pass_configs, compile_flags, verbose))


def _hook_compile(backend: Backend) -> None:
    # The packages' attributes `jit` and `lower` are functions, which hide the modules.
    @replaces(sys.modules["tilelang.cache"], "_resolve_cache_dispatch")
    def dispatch(original: Any, target: Any, target_host: Any, execution_backend: Any, verbose: Any) -> Any:
        if (context := backend.claim(target, execution_backend)) is None:
            return original(target, target_host, execution_backend, verbose)
        return _Cache(backend, context), context, bool(verbose)


def _hook_early_compile(backend: Backend) -> None:
    @replaces(sys.modules["tilelang.cache"], "_resolve_cache_dispatch")
    def dispatch(original: Any, target: Any, execution_backend: Any, verbose: Any) -> Any:
        if (context := backend.claim(target, execution_backend)) is None:
            return original(target, execution_backend, verbose)
        return _Cache(backend, context), context.target, context.execution_backend.name, bool(verbose)


def _hook_processes(backend: Backend) -> None:
    @replaces(sys.modules["tilelang.jit"], "_par_compile_process")
    def compile_in_processes(original: Any, **arguments: Any) -> Any:
        """Our threads hand their compiles to worker processes anyway."""
        if backend.claim(arguments["target"], arguments["execution_backend"]) is None:
            return original(**arguments)
        return par_compile(**arguments, executor="thread")


def _hook_lower(backend: Backend) -> None:
    module = sys.modules["tilelang.engine.lower"]

    @replaces(module, "create_backend_context")
    def create_context(original: Any, target: Any, target_host: Any, execution_backend: Any) -> Any:
        return backend.claim(target, execution_backend) or original(target, target_host, execution_backend)

    @replaces(module, "_lower_with_context_impl")
    def lower(original: Callable[..., Any], func_or_mod: Any, context: BackendContext, **flags: bool) -> Any:
        return (backend.lower if backend.owns(context) else original)(func_or_mod, context, **flags)


def _hook_early_lower(backend: Backend) -> None:
    """It has no inner function to replace, so each of its three names is."""

    def lower(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        bound = inspect.signature(original).bind(*args, **kwargs)
        bound.apply_defaults()
        if (context := backend.claim(bound.arguments["target"], None)) is None:
            return original(*args, **kwargs)
        flags = {name: bound.arguments[name] for name in _LOWER_FLAGS}
        return backend.lower(bound.arguments["func_or_mod"], context, **flags)

    for module in ("tilelang", "tilelang.engine", "tilelang.engine.lower"):
        replaces(sys.modules[module], "lower")(lower)


def _hook_constructor(backend: Backend) -> None:
    @replaces(JITKernel, "__init__")
    def construct(original: Any, kernel: JITKernel, *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(original).bind(kernel, *args, **kwargs).arguments
        if given.get("func") is not None and not given.get("from_database"):
            context = given.get("backend_context")
            context = context or backend.claim(given.get("target", "auto"), given.get("execution_backend"))
            if context is not None and backend.owns(context):
                settings = given.get("out_idx"), given.get("pass_configs"), given.get("compile_flags")
                backend.initialize(kernel, Request(given["func"], context, *settings, given.get("verbose", False)))
                return
        original(kernel, *args, **kwargs)


def _hook_frontend(backend: Backend) -> None:
    @replaces(JITImpl, "_get_frontend_target_context")
    def frontend_target(original: Any, jit: JITImpl) -> Any:
        if jit.target is not None:
            with contextlib.suppress(ValueError):  # The compile reports it.
                if context := backend.claim(jit.target, jit.execution_backend):
                    return backend.frontend_target(context)
        return original(jit)
