"""A plain product may be given other tiles, but only where each element stays the same sum."""

import math
import re

import numpy as np
import pytest
from support import tile_model
from support import tile_shapes as shapes
from support.compiling import compilation
from support.retiling import assert_same_results, every_tiling, extremes, grid_of, run_pass
from support.tile_shapes import ENDINGS, RAGGED, arguments, at, copy, each, product, then, under

from benchmarks.kernels import linear
from benchmarks.libraries.plain_kernels import Attention
from tilelang_cutedsl.passes.optimize.tiles.staged_stores import stage_stores
from tilelang_cutedsl.passes.optimize.tiles.tile_sizes import choose_tile_sizes

ALONE = "--cutedsl-no-staged-stores"
UNGUARDED = {"tl.disable_safe_memory_legalize": True}


def extents(compiled, axis):
    return {int(tiling.grid[axis]) for tiling in every_tiling(compiled)}


def test_the_model_multiplies():
    a, b, _, c, *_ = given = arguments(**RAGGED)
    tile_model.run(product(**RAGGED), *given)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b)


@pytest.mark.parametrize(("size", "is_merged"), [(8192, True), (256, False)], ids=["merged", "split"])
def test_the_instructions_follow_the_problems_size(size, is_merged):
    compiled = compilation(linear(size, size, 4096), compile_flags=[ALONE])
    binary, (launch,) = compiled.artifact().binary, compiled.module.launches()
    remarks = "".join(map(str, compiled.passes.remarks))
    rows, columns, threads = map(int, re.search(r"applied: (\d+)x(\d+) tiles with (\d+) threads", remarks).groups())
    assert rows * columns > 128 * 128 if is_merged else rows * columns < 128 * 128
    assert set(re.findall(r"wgmma\.mma_async\.sync\.aligned\.(\w+)", binary.ptx)) == {f"m64n{columns}k16"}
    assert "cp.async.bulk.tensor" in binary.ptx
    assert math.prod(extent.value for extent in launch.grid) * rows * columns == size * size
    assert launch.block[0].value == threads + 128
    assert [each.local_bytes for each in binary.kernels] == [0]


@pytest.mark.parametrize("name", ENDINGS)
def test_other_tiles_give_the_same_results(name):
    sizes = {"m": 500, "n": 456}
    func = product(ENDINGS[name], **sizes)
    merged, split = extremes(compilation(func))
    assert math.prod(grid_of(merged)) < 4 * 4 and grid_of(split) > (4, 4)
    assert_same_results(func, (merged, split), arguments(**sizes))


@pytest.mark.parametrize(
    "func",
    [product(step=shapes.cleared_by_the_product), product(first=shapes.swizzled), product(then(shapes.table, copy))],
    ids=["cleared by the product", "swizzled", "a table"],
)
def test_so_do_other_beginnings(func):
    assert_same_results(func, extremes(compilation(func)), arguments())


def test_a_reduction_of_rows_binds_only_the_columns():
    func = product(then(shapes.normalised, copy), **RAGGED)
    compiled = compilation(func)
    assert (extents(compiled, 0), extents(compiled, 1)) == ({3}, {2, 3, 5})
    assert_same_results(func, extremes(compiled), arguments(**RAGGED))


def test_a_kernel_that_may_fuse_gains_no_guards():
    fusing = each(lambda k, i, j: k.acc[i, j] * 0.7 + k.D[k.top + i, 0])
    assert extents(compilation(product(fusing)), 1) == {3, 6}
    assert extents(compilation(product(copy)), 1) == {2, 3, 6}


def test_attention_gets_a_second_warpgroup_and_more_stages():
    compiled = compilation(Attention(64, 4096, 128, True, (128, 128), threads=128, stages=1).program())
    kernel = compiled.artifact().binary.kernels[0]
    assert "128x128 tiles with 256 threads and 3 stages" in "".join(map(str, compiled.passes.remarks))
    assert kernel.local_bytes == 0


def test_a_dynamic_grid_is_only_merged():
    """A lone block may be given one tensor as input and output."""
    func = product(m="m", n="n")
    compiled = compilation(func)
    assert {size for tiling in every_tiling(compiled) for size in tiling.sizes} == {128, 256}
    assert_same_results(func, extremes(compiled), arguments(257, 130))


def test_a_lone_block_is_not_split():
    compiled = compilation(product(n=128))
    assert (extents(compiled, 0), extents(compiled, 1)) == ({1}, {2, 3, 6})


