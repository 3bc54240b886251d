"""A function that TILELANG_CUTEDSL_EXCLUDE names is tuned by TileLang's tuner, since ours runs only our kernels."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tilelang_cutedsl import options
from tilelang_cutedsl.autotune.space import Config, SearchSpace
from tilelang_cutedsl.autotune.trial import CandidateError
from tilelang_cutedsl.compat.tilelang.tuner import AutoTuneImpl, AutoTuner
from tilelang_cutedsl.driver import naming
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.integration import exclusion, targets


def applies(function: Any, space: SearchSpace, define: Callable[[Config], Program]) -> bool:
    """A pattern may name the PrimFunc alone, so the first config that has one is asked."""
    if not options.exclusions():
        return False
    if exclusion.applies(names := naming.of_function(function)):
        return True
    for config in itertools.chain(space.pinned, space):
        with contextlib.suppress(CandidateError):
            return exclusion.applies([*names, *naming.of_kernel(define(config).func)])
    return False


def configs_of(space: SearchSpace, named: Mapping[str, Any]) -> list[dict[str, Any]]:
    """As TileLang's tuner takes them."""
    pinned = [dict(config) for config in space.pinned if space.accepts(named, config)]
    return pinned or [dict(config) for config in space if space.accepts(named, config)]


def call(tuned: AutoTuneImpl, configs: list[dict[str, Any]], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The winning kernel."""
    jit = tuned.jit_impl
    jit = replace(jit, **targets.for_cuda_backend(jit.target, jit.execution_backend))
    with targets.standing_aside():
        return replace(tuned, jit_impl=jit, configs=configs).compile(*args, **kwargs)


def run(autotuner: AutoTuner, configs: list[dict[str, Any]], arguments: Mapping[str, Any]) -> Any:
    """`arguments` are those of `AutoTuner.run`."""
    stock, settings = copy.copy(autotuner), autotuner.compile_args
    changes = targets.for_cuda_backend(settings.target, settings.execution_backend)
    stock.configs = configs
    with targets.standing_aside():
        stock.set_compile_args(**{**vars(settings), **changes})
        return stock.run(**{name: value for name, value in arguments.items() if value is not autotuner})
