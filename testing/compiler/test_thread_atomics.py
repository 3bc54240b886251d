"""An atomic on a whole buffer, with a value from each thread."""

import numpy as np
import pytest
import tilelang.language as T
from support.compiling import run_on_cpu


def reducing(atomic, size, index):
    @T.prim_func
    def reduce(A: T.Tensor((64,), "int32"), Out: T.Tensor((size,), "int32")):
        with T.Kernel(1, threads=64):
            value = A[index(T.get_thread_binding())]
            atomic(Out, value)

    return reduce


VALUES = (np.arange(64, dtype=np.int32) + 9) * 37 % 101 - 50


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize(("atomic", "model"), [(T.atomic_add, np.sum), (T.atomic_max, np.max), (T.atomic_min, np.min)])
def test_every_thread_counts(atomic, model, size):
    out = np.zeros(size, np.int32)
    run_on_cpu(reducing(atomic, size, lambda thread: thread), VALUES, out)
    assert out.tolist() == [model(VALUES)] * size


def test_a_value_that_all_threads_share_counts_once():
    out = np.zeros(3, np.int32)
    run_on_cpu(reducing(T.atomic_add, 3, lambda thread: 5), VALUES, out)
    assert out.tolist() == [VALUES[5]] * 3
