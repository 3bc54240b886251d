"""The compiler's own choices, which TILELANG_CUTEDSL_TUNE searches.

A knob is a function from the default build to the compile flags worth trying in its place. None may change a result's
bits, or be safe for some arguments only: the winner serves every later call.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from tilelang_cutedsl import options
from tilelang_cutedsl.artifact import Artifact
from tilelang_cutedsl.autotune import limits
from tilelang_cutedsl.autotune.space import Config, SearchSpace
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.passes import two_blocks

_REGISTERS_PER_SM, _THREADS_PER_SM, _BLOCKS_PER_SM = 65536, 2048, 32
_FEWEST_REGISTERS = 32
"""With this many, every thread that an SM can hold has its registers."""


def _register_usage_level(program: Program, artifact: Artifact) -> Sequence[str]:
    if _is_register_count_fixed(program, artifact):
        return ()
    return [f"-Xptxas=--register-usage-level={level}" for level in (0, 2, 10)]


def _min_blocks_per_sm(program: Program, artifact: Artifact) -> Sequence[str]:
    """Limit the registers so that more blocks are resident."""
    threads = _most_threads(artifact)
    registers = max(kernel.registers for kernel in artifact.binary.kernels)
    if _is_register_count_fixed(program, artifact) or not threads or registers <= _FEWEST_REGISTERS:
        return ()
    resident = _REGISTERS_PER_SM // limits.registers_per_block(registers, threads)
    most = min(_THREADS_PER_SM // threads, _BLOCKS_PER_SM)
    counts = {min(math.ceil(resident * factor), most) for factor in (1.1, 1.3, 1.6, 2)}
    return [f"-Xptxas=--minnctapersm={n},--override-directive-values" for n in sorted(counts) if n > resident]


def _most_threads(artifact: Artifact) -> int:
    """The largest block that ptxas plans for. A launch may choose a smaller one."""
    bounds = re.findall(r"\.(?:req|max)ntid\s+(\d+(?:,\s*\d+)*)", artifact.binary.ptx)
    return max((math.prod(map(int, bound.split(","))) for bound in bounds), default=0)


def _load_cache(program: Program, artifact: Artifact) -> Sequence[str]:
    """Data that is read once can be the first to leave the caches."""
    return ["-Xptxas=--def-load-cache=cs"] if "ld.global.nc" in artifact.binary.ptx else ()


def _without(optimisation: str, trace: str) -> Callable[[Program, Artifact], Sequence[str]]:
    """`trace` is in the source of a kernel that the optimisation changed."""
    return lambda program, artifact: [options.flag_without(optimisation)] if trace in artifact.source else ()


KNOBS: dict[str, Callable[[Program, Artifact], Sequence[str]]] = {
    "register_usage_level": _register_usage_level,
    "min_blocks_per_sm": _min_blocks_per_sm,
    "load_cache": _load_cache,
    "block_packing": _without("block-packing", "tl.packed_block_idx("),
    "store_pairing": _without("store-pairing", "tl.store_pair("),
    "predication": _without("predication", "tl.predicated("),
    "early_loads": _without("early-loads", "_loaded"),
    "two_blocks": _without("two-blocks", two_blocks.TRACE),
}


def space_for(program: Program, artifact: Artifact) -> SearchSpace:
    """Its first config is the default build."""
    choices = {name: knob(program, artifact) for name, knob in KNOBS.items()} if artifact.binary.kernels else {}
    return SearchSpace({name: [None, *flags] for name, flags in choices.items() if flags})


def applied(program: Program, config: Config) -> Program:
    flags = (*program.options.compile_flags, *filter(None, config.values()))
    return replace(program, options=replace(program.options, compile_flags=flags))


def _is_register_count_fixed(program: Program, artifact: Artifact) -> bool:
    """By the user's flags; by warps that trade registers, and hang on too few; or by a grid that must be resident."""
    settings = f"{program.options.compile_flags} {program.options.pass_configs}".replace("_", "-")
    return (
        any(word in settings for word in ("register-usage-level", "maxrregcount", "minnctapersm"))
        or "setmaxnreg" in artifact.binary.ptx
        or any(kernel["cooperative"] for kernel in artifact.plan["kernels"])
    )