@pytest.mark.parametrize(
    ("func", "configs"),
    [
        (product(m=640, grid=(3, 3)), None),
        (product(at(lambda k: (k.top + 8, k.left))), None),
        (product(), UNGUARDED),
        (product(then(shapes.table, copy)), None),
        (product(each(lambda k, i, j: k.acc[i, j] + 8 // k.Keys[k.top + i])), None),
    ],
    ids=["a part of the tensor", "an offset", "no guards", "a tile's index", "a divisor"],
)
def test_no_positions_are_added_where_they_would_matter(func, configs):
    assert extents(compilation(func, pass_configs=configs), 1) == {3, 6}


BOUND_ROWS = {
    "a condition on the block": (under(lambda k: k.y > 0), "more than the start"),
    "a scale for each block": (each(lambda k, i, j: k.acc[i, j] * k.Keys[k.y]), "more than the start"),
    "blocks in reverse": (at(lambda k: (256 - k.top, k.left)), "more than the start"),
    "a part of a tile": (shapes.halves_of_a_plain_tile, "more than the start"),
    "a loop from the tile": (then(shapes.loop_from_the_tile, copy), "more than the start"),
    "a loop from the row": (then(shapes.loop_from_the_row, copy), "depend on"),
    "the row in its tile": (each(lambda k, i, j: k.acc[i, j] + i), "depend on"),
    "another row": (each(lambda k, i, j: k.acc[j, i]), "depend on"),
    "a loop of a given length": (then(shapes.rows_of_a_given_count, copy), "no fixed length"),
    "a diagonal of blocks": (at(lambda k: (k.top + k.left, 0)), "another of the block's indices"),
    "another row of the output": (each(lambda k, i, j: k.acc[i, j] + k.C[k.top + i + 1, k.left + j]), "may meet"),
}


@pytest.mark.parametrize("name", BOUND_ROWS)
def test_rows_that_are_not_independent_keep_their_tiles(name):
    end, reason = BOUND_ROWS[name]
    compiled = compilation(product(end))
    assert extents(compiled, 1) == {3}
    assert reason in run_pass(choose_tile_sizes, compiled)[1]


UNUSUAL = {
    "a reduction of columns": ({"end": then(shapes.less_its_columns_sums, copy)}, "order of a reduction"),
    "a reduction across warps": ({"end": then(shapes.normalised, copy), "threads": 256}, "order of a reduction"),
    "a reduction in another layout": ({"end": shapes.normalised_in_a_layout_of_its_own}, "order of a reduction"),
    "no pipeline": ({"stages": 0}, "not fed by TMA"),
    "a tile kept for a step": ({"step": shapes.loaded_at_some_steps}, "not fed by TMA"),
    "a tile from the output": ({"step": shapes.also_of_the_output}, "not simply loaded"),
    "a part of a tile": ({"step": shapes.product_of_a_part}, "part of a tile"),
    "a copy's own form": ({"step": shapes.told_how_to_copy}, "a copy says how"),
    "a loop's own form": ({"end": then(shapes.own_loop_width, copy)}, "a parallel loop says how"),
    "a variable of each thread": ({"end": shapes.sum_of_each_thread}, "a variable is set"),
    "a product in a loop": ({"step": shapes.repeated_product}, "in another loop"),
    "two pipelines": ({"end": then(shapes.second_pipeline, copy)}, "not one pipelined loop"),
    "a stage read later": ({"end": shapes.last_tile_kept}, "not fed by TMA"),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_a_kernel_that_is_left_as_it_is(name):
    form, reason = UNUSUAL[name]
    result, remarks = run_pass(choose_tile_sizes, compilation(product(**form)), rank=1)
    assert result is None
    assert reason in remarks


NOT_PLAIN = {
    "an atomic": (shapes.atomic_sum, "atomic"),
    "a thread's index": (shapes.asks_for_its_thread, "which thread"),
    "an early exit": (shapes.may_leave, "thread_return"),
    "a while loop": (shapes.waits, "`while`"),
    "a thread's array": (shapes.array_of_each_thread, "not a shared tile"),
    "a view": (shapes.through_a_view, "is a view"),
    "a tensor from an address": (shapes.through_an_address, "reinterpret"),
    "tensors that may overlap": (shapes.may_overlap, "restrict"),
    "a 16-bit FMA": (shapes.narrow_fma, "16-bit"),
}


@pytest.mark.parametrize("name", NOT_PLAIN)
def test_neither_pass_takes_a_kernel_that_is_not_plain(name):
    extra, reason = NOT_PLAIN[name]
    compiled = compilation(product(then(extra, shapes.second_output)))
    for result, remarks in (run_pass(choose_tile_sizes, compiled, rank=1), run_pass(stage_stores, compiled)):
        assert result is None
        assert reason in remarks


def test_or_one_that_gets_no_barriers():
    compiled = compilation(product(), pass_configs={"tl.disable_thread_storage_sync": True})
    assert compiled.retiled is compiled.as_read


def test_an_assumption_about_a_position_keeps_the_grid():
    assert extents(compilation(product(then(shapes.assumed_key, copy))), 1) <= {3}
