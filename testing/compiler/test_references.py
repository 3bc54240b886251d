"""An element that imported C takes by reference is that element, and every pass knows that it may change."""

import numpy as np
import pytest
import tilelang.language as T
from support import lockstep
from support.compiling import compilation

THREADS = np.arange(32, dtype=np.int32)


def test_a_loop_reads_a_bound_that_c_changes_again(run):
    @T.prim_func
    def kernel(Turns: T.Tensor((3, 32), "int32"), Counters: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32, prelude=lockstep.HELPERS):
            t, variable = T.get_thread_binding(), T.alloc_var("int32", init=4)
            array = T.alloc_local((1,), "int32")
            array[0] = 4
            Counters[t] = 4
            for _ in T.serial(20 - variable):
                T.call_extern("void", "bump", variable)
                Turns[0, t] += 1
            for _ in T.serial(20 - array[0]):
                T.call_extern("void", "bump", array[0])
                Turns[1, t] += 1
            for _ in T.serial(20 - Counters[t]):
                T.call_extern("void", "bump", Counters[t])
                Turns[2, t] += 1

    turns = np.zeros((3, 32), np.int32)
    run(kernel, turns, np.zeros(32, np.int32))
    assert (turns == 4).all()


@pytest.mark.parametrize("size", [2, 4, 16])
def test_c_changes_an_element_of_a_local_array(run, size):
    @T.prim_func
    def kernel(Index: T.Tensor((32,), "int32"), Out: T.Tensor((32, size), "int32")):
        with T.Kernel(1, threads=32, prelude=lockstep.HELPERS):
            t, array = T.get_thread_binding(), T.alloc_local((size,), "int32")
            for j in T.unroll(size):
                array[j] = 10 * j
            T.call_extern("void", "bump", array[Index[t] & (size - 1)])
            if t % 2 == 0:
                T.call_extern("void", "bump", array[1])
            for j in T.unroll(size):
                Out[t, j] = array[(Index[t] + j) & (size - 1)]

    out, columns = np.zeros((32, size), np.int32), (THREADS[:, None] + np.arange(size)) % size
    run(kernel, THREADS.copy(), out)
    bumps = (np.arange(size) == 0).astype(int) + (columns == 1) * (THREADS[:, None] % 2 == 0)
    assert (out == 10 * columns + 3 * bumps).all()


def test_a_tensor_that_only_c_writes_counts_as_written(run):
    @T.prim_func
    def kernel(X: T.Tensor((4, 32), "float32"), Y: T.Tensor((4, 32), "float32")):
        with T.Kernel(1, threads=32, prelude=lockstep.HELPERS):
            t = T.get_thread_binding()
            for i in T.unroll(4):
                T.call_extern("void", "halve", X[(i + 1) % 4, t])
                Y[i, t] = 1.0 / X[i, t]

    x, y = np.ones((4, 32), np.float32), np.zeros((4, 32), np.float32)
    run(kernel, x, y)
    assert (x == 0.5).all() and (y.T == [1, 2, 2, 2]).all()
    assert [each["written"] for each in compilation(kernel).artifact().plan["params"]] == [True, True]


def test_a_tensor_that_c_only_reads_stays_an_input():
    @T.prim_func
    def kernel(X: T.Tensor((32,), "float32"), Y: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32, prelude=lockstep.HELPERS):
            Y[T.get_thread_binding()] = T.call_extern("float32", "peek", X[T.get_thread_binding()])

    assert [each["written"] for each in compilation(kernel).artifact().plan["params"]] == [False, True]
