"""Each pass that is there for speed keeps the results, and leaves its mark on the code."""

import re

import numpy as np
import pytest
import tilelang.language as T
from support import argmax_shapes
from support import tuned_shapes as shapes
from support.compiling import built, emitted, run_on_cpu

import tilelang_cutedsl
from benchmarks.kernels import causal_attention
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


@pytest.mark.parametrize(("width", "packed"), [(256, 4), (384, 1)])
def test_a_block_that_moves_three_kilobytes_stays_alone(width, packed):
    @T.prim_func
    def copy(X: T.Tensor((4096, width), "float32"), Y: T.Tensor((4096, width), "float32")):
        with T.Kernel(4096, threads=32) as row:
            values = T.alloc_fragment((width,), "float32")
            T.copy(X[row, :], values)
            T.copy(values, Y[row, :])

    assert launch_of(copy)[2] == [32, packed, 1]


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


@pytest.mark.parametrize(("name", "may_move"), shapes.CHECKED_ROWS.items())
def test_loads_move_above_assertions_unless_a_turn_depends_on_an_earlier_one(name, may_move):
    func, (arguments, answers) = shapes.checked_rows()[name], shapes.checked_rows_case(name)
    run_on_cpu(func, *arguments)
    np.testing.assert_array_equal(np.hstack(arguments[:2]), np.hstack(answers))
    assert ("tl.load_now(" in emitted(func)) == may_move


@pytest.mark.parametrize("dtype", ["int8", "float16", "int32", "int64"])
def test_moved_loads_stay_above_the_first_branch(dtype):
    before, after = disassemble(built(shapes.checked_rows(dtype)["copy"]).cubin).split(" BRA ", 1)
    assert (before.count("LDG"), after.count("LDG")) == (8, 0)


@pytest.mark.parametrize(("zero_first", "alignment", "stores"), [(True, 16, ["128", "128"]), (False, 8, ["64", "64"])])
def test_accesses_merge_up_to_the_alignment_that_the_launcher_checks(zero_first, alignment, stores):
    kernel = tilelang_cutedsl.compile(shapes.narrow_in_halves(zero_first), arch="sm_90a")
    assert kernel.parameters[1].alignment == alignment
    assert re.findall(r"STG\.E\.(\d+)", disassemble(kernel.cubin)) == stores


def test_an_address_that_the_host_computes_is_promised_nothing():
    @T.prim_func
    def fill(X: T.Tensor((1024,), "float32"), Y: T.Tensor((512,), "float32"), start: T.int32):
        tail = T.make_tensor(T.address_of(X[start]), (512,), "float32")
        with T.Kernel(1, threads=128):
            T.copy(tail, Y)

    assert re.findall(r"tensor_argument\((\w+).*alignment=(\d+)", emitted(fill)) == [("Y", "16")]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_an_absolute_maximum_ignores_nan_and_subtracts_nothing(dtype):
    (x, answer), y = shapes.magnitudes_case(dtype), np.ones(64, dtype)
    run_on_cpu(shapes.largest_magnitudes(dtype), x, y)
    assert y.tobytes() == answer.tobytes()
    assert not re.search(r"\b(sub|neg)\.(rn\.)?f", built(shapes.largest_magnitudes(dtype)).ptx)


@pytest.mark.parametrize("rule", argmax_shapes.RULES)
def test_shuffles_that_order_a_whole_warp_become_two_reductions(rule):
    reductions = re.findall(r"redux\.sync\.(\w+)", built(argmax_shapes.argmax(rule)).ptx)
    wanted = {"largest, first": ["max", "min"], "largest, last": ["max", "max"], "smallest, first": ["min", "min"]}
    assert reductions == wanted.get(rule, [])
    assert "redux" not in built(argmax_shapes.argmax(rule, rounds=4)).ptx


def test_gathered_halves_are_widened_without_being_packed():
    bits, answer = shapes.gather_case()
    y = np.zeros(answer.shape, np.float32)
    run_on_cpu(shapes.gather_and_widen, bits, y)
    assert y.tobytes() == answer.tobytes()
    assert "PRMT" not in disassemble(built(shapes.gather_and_widen).cubin)
    assert "PRMT" in disassemble(built(shapes.gather_and_widen, compile_flags="--cutedsl-no-gathered-halves").cubin)


@pytest.mark.filterwarnings("error::tilelang_cutedsl.BackendWarning")
@pytest.mark.parametrize(
    ("knob", "func"),
    [
        ("block_packing", shapes.reverse_rows),
        ("store_pairing", lambda: shapes.widen(16427)),
        ("store_cache", shapes.reverse_rows),
        ("load_cache", shapes.reverse_rows),
        ("two_blocks", lambda: causal_attention(1, 2, 256, 128, 64, 64, 2, 128)),
    ],
)
def test_each_knob_is_offered_where_it_changes_the_code(knob, func):
    default = tilelang_cutedsl.compile(func(), arch="sm_90a", compile_flags="--cutedsl-no-tile-sizes")
    (flag,) = knobs.KNOBS[knob](None, default.artifact)
    changed = tilelang_cutedsl.compile(func(), arch="sm_90a", compile_flags=["--cutedsl-no-tile-sizes", flag])
    assert disassemble(changed.cubin).partition(".text")[2] != disassemble(default.cubin).partition(".text")[2]
