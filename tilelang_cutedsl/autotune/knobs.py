"""The compiler's own choices, which TILELANG_CUTEDSL_TUNE searches.

A knob is a function from the default build to the compile flags worth trying in its place. None may change a result's
bits, or be safe for some arguments only: the winner serves every later call.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tilelang_cutedsl import options
from tilelang_cutedsl.artifact import Artifact, Summary
from tilelang_cutedsl.autotune import released
from tilelang_cutedsl.autotune.space import Config, SearchSpace
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.passes.pipeline import PASSES
from tilelang_cutedsl.target import BLOCKS_PER_SM, REGISTERS_PER_SM, Target, registers_per_block

Knob = Callable[[Program, Artifact], Sequence[str]]

_FEWEST_REGISTERS = 32
"""With this many, every thread that an SM can hold has its registers."""


def _register_usage_level(program: Program, artifact: Artifact) -> Sequence[str]:
    if _is_register_count_fixed(program, artifact):
        return ()
    return [f"-Xptxas=--register-usage-level={level}" for level in (0, 2, 10)]


def _min_blocks_per_sm(
    program: Program, artifact: Artifact, factors: Sequence[float] = (1.1, 1.3), threads_per_sm: int | None = None
) -> Sequence[str]:
    """Limit the registers so that more blocks are resident. Larger factors only bring spills."""
    threads = _summary(artifact).most_threads
    registers = max(kernel.registers for kernel in artifact.binary.kernels)
    if _is_register_count_fixed(program, artifact) or not threads or registers <= _FEWEST_REGISTERS:
        return ()
    resident = REGISTERS_PER_SM // registers_per_block(registers, threads)
    most = min((threads_per_sm or Target(artifact.arch).threads_per_sm) // threads, BLOCKS_PER_SM)
    counts = {min(math.ceil(resident * factor), most) for factor in factors}
    return [f"-Xptxas=--minnctapersm={n},--override-directive-values" for n in sorted(counts) if n > resident]


def _load_cache(program: Program, artifact: Artifact) -> Sequence[str]:
    """Data that is read once can be the first to leave the caches."""
    return ["-Xptxas=--def-load-cache=cs"] if _summary(artifact).reads_constant_tensors else ()


def _store_cache(program: Program, artifact: Artifact) -> Sequence[str]:
    """So can results."""
    return ["-Xptxas=--def-store-cache=cs"] if _summary(artifact).stores_to_tensors else ()


def _without(name: str) -> Knob:
    return lambda _, artifact: [options.flag_without(name)] if name in _summary(artifact).applied_passes else ()


def _values_of(setting: str, values: Sequence[object]) -> Knob:
    flags = [f"{options.OWN_FLAG_PREFIX}{setting}={value}" for value in values]
    return lambda _, artifact: flags if setting in _summary(artifact).asked_knobs else ()


_PASS_KNOBS = {f"{each.name}.{knob.name}": knob.tried for each in PASSES for knob in each.knobs if knob.tried}
KNOBS: dict[str, Knob] = {
    "register_usage_level": _register_usage_level,
    "min_blocks_per_sm": _min_blocks_per_sm,
    "load_cache": _load_cache,
    "store_cache": _store_cache,
    **{each.name.replace("-", "_"): _without(each.name) for each in PASSES if each.is_tuned},
    **{re.sub("[-.]", "_", setting): _values_of(setting, values) for setting, values in _PASS_KNOBS.items()},
}
RELEASED: dict[str, Knob] = {
    "register_usage_level": _register_usage_level,
    "min_blocks_per_sm": functools.partial(_min_blocks_per_sm, factors=(1.1, 1.3, 1.6, 2), threads_per_sm=2048),
    "load_cache": _load_cache,
    **{name.replace("-", "_"): _without(name) for name in released.TRACES},
}
"""Those of the first release. A record's name covers its space, so that release's records are found with these."""


def space_for(program: Program, artifact: Artifact, knobs: Mapping[str, Knob] | None = None) -> SearchSpace:
    """Its first config is the default build."""
    knobs = knobs or (KNOBS if artifact.summary else RELEASED)
    choices = {name: knob(program, artifact) for name, knob in knobs.items()} if artifact.binary.kernels else {}
    return SearchSpace({name: [None, *flags] for name, flags in choices.items() if flags})


def applied(program: Program, config: Config) -> Program:
    return replace(program, options=program.options.with_flags(*filter(None, config.values())))


def _summary(artifact: Artifact) -> Summary:
    return artifact.summary or released.summary_of(artifact)


def _is_register_count_fixed(program: Program, artifact: Artifact) -> bool:
    """By the user's flags; by warps that trade registers, and hang on too few; or by a grid that must be resident."""
    settings = f"{program.options.compile_flags} {program.options.pass_configs}".replace("_", "-")
    return (
        any(word in settings for word in ("register-usage-level", "maxrregcount", "minnctapersm"))
        or _summary(artifact).trades_registers
        or any(kernel["cooperative"] for kernel in artifact.plan["kernels"])
    )
