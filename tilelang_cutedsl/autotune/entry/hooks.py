"""Puts our tuner behind TileLang's. Most programs never tune, so the tuner itself loads on first use."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from tilelang_cutedsl import options
from tilelang_cutedsl.autotune.entry import shortcuts
from tilelang_cutedsl.compat.tilelang import tuner as tilelang_tuner
from tilelang_cutedsl.compat.tilelang.backends import BackendContext
from tilelang_cutedsl.driver import naming
from tilelang_cutedsl.integration import exclusion, targets


def install() -> None:
    tilelang_tuner.hook_runs(targets.claim, _run)
    tilelang_tuner.wrap_call(functools.partial(shortcuts.tuned_call, on_miss=_call, trace=_trace))


def adopt(kernel: Any) -> None:
    """Under TILELANG_CUTEDSL_TUNE, a new kernel tunes itself at its first launch."""
    if options.tune_everything():
        from tilelang_cutedsl.autotune.entry import first_launch

        first_launch.attach(kernel)


def _call(original: Callable[..., Any], tuned: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (context := targets.claim(tuned.jit_impl.target, tuned.jit_impl.execution_backend)) is None:
        return original(tuned, *args, **kwargs)
    from tilelang_cutedsl.autotune.entry import decorator

    with exclusion.advising(lambda: naming.of_function(tuned)):
        return decorator.call(tuned, context, args, kwargs)


def _trace(tuned: Any, *call: Any) -> Any:
    from tilelang_cutedsl.autotune.entry.callee import TunedCallee
    from tilelang_cutedsl.runtime import tracing

    return tracing.trace(TunedCallee, tuned, *call)


def _run(autotuner: Any, context: BackendContext, arguments: Mapping[str, Any]) -> Any:
    from tilelang_cutedsl.autotune.entry import decorator

    with exclusion.advising(lambda: naming.of_function(autotuner.fn)):
        return decorator.run(autotuner, context, arguments)
