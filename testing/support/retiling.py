"""Takes a program as far as the optional tile passes, and compares what they make of it in the model."""

import math
from unittest import mock

import numpy as np
from support import tile_model

from tilelang_cutedsl import lowering
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.compat.tilelang.launches import only_launch
from tilelang_cutedsl.passes.base import Context
from tilelang_cutedsl.passes.optimize.tiles.tile_sizes import choose_tile_sizes
from tilelang_cutedsl.passes.optimize.tiles.tilings import Tilings


def run_pass(chosen, compiled, **knobs):
    """Its result, or None if it changed nothing; and its remarks."""
    func, module = compiled.lowered.func, compiled.as_read
    facts = Facts(module.kernels[0], module)
    context = Context(chosen.name, "", compiled.passes.target, knobs, lambda _: facts)
    with lowering.session(func, compiled.options):
        result = chosen.run(func, context)
    return None if result.same_as(func) else result, "\n".join(map(str, context.remarks))


def every_tiling(compiled):
    """The candidates, in the order of their ranks. Tests that use all of them do not depend on the cost model."""
    found, best_first = [], Tilings.best_first
    with mock.patch.object(Tilings, "best_first", lambda tilings: found.extend(best_first(tilings)) or []):
        run_pass(choose_tile_sizes, compiled)
    return found


def extremes(compiled):
    """The program with its largest tiles, and with its smallest."""
    areas = [math.prod(tiling.sizes) for tiling in every_tiling(compiled)]
    return [run_pass(choose_tile_sizes, compiled, rank=areas.index(choose(areas)) + 1)[0] for choose in (max, min)]


def grid_of(func):
    return tuple(int(axis.extent) for axis in only_launch(func).grid)


def assert_same_results(func, others, arguments):
    def results(program):
        copies = [np.copy(each) if isinstance(each, np.ndarray) else each for each in arguments]
        tile_model.run(program, *copies)
        return copies

    expected = results(func)
    assert not all(map(np.array_equal, expected, arguments)), "the program changes nothing"
    for other in others:
        for got, wanted in zip(results(other), expected, strict=True):
            np.testing.assert_array_equal(got, wanted)
