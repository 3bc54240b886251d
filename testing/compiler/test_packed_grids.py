"""Every block of a packed kernel runs, however its grid is computed."""

import numpy as np
import pytest
import tilelang.language as T
from support import host_model
from support.compiling import compilation

GRIDS = {
    "a product past 31 bits": (lambda a, b: T.ceildiv(a * b, 1 << 19), 65536, 32768, 4096),
    "a product past 32 bits": (lambda a, b: a * b // (1 << 21) + 1, 1 << 17, 1 << 16, 4097),
    "a sum past 31 bits": (lambda a, b: (a + b) >> 20, 2**31 - 1, 2**31 - 1, 4095),
    "a small one": (lambda a, b: a * b, 7, 3, 21),
}


def marking(grid):
    @T.prim_func
    def mark(Out: T.Tensor((8192,), "int32"), a: T.int32, b: T.int32):
        with T.Kernel(grid(a, b), threads=32) as block:
            if T.get_thread_binding() == 0:
                Out[block] += 1

    return mark


@pytest.mark.parametrize(("grid", "a", "b", "blocks"), GRIDS.values(), ids=GRIDS)
def test_each_block_runs_once(run, grid, a, b, blocks):
    func, out = marking(grid), np.zeros(8192, np.int32)
    assert "tl.packed_block_idx" in compilation(func).source
    run(func, out, a, b)
    assert (out == (np.arange(8192) < blocks)).all()


def test_a_grid_that_is_too_long_is_refused_though_it_would_fit_when_packed():
    host = compilation(marking(lambda a, b: a * b)).module.host
    with pytest.raises(AssertionError, match="over 2147483647 blocks"):
        host_model.launches(host, [np.zeros(8192, np.int32), 65536, 32768])
