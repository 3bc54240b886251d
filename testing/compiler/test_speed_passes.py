"""Each pass that is there for speed keeps the results, and leaves its mark on the code."""

import re

import numpy as np
import pytest
from support import tuned_shapes as shapes
from support.compiling import built, emitted, run_on_cpu

import tilelang_cutedsl
from tilelang_cutedsl.autotune import knobs
from tilelang_cutedsl.toolchain.sass import disassemble


def launch_of(func):
    kernel = tilelang_cutedsl.compile(func, arch="sm_90a")
    (launch,) = (statement for statement in kernel.artifact.plan["body"] if statement[0] == "launch")
    return kernel.ptx, *launch[2:5]


def test_one_warp_blocks_run_four_to_a_block_with_their_own_shared_memory():
    ptx, grid, block, shared_bytes = launch_of(shapes.reverse_rows(rows=4001))
    assert (grid, block, shared_bytes) == ([1001, 1, 1], [32, 4, 1], 4 * 128)
    assert "bar.warp.sync" in ptx
    assert not re.search(r"\bbar(rier)?(\.cta)?\.sync", ptx)


@pytest.mark.parametrize(("threads", "rows"), [(32, 500), (64, 4001), (128, 4001)])
def test_small_grids_and_blocks_that_need_a_barrier_stay_as_written(threads, rows):
    _, grid, block, _ = launch_of(shapes.reverse_rows(threads, rows))
    assert (grid, block) == ([rows, 1, 1], [threads, 1, 1])


def test_a_dynamic_grid_is_packed_at_launch():
    ptx, _, block, _ = launch_of(shapes.reverse_rows())
    assert isinstance(block[1], list)
    assert ".maxntid 32, 4, 1" in ptx


def test_adjacent_stores_are_traded_between_lanes():
    x, y = np.random.default_rng(0).integers(-128, 128, (16427, 16), dtype=np.int8), np.zeros((16427, 16), np.int32)
    run_on_cpu(shapes.widen(16427), x, y)
    assert y.tolist() == x.tolist()
    assert built(shapes.widen(16427)).ptx.count("shfl.sync.bfly") == 2 * 5


def test_short_arrays_and_short_branches_need_neither_stack_nor_jumps():
    (x, answer), y = shapes.histogram_case(), np.zeros((64, 2), np.int32)
    run_on_cpu(shapes.histogram_and_runner_up, x, y)
    assert y.tolist() == answer
    assert not re.search(r"local_depot|\bbra\b", built(shapes.histogram_and_runner_up).ptx)


def test_wide_divisions_are_exact_and_inline():
    a, b, answer = shapes.division_case()
    y = np.zeros_like(answer)
    run_on_cpu(shapes.divide, a, b, y)
    np.testing.assert_array_equal(y, answer)
    assert " // B[" in emitted(shapes.divide)
    assert not re.search(r"\b(div|rem)\.[su]64", built(shapes.divide).ptx)
    assert "div.s64" in built(shapes.divide, "sm_89").ptx


@pytest.mark.filterwarnings("error::tilelang_cutedsl.BackendWarning")
@pytest.mark.parametrize(
    ("knob", "func"),
    [
        ("block_packing", shapes.reverse_rows),
        ("store_pairing", lambda: shapes.widen(16427)),
        ("predication", lambda: shapes.histogram_and_runner_up),
        ("load_cache", shapes.reverse_rows),
    ],
)
def test_each_knob_is_offered_where_it_changes_the_code(knob, func):
    default = tilelang_cutedsl.compile(func(), arch="sm_90a")
    (flag,) = knobs.KNOBS[knob](None, default.artifact)
    changed = tilelang_cutedsl.compile(func(), arch="sm_90a", compile_flags=[flag])
    assert disassemble(changed.cubin).partition(".text")[2] != disassemble(default.cubin).partition(".text")[2]
