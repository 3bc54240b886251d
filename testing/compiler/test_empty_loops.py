"""Loops that run in some threads and not in others."""

import numpy as np
import pytest
import tilelang.language as T
from support.compiling import run_on_cpu

from tilelang_cutedsl.lowering.empty_loops import guard_empty_loops

EXTENTS = {
    "lanes below six": lambda thread, k: (37 - thread % 32) // 32,
    "threads below six": lambda thread, k: (69 - thread) // 64,
    "none or many": lambda thread, k: thread // 32 * 100,
    "short once unrolled": lambda thread, k: (133 - k * 64 - thread) // 64,
}


def counting(extent):
    @T.prim_func
    def count(Turns: T.Tensor((2, 64), "int32")):
        with T.Kernel(1, threads=64):
            thread = T.get_thread_binding()
            for k in T.unroll(2, explicit=True):
                for _ in T.serial(extent(thread, k)):
                    Turns[k, thread] += 1

    return count


@pytest.mark.parametrize("extent", EXTENTS.values(), ids=EXTENTS)
def test_each_thread_makes_its_own_number_of_turns(extent):
    turns = np.zeros((2, 64), np.int32)
    run_on_cpu(counting(extent), turns)
    assert turns.tolist() == [[max(0, extent(thread, k)) for thread in range(64)] for k in range(2)]


def test_a_loop_that_always_runs_is_left_alone():
    func = counting(lambda thread, k: thread % 2 + 1)
    assert guard_empty_loops(func) is func
