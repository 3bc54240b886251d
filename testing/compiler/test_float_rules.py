"""Floats round and compare as IEEE 754 says, whatever algebra would allow."""

import numpy as np
import tilelang.language as T
from support.compiling import run_on_cpu
from support.float_shapes import NAMES, identities, inputs_and_results


def test_nothing_cancels_and_nan_is_unordered():
    a, b, want = inputs_and_results()
    out = np.zeros_like(want)
    run_on_cpu(identities(), a, b, out)
    assert [name for name, x, y in zip(NAMES, out, want, strict=True) if not np.array_equal(x, y, True)] == []


def test_in_a_vectorised_loop():
    @T.prim_func
    def rounded(X: T.Tensor((128,), "float32"), Y: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(128):
                Y[i] = T.Select(X[i] != X[i], T.float32(7), (X[i] + 12582912.0) - 12582912.0)

    x, y = np.linspace(-9, 9, 128, dtype=np.float32), np.zeros(128, np.float32)
    x[5] = np.nan
    run_on_cpu(rounded, x, y)
    assert y.tolist() == np.nan_to_num(np.rint(x), nan=7).tolist()
