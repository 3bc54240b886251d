"""A pipelined loop gives what the same loop gives in order."""

import numpy as np
import pytest
import tilelang.language as T
from support.compiling import emitted
from support.lone_thread import NO_TMA, run_alone
from support.pipeline_shapes import HAZARDS, INDICES, SAFE, STEPS, indexed, looping, plain
from support.releases import since

from tilelang_cutedsl.errors import UnsupportedError


def results(step, stages, reads_after=False):
    return results_of(looping(step, stages, 8, 1, reads_after))


def results_of(func, **configs):
    a = np.arange((STEPS + 1) * 8, dtype=np.int32).reshape(-1, 8) * 3
    out = np.zeros_like(a)
    run_alone(func, a, out, pass_configs={**NO_TMA, **configs})
    return a.tolist(), out.tolist()


@pytest.mark.parametrize("step", HAZARDS + SAFE, ids=lambda step: step.name)
def test_stages_change_no_result(step):
    assert results(step, 3) == results(step, 0)


def test_a_tile_that_is_read_after_the_loop():
    assert results(plain, 3, reads_after=True) == results(plain, 0, reads_after=True)


@pytest.mark.parametrize("step", HAZARDS, ids=lambda step: step.name)
def test_no_warp_loads_ahead_either(step):
    assert "mbarrier" not in emitted(looping(step, 2, 256, 128))


@pytest.mark.parametrize("step", SAFE[:3], ids=lambda step: step.name)
def test_a_safe_loop_keeps_its_loading_warp(step):
    assert "mbarrier" in emitted(looping(step, 2, 256, 128))


@pytest.mark.parametrize("name", INDICES)
def test_an_index_that_the_loop_changes(name):
    assert results_of(indexed(INDICES[name], 3, 8, 1)) == results_of(indexed(INDICES[name], 0, 8, 1))


def test_a_variable_in_a_loop_of_one_stage():
    pipelined, in_order = (results_of(indexed(INDICES["used by both"], stages, 8, 1)) for stages in (1, 0))
    assert pipelined == in_order


@since("0.1.16", "indices that are computed ahead")
@pytest.mark.parametrize(("name", "is_pipelined"), [("used by both", True), ("counted and used by both", False)])
def test_a_local_array_has_room_for_its_versions(name, is_pipelined):
    pipelined, in_order = (indexed(INDICES[name], stages, 8, 1, "local") for stages in (3, 0))
    assert results_of(pipelined) == results_of(in_order)
    assert ("cp_async" in emitted(pipelined, pass_configs=NO_TMA)) == is_pipelined


@since("0.1.16", "indices that are computed ahead")
@pytest.mark.parametrize("kind", ["var", "local"])
@pytest.mark.parametrize("name", ["set before the load", "set after the loop"])
def test_threads_load_ahead_where_a_loading_warp_would_miss_the_index(name, kind):
    source = emitted(indexed(INDICES[name], 2, 512, 128, kind))
    assert "mbarrier" not in source and "cp_async" in source


def staged(through_a_variable, **schedule):
    @T.prim_func
    def loop(A: T.Tensor((STEPS + 1, 8), "int32"), Out: T.Tensor((STEPS + 1, 8), "int32")):
        with T.Kernel(1, threads=1):
            tile, step = T.alloc_shared((8,), "int32"), T.alloc_var("int32")
            halves = T.reshape(tile, (2, 4))
            for k in T.Pipelined(STEPS, **schedule):
                if through_a_variable:
                    step = k
                    Out[k, 0] = step
                else:
                    for i in T.Parallel(8):
                        value = A[k, i]
                        tile[i] = value
                    for i, j in T.Parallel(2, 4):
                        Out[k, i * 4 + j] = halves[i, j]

    return loop


def test_a_view_between_stages_that_the_user_assigns():
    assert results_of(staged(False, order=[0, 1], stage=[0, 1])) == results_of(staged(False))


def test_a_load_that_appears_when_names_are_inlined():
    assert results_of(staged(False, num_stages=3), **{"tl.force_let_inline": True}) == results_of(staged(False))


def test_a_variable_between_stages_that_the_user_assigns_is_refused():
    with pytest.raises(UnsupportedError, match="two stages of a pipeline use the variable `step`"):
        emitted(staged(True, order=[0, 1], stage=[0, 1]))
