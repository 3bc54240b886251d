"""A loop over a part of a fragment leaves the rest of it in place."""

import numpy as np
import pytest
import tilelang.language as T
from support.compiling import emitted, run_on_cpu
from support.fragment_shapes import PARTS, case, changing, rows_across_registers
from support.releases import line

from tilelang_cutedsl.errors import UnsupportedError


@pytest.mark.parametrize("change", PARTS, ids=lambda change: change.name)
def test_the_rest_is_kept(change):
    a, out, want = case(change)
    run_on_cpu(changing(change), a, out)
    np.testing.assert_array_equal(out, want)


def test_a_part_that_no_layout_can_share_out_is_refused():
    with pytest.raises(UnsupportedError, match=r"the fragment `held`" + line(r"(?s:.*)part\[i \+ 6, j\]")):
        emitted(changing(rows_across_registers))


def test_a_longer_loop_runs_in_full_when_none_is_whole():
    @T.prim_func
    def fill(Out: T.Tensor((256,), "float32")):
        with T.Kernel(1, threads=128):
            held = T.alloc_fragment((256,), "float32")
            for i in T.Parallel(200):
                held[i] = 1
            for i in T.Parallel(100):
                held[i] = 5
            for i in T.Parallel(200):
                Out[i] = held[i]

    out = np.zeros(256, np.float32)
    run_on_cpu(fill, out)
    assert out.tolist() == [5] * 100 + [1] * 100 + [0] * 56


def test_a_serial_loop_cannot_read_what_other_threads_hold():
    @T.prim_func
    def copy(A: T.Tensor((16, 16), "float32"), Out: T.Tensor((16, 16), "float32")):
        with T.Kernel(1, threads=128):
            held = T.alloc_fragment((16, 16), "float32")
            T.copy(A, held)
            for i, j in T.grid(16, 16):
                Out[i, j] = held[i, j]

    with pytest.raises(UnsupportedError, match=r"`held` in a serial loop" + line(r"(?s:.*)Out\[i, j\] = held")):
        emitted(copy)
