"""A product's result leaves through shared memory, where that writes the same elements."""

import re

import pytest
from support import tile_shapes as shapes
from support.compiling import compilation
from support.retiling import assert_same_results, run_pass
from support.tile_shapes import ENDINGS, RAGGED, arguments, at, copy, each, product, then

from benchmarks.libraries.plain_kernels import Gemm
from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.optimize.tiles.staged_stores import stage_stores

ALONE = ["--cutedsl-no-tile-sizes"]
TMA_STORE = r"cp\.async\.bulk\.tensor\.2d\.global\.shared"


def entries(func, flags=ALONE):
    """The PTX of the rewritten kernel, and of the one as written."""
    parts = compilation(func, compile_flags=flags).artifact().binary.ptx.split(".entry ")[1:]
    return sorted(parts, key=lambda part: "as_written" in part.partition("(")[0])


def test_a_tile_leaves_by_stmatrix_and_tma():
    staged, written = entries(product(**RAGGED))
    assert "stmatrix" in staged and re.search(TMA_STORE, staged) and "st.global" not in staged
    assert "stmatrix" not in written and not re.search(TMA_STORE, written) and "st.global" in written


def test_guarded_rows_leave_in_stores_of_16_bytes():
    staged, _ = entries(product(ENDINGS["some rows"]))
    assert "stmatrix" in staged and not re.search(TMA_STORE, staged)
    stores = set(re.findall(r"st\.global\.(\S+)", staged))
    assert stores and all(re.fullmatch(r"v4\.[bu]32|v2\.[bu]64", each) for each in stores)


BY_TMA = ("a copy", "guarded elements", "in place", "old values kept", "row scales", "an offset", "under a variable")
BY_THREADS = ("some rows", "before the start", "a given offset")


@pytest.mark.parametrize("name", [*BY_TMA, *BY_THREADS])
def test_a_staged_store_writes_the_same(name):
    func = product(ENDINGS[name], stages=6, **RAGGED)
    result, remarks = run_pass(stage_stores, compilation(func))
    assert re.search(f"`C` leaves through shared memory{' and TMA' * (name in BY_TMA)}( \\(|$)", remarks, re.MULTILINE)
    assert_same_results(func, [result], arguments(**RAGGED))


@pytest.mark.parametrize("config", ["tl.disable_tma_lower", "tl.disable_safe_memory_legalize"])
def test_settings_that_rule_out_tma(config):
    _, remarks = run_pass(stage_stores, compilation(product(**RAGGED), pass_configs={config: True}))
    assert "applied" in remarks and "TMA" not in remarks


DIRECT = {
    "read afterwards": ({"end": then(copy, shapes.read_back)}, "reads it afterwards"),
    "stored twice": ({"end": then(copy, each())}, "stores to it again"),
    "too large": ({"out": "float32"}, "no room"),
    "of doubles": ({"out": "float64", "stages": 8}, "not a multiple"),
    "of booleans": ({"out": "bool"}, "booleans"),
    "odd rows": ({"strides": (388, 1)}, "not known to be aligned"),
    "an odd start": ({"end": at(lambda k: (k.top, k.left + 4))}, "not known to be aligned"),
    "by columns": ({"strides": (1, 384)}, "not known to be aligned"),
    "a dynamic stride": ({"strides": (shapes.T.dynamic("pitch"), 1)}, "not known to be aligned"),
    "of 32 bits, in one wave": ({"out": "float32", "stages": 4}, "fill whole sectors"),
    "a triangle": ({"end": ENDINGS["a triangle"]}, "differs along a row"),
    "chosen by value": ({"end": each(guard=lambda k, i, j: k.acc[i, j] > 0)}, "depends on a fragment"),
    "chosen by each thread": ({"end": shapes.sum_of_each_thread}, "differ between threads"),
    "chosen by a shared tile": ({"end": shapes.under_a_shared_flag}, "reads a shared tile"),
}


@pytest.mark.parametrize("name", DIRECT)
def test_a_store_that_stays_direct(name):
    form, reason = DIRECT[name]
    _, remarks = run_pass(stage_stores, compilation(product(**form)))
    assert re.search(f"`C` is stored directly: .*{reason}", remarks)
    assert "`C` leaves" not in remarks


def test_a_small_tile_is_staged_only_on_request():
    compiled = compilation(Gemm(4096, 4096, 256, tile=(64, 32, 64)).program())
    assert "under 4096 elements" in run_pass(stage_stores, compiled)[1]
    assert "`C` leaves" in run_pass(stage_stores, compiled, always=1)[1]


def test_32_bits_are_staged_where_other_blocks_wait():
    assert "`C` leaves" in run_pass(stage_stores, compilation(product(m=2048, n=2048, out="float32", stages=4)))[1]


OTHER_KINDS = {
    "in a loop": product(shapes.twice),
    "before a product": product(shapes.nothing, step=lambda k, step: (copy(k), shapes.loads(k, step))),
    "transposed": product(ENDINGS["transposed"]),
    "scattered": product(each(place=lambda k, i, j: (k.Keys[k.top + i], k.left + j))),
    "staged already": product(shapes.own_tile),
    "of a fragment that takes its layout from it": product(shapes.normalised_in_a_layout_of_its_own),
}


@pytest.mark.parametrize("name", OTHER_KINDS)
def test_a_store_of_another_kind(name):
    assert run_pass(stage_stores, compilation(OTHER_KINDS[name])) == (None, "")


def test_old_values_of_the_output_are_not_read_as_constants():
    """Only TMA writes the tensor now, and a load that LLVM took for constant could sink below that."""
    kernel = compilation(product(shapes.swapped), compile_flags=ALONE).module.kernels[0]
    assert any(ir.traits(call).starts is ir.Queue.BULK_STORE for call in ir.calls(kernel))
    assert [param.noalias for param in kernel.params if param.var.name == "C"] == [False]


@pytest.mark.parametrize("skips", ["nothing", "steps", "the loop"])
def test_a_tile_has_landed_before_the_result_takes_its_place(skips):
    def waits_on_every_path(block):
        branches = (stmt for stmt in block if isinstance(stmt, ir.If) and stmt.otherwise)
        own = (call for stmt in block if isinstance(stmt, ir.Evaluate) for call in ir.calls(stmt))
        return any(call.op == "tl.mbarrier_wait_parity" for call in own) or any(
            waits_on_every_path(branch.otherwise) for branch in branches
        )

    compiled = compilation(shapes.with_resident_tile(skips), compile_flags=ALONE)
    assert not waits_on_every_path(compiled.retiled.kernels[0].body)
    assert waits_on_every_path(compiled.module.kernels[0].body)
