"""TileLang's tuner: `AutoTuner`, the object that `@tilelang.autotune` makes, and the writes to both."""

from __future__ import annotations

import inspect
import logging
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilelang.autotuner import get_autotune_inputs
from tilelang.autotuner.param import AutotuneResult
from tilelang.autotuner.tuner import AutoTuneImpl, AutoTuner, _normalize_value
from tilelang.utils.tensor import TensorSupplyType, get_tensor_supply

from tilelang_cutedsl.compat.tilelang import package
from tilelang_cutedsl.compat.tilelang.backends import BackendContext
from tilelang_cutedsl.compat.tilelang.patching import replaces

__all__ = ["AutoTuneImpl", "AutoTuner", "TensorSupplyType", "get_autotune_inputs", "get_tensor_supply"]

RETURN_KERNEL = "__return_kernel"
"""The keyword with which `.compile(...)` calls a tuned function for its kernel, and not for a launch."""
PASS_CONFIGS = "pass_configs"
"""In a config, this is for the compiler and not for the kernel function."""
_LATER_OPTIONS = {"early_stop": False, "early_stop_factor": 2.0, "on_trial": None}
"""The defaults of those that 0.1.13 and 0.1.16 added."""

winners = operator.attrgetter("_tuner_cache")
"""Of an AutoTuneImpl: key -> (kernel, config). Read on every call, and an attrgetter costs no Python frame."""


def keep_winners_in(tuned: AutoTuneImpl, table: dict[Any, Any]) -> None:
    tuned._tuner_cache = table


def early_stopping(tuned: AutoTuneImpl) -> tuple[bool, float]:
    """Whether to stop early, and the factor."""
    options = {**_LATER_OPTIONS, **vars(tuned)}
    return options["early_stop"], options["early_stop_factor"]


def compile_flags(tuner: AutoTuner) -> Any:
    return None if package.is_before("0.1.16") else tuner.compile_args.compile_flags


def reporter(on_trial: Callable[[Any], object] | None, log: logging.Logger) -> Callable[..., None]:
    """It takes a trial's status, and then its index, config, latency, validation and error."""
    if on_trial is None:
        return lambda *_: None
    from tilelang.autotuner.report import TrialReporter

    return TrialReporter(on_trial, log).emit


def call_arguments(tuner: AutoTuner) -> tuple[Sequence[Any], dict[str, Any]]:
    """Those of the call that is being tuned, as a config function gets them."""
    args, kwargs = tuner._kernel_parameters or ((), ())
    return args, dict(kwargs)


def declared_inputs(tuner: AutoTuner) -> Sequence[Any] | None:
    """Those of `set_autotune_inputs` at the time of `set_profile_args`."""
    return vars(tuner).get("cutedsl_declared_inputs")


def as_config_functions_see(argument: Any) -> Any:
    return _normalize_value(argument, sort_dict_items=True)


def result_of(kernel: Any) -> AutotuneResult:
    source = kernel.get_kernel_source()
    return AutotuneResult(kernel.latency, kernel.config, kernel.ref_latency, source, kernel.prim_func, kernel)


def wrap_call(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    AutoTuneImpl.__call__ = wrap(AutoTuneImpl.__call__)


def hook_runs(
    claim: Callable[[Any, str | None], BackendContext | None],
    run: Callable[[AutoTuner, BackendContext, Mapping[str, Any]], AutotuneResult],
) -> None:
    """Where `claim` gives a context, `run` takes the place of `AutoTuner.run`, and gets its arguments by name."""

    @replaces(AutoTuner, "set_compile_args")
    def set_compile_args(original: Any, tuner: AutoTuner, *args: Any, **kwargs: Any) -> Any:
        """The tuner resolves its target once and passes the result on, where it would look like a request for CUDA."""
        bound = inspect.signature(original).bind(tuner, *args, **kwargs)
        if context := claim(bound.arguments.get("target"), bound.arguments.get("execution_backend")):
            bound.arguments.update(target=context.target, execution_backend=context.execution_backend.name)
        return original(*bound.args, **bound.kwargs)

    @replaces(AutoTuner, "set_profile_args")
    def set_profile_args(original: Any, tuner: AutoTuner, *args: Any, **kwargs: Any) -> Any:
        """TileLang keeps only a function that clones the inputs one by one, which loses their strides and aliasing."""
        tuner.cutedsl_declared_inputs = get_autotune_inputs()
        return original(tuner, *args, **kwargs)

    @replaces(AutoTuner, "run")
    def run_ours(original: Any, tuner: AutoTuner, *args: Any, **kwargs: Any) -> Any:
        if (context := claim(tuner.compile_args.target, tuner.compile_args.execution_backend)) is None:
            return original(tuner, *args, **kwargs)
        options = inspect.signature(original).bind(tuner, *args, **kwargs)
        options.apply_defaults()
        return run(tuner, context, {**_LATER_OPTIONS, **options.arguments})
