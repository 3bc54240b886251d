"""Puts this backend behind TileLang's compile functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilelang_cutedsl.compat.tilelang import backends, call_lines, calls, compile_hooks, detours, frontend
from tilelang_cutedsl.compat.tilelang.backends import BackendContext, Target
from tilelang_cutedsl.compat.tilelang.compile_hooks import Request
from tilelang_cutedsl.integration import exclusion, targets


def install(adopt: Callable[[Any], None]) -> None:
    """`adopt` sees each new kernel before its caller does."""
    backends.replace(targets.MODULE, targets.normalize)
    backends.add_detector("tilelang-cutedsl", targets.detect_without_toolkit)
    compile_hooks.install(_Backend(adopt))
    detours.install(exclusion.route, lambda *made: _kernel().note_tilelangs(*made))
    calls.add_shortcuts(_trace)
    frontend.install()
    call_lines.install()


class _Backend:
    def __init__(self, adopt: Callable[[Any], None]) -> None:
        self._adopt = adopt

    def claim(self, target: Any, execution_backend: str | None) -> BackendContext | None:
        return targets.claim(target, execution_backend)

    def owns(self, context: BackendContext) -> bool:
        return context.module is targets.MODULE

    def frontend_target(self, context: BackendContext) -> Target:
        """Macros branch on the target. They must see the CUDA backend's, to build the same PrimFunc."""
        return targets.cuda_target(targets.arch_of(context))

    def compile(self, request: Request) -> Any:
        return _kernel().kernel_cache.get(request, self._adopt)

    def initialize(self, kernel: Any, request: Request) -> None:
        _kernel().initialize(kernel, request)
        self._adopt(kernel)

    def lower(self, func_or_mod: Any, context: BackendContext, **flags: bool) -> Any:
        return _kernel().lower(func_or_mod, context, **flags)


def _trace(jit: Any, *call: Any) -> Any:
    from tilelang_cutedsl.integration.callee import JitCallee
    from tilelang_cutedsl.runtime import tracing

    return tracing.trace(JitCallee, jit, *call)


def _kernel() -> Any:
    """Imported late: it loads the compiler, one of whose modules may be what is importing TileLang."""
    from tilelang_cutedsl.integration import kernel

    return kernel
