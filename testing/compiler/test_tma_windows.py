"""TMA copies the windows of shared tiles that are one aligned run, and threads copy the others.

The CPU has no TMA, so a kernel that runs there has none.
"""

import numpy as np
import pytest
import tilelang.language as T
from support.compiling import emitted
from support.lone_thread import run_alone
from support.releases import since
from support.window_shapes import GAPS, RUNS, SWIZZLED_HALF, adding, load_case, loading, store_case, storing

from tilelang_cutedsl.errors import UnsupportedError


def uses_tma(func):
    source = emitted(func)
    return "tl.tma_" in source or "tl.bulk_" in source


@pytest.mark.parametrize("shape", GAPS.values(), ids=GAPS)
def test_a_store_follows_the_tile(shape):
    whole, out, want = store_case(shape)
    run_alone(storing(shape, threads=1), whole, out)
    np.testing.assert_array_equal(out, want)


@pytest.mark.parametrize("shape", GAPS.values(), ids=GAPS)
def test_a_pipelined_load_follows_the_tile(shape):
    a, out, want = load_case(shape)
    run_alone(loading(shape, threads=1), a, out)
    np.testing.assert_array_equal(out, want)


@pytest.mark.parametrize("name", ["left columns", "into a window", "rows in three dimensions"])
def test_threads_add_a_window_with_gaps(name):
    assert not uses_tma(storing(GAPS[name], 128, adding))


@pytest.mark.parametrize("shape", RUNS.values(), ids=RUNS)
def test_a_run_keeps_tma(shape):
    assert uses_tma(storing(shape, 128)) and uses_tma(loading(shape, 128))


@pytest.mark.parametrize("move", [T.copy, adding])
def test_a_swizzled_tile_keeps_its_halves_together(move):
    assert uses_tma(storing(SWIZZLED_HALF, 128, move))


@since("0.1.13", "lines on statements")
def test_a_copy_that_must_be_tma_is_refused_at_its_line():
    with pytest.raises(UnsupportedError, match=r"tma_copy.*`tile`(?s:.*)window_shapes.py:\d+\s+move\(tile"):
        emitted(storing(GAPS["left columns"], 128, T.tma_copy))
