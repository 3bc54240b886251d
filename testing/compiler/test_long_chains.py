"""A chain of values that each use the last twice costs time in proportion to its length."""

import numpy as np
import pytest
import tilelang.language as T
from support.compiling import emitted, run_on_cpu
from support.integer_shapes import repeated


def chain(dtype, step, steps):
    @T.prim_func
    def iterate(X: T.Tensor((128,), dtype), Y: T.Tensor((128,), dtype)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(128):
                x = X[i]
                Y[i] = repeated(lambda v, x=x: step(v, x), x, steps)

    return iterate


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    ("dtype", "step"),
    [
        ("int32", lambda v, x: v * v + x),
        ("int32", lambda v, x: (v ^ (v >> 15)) * 73244475),
        ("float32", lambda v, x: v + v - x),
    ],
    ids=["squares", "hash", "floats"],
)
def test_forty_steps(dtype, step):
    x = (np.arange(128) - 50).astype(dtype)
    y, want = np.zeros_like(x), x
    for _ in range(40):
        want = step(want, x)
    run_on_cpu(chain(dtype, step, 40), x, y)
    assert y.tolist() == want.tolist()


def test_a_chain_of_some_length_is_short_to_write_and_still_vectorised():
    source = emitted(chain("float32", lambda v, x: v * v + x, 11))
    assert "Y.store(" in source and source.count("*") < 200
