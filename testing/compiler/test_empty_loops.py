"""Loops that run in some threads and not in others."""

import re

import numpy as np
import pytest
import tilelang.language as T
from support.compiling import compilation, emitted, run_on_cpu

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
    assert compilation(func).lowered.func is func


def test_a_loop_that_an_assumption_makes_short():
    @T.prim_func
    def count(Turns: T.Tensor((8,), "int32"), n: T.int32):
        with T.Kernel(1, threads=8):
            T.assume(n <= 8)
            for i in T.serial(T.get_thread_binding(), n, 8):
                Turns[i] += 1

    turns = np.zeros(8, np.int32)
    run_on_cpu(count, turns, 3)
    assert turns.tolist() == [1, 1, 1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(
    "extent",
    [
        lambda Counts, thread, n: T.min(T.warp_reduce_max(Counts[thread % 32]), 8),
        lambda Counts, thread, n: T.ceildiv(T.min(n, 1024) - thread, 128),
    ],
    ids=["found by the warp", "strided"],
)
def test_a_guarded_loop_keeps_its_barriers(extent):
    @T.prim_func
    def reverse(X: T.Tensor((8, 128), "float32"), Counts: T.Tensor((32,), "int32"), n: T.int32):
        with T.Kernel(1, threads=128):
            thread, row = T.get_thread_binding(), T.alloc_shared((128,), "float32")
            turns = extent(Counts, thread, n)
            for i in T.serial(turns):
                row[thread] = X[i, thread]
                X[i, thread] = row[127 - thread]

    steps = re.findall(r"for i\b|sync_threads|\brow\[", emitted(reverse))
    assert steps == ["for i", "sync_threads", "row[", "sync_threads", "row["]
