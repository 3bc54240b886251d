"""Reducers that are never finalised, as kernels written for older TileLang have them."""

import numpy as np
import pytest
import tilelang.language as T
from support.compiling import compilation, emitted, run_on_cpu
from support.releases import since
from tilelang import tvm

pytestmark = pytest.mark.filterwarnings("ignore:alloc_reducer:DeprecationWarning")


def summing(spare):
    @T.prim_func
    def kernel(A: T.Tensor((64,), "float32"), Total: T.Tensor((1,), "float32")):
        with T.Kernel(1, threads=32):
            if spare:
                unused = T.alloc_reducer((1,), "float32", replication="all")  # noqa: F841
                largest = T.alloc_reducer((1,), "float32", "max", replication="all")
                T.fill(largest, 0)
            total = T.alloc_reducer((1,), "float32", replication="all")
            T.clear(total)
            for i in T.Parallel(64):
                total[0] += A[i]
                if spare:
                    largest[0] = T.max(largest[0], T.exp(A[i]))
            T.finalize_reducer(total)
            T.copy(total, Total)

    return kernel


def test_dead_reducers_leave_no_trace():
    assert emitted(summing(spare=True)) == emitted(summing(spare=False))


def test_a_kernel_without_dead_reducers_is_not_rebuilt():
    kernel = summing(spare=False)
    assert compilation(kernel).lowered.func is kernel


def test_the_effects_of_a_dropped_update_still_happen_under_their_conditions():
    @T.prim_func
    def kernel(A: T.Tensor((8,), "int32"), Counts: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=8):
            dead = T.alloc_reducer((1,), "int32", replication="all")
            T.clear(dead)
            for i in T.Parallel(8):
                dead[0] += T.atomic_add(Counts[0], A[i], return_prev=True)
                dead[0] += T.if_then_else(A[i] > 5, T.atomic_add(Counts[1], 1, return_prev=True), 0)

    counts = np.zeros(2, np.int32)
    run_on_cpu(kernel, np.arange(8, dtype=np.int32), counts)
    assert counts.tolist() == [28, 2]


@since("0.1.14", "this check")
def test_reading_a_reducer_that_is_never_finalised_is_still_an_error():
    @T.prim_func
    def kernel(A: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            total = T.alloc_reducer((1,), "float32", replication="all")
            T.clear(total)
            for i in T.Parallel(32):
                total[0] += A[i]
            A[0] = total[0]

    with pytest.raises(tvm.error.InternalError, match=r"before T\.finalize_reducer"):
        emitted(kernel)
