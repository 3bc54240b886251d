"""`break` and `continue` act on their own loop, even one that TileLang would do away with."""

import numpy as np
import pytest
import tilelang.language as T
from support.compiling import run_on_cpu


@pytest.mark.parametrize(
    ("loop", "turns", "breaks"),
    [
        (lambda: T.serial(1), 1, True),
        (lambda: T.unroll(1), 1, False),
        (lambda: T.unroll(2, explicit=True), 2, False),
        (lambda: T.vectorized(4), 4, False),
    ],
    ids=["one turn", "one unrolled turn", "expanded", "vectorised"],
)
def test_the_outer_loop_goes_on(loop, turns, breaks):
    @T.prim_func
    def kernel(Jumps: T.Tensor((2,), "int32"), Inner: T.Tensor((2, 4), "int32"), Outer: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=2):
            t = T.get_thread_binding()
            for _ in T.serial(3):
                for i in loop():
                    if Jumps[t] > 0:
                        if breaks:
                            break
                        else:
                            continue
                    Inner[t, i] += 1
                Outer[t] += 1

    inner, outer = np.zeros((2, 4), np.int32), np.zeros(2, np.int32)
    run_on_cpu(kernel, np.array([0, 1], np.int32), inner, outer)
    assert inner.tolist() == [[3] * turns + [0] * (4 - turns), [0] * 4]
    assert outer.tolist() == [3, 3]


def test_a_parallel_loop_with_one_element_for_each_thread():
    @T.prim_func
    def kernel(Skipped: T.Tensor((4,), "int32"), Out: T.Tensor((2, 4), "int32")):
        with T.Kernel(1, threads=4):
            for row in T.serial(2):
                for i in T.Parallel(4):
                    if Skipped[i] == row:
                        continue
                    Out[row, i] += 1
                for i in T.Parallel(4):
                    Out[row, i] += 10

    out = np.zeros((2, 4), np.int32)
    run_on_cpu(kernel, np.arange(4, dtype=np.int32), out)
    assert out.tolist() == [[10, 11, 11, 11], [11, 10, 11, 11]]


@pytest.mark.parametrize("jump", ["continue", "break", "T.loop_break"])
def test_a_pipelined_loop(jump):
    @T.prim_func
    def kernel(X: T.Tensor((6, 1), "int16"), Sums: T.Tensor((2,), "int16")):
        with T.Kernel(1, threads=1):
            staged = T.alloc_shared((1,), "int16")
            for row in T.serial(2):
                for k in T.Pipelined(6, num_stages=3):
                    T.copy(X[k, :], staged)
                    if staged[0] < 0:
                        if jump == "break":
                            break
                        elif jump == "T.loop_break":
                            T.loop_break()
                        else:
                            continue
                    Sums[row] += staged[0]
                Sums[row] += 100

    sums = np.zeros(2, np.int16)
    no_barriers = {"tl.disable_thread_storage_sync": True}  # TileLang 0.1.12 gives even one thread some
    run_on_cpu(kernel, np.array([[1], [2], [4], [8], [-1], [32]], np.int16), sums, pass_configs=no_barriers)
    assert sums.tolist() == [147 if jump == "continue" else 115] * 2
