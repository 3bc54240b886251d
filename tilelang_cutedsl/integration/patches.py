"""The writes to TileLang's internals. Each one passes a compile that is not ours to the code that it replaces."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import threading
from collections.abc import Callable
from typing import Any

from tilelang.autotuner.tuner import AutoTuneImpl, AutoTuner
from tilelang.backend import module as backends
from tilelang.backend.target import register_target_detector, register_target_normalizer
from tilelang.jit import JITImpl, par_compile
from tilelang.jit.kernel import JITKernel

from tilelang_cutedsl.integration import calls, targets
from tilelang_cutedsl.integration.tuning import shortcuts

_lock = threading.Lock()
installed = False


def install() -> None:
    global installed
    with _lock:
        if installed:
            return
        # With these two replaced, no spelling of the target reaches TileLang's own backend of the same name.
        backends._BACKENDS[targets.NAME] = targets.MODULE
        register_target_normalizer(targets.NAME, targets.normalize, override=True)
        register_target_detector("tilelang-cutedsl", targets.detect_without_toolkit, override=True)
        # The packages' attributes `jit` and `lower` are functions, which hide the modules.
        _wrap(sys.modules["tilelang.cache"], "_resolve_cache_dispatch", _dispatch)
        _wrap(sys.modules["tilelang.jit"], "_par_compile_process", _par_compile_process)
        _wrap(sys.modules["tilelang.engine.lower"], "create_backend_context", _context_for_lower)
        _wrap(sys.modules["tilelang.engine.lower"], "_lower_with_context_impl", _lower)
        _wrap(JITKernel, "__init__", _construct_kernel)
        _wrap(JITImpl, "_get_frontend_target_context", _frontend_target)
        _wrap(AutoTuner, "set_compile_args", _set_tuner_target)
        _wrap(AutoTuner, "set_profile_args", shortcuts.note_declared_inputs)
        _wrap(AutoTuner, "run", shortcuts.run_tuner)
        AutoTuneImpl.__call__ = shortcuts.tuned_call(AutoTuneImpl.__call__)
        JITImpl.__call__ = calls.with_shortcuts(JITImpl.__call__)
        installed = True


def _wrap(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Replace a function with `replacement`, which receives the original as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    setattr(owner, name, wrapper)


def _kernel() -> Any:
    """Imported late: it loads the compiler, one of whose modules may be what is importing TileLang."""
    from tilelang_cutedsl.integration import kernel

    return kernel


def _dispatch(original: Any, target: Any, target_host: Any, execution_backend: Any, verbose: Any) -> Any:
    context = targets.claim(target, execution_backend)
    if context is None:
        return original(target, target_host, execution_backend, verbose)
    return _kernel().kernel_cache, context, bool(verbose)


def _par_compile_process(original: Any, **arguments: Any) -> Any:
    """Our threads hand their compiles to worker processes anyway."""
    if targets.claim(arguments["target"], arguments["execution_backend"]) is None:
        return original(**arguments)
    return par_compile(**arguments, executor="thread")


def _context_for_lower(original: Any, target: Any, target_host: Any, execution_backend: Any) -> Any:
    return targets.claim(target, execution_backend) or original(target, target_host, execution_backend)


def _lower(original: Any, func_or_mod: Any, context: Any, **flags: bool) -> Any:
    return (_kernel().lower if context.module is targets.MODULE else original)(func_or_mod, context, **flags)


def _construct_kernel(original: Any, kernel: JITKernel, *args: Any, **kwargs: Any) -> None:
    given = inspect.signature(original).bind(kernel, *args, **kwargs).arguments
    if given.get("func") is not None and not given.get("from_database"):
        context = given.get("backend_context")
        context = context or targets.claim(given.get("target", "auto"), given.get("execution_backend"))
        if context is not None and context.module is targets.MODULE:
            _kernel().initialize(kernel, context, given)
            return
    original(kernel, *args, **kwargs)


def _frontend_target(original: Any, jit: JITImpl) -> Any:
    """Macros branch on the target. They must see the CUDA backend's, to build the same PrimFunc."""
    if jit.target is not None:
        with contextlib.suppress(ValueError):  # The compile reports it.
            if context := targets.claim(jit.target, jit.execution_backend):
                return targets.cuda_target(targets.arch_of(context))
    return original(jit)


def _set_tuner_target(original: Any, tuner: AutoTuner, *args: Any, **kwargs: Any) -> Any:
    """The tuner resolves its target once and passes the result on, where it would look like a request for CUDA."""
    bound = inspect.signature(original).bind(tuner, *args, **kwargs)
    if context := targets.claim(bound.arguments.get("target"), bound.arguments.get("execution_backend")):
        bound.arguments.update(target=context.target, execution_backend=targets.NAME)
    return original(*bound.args, **bound.kwargs)
