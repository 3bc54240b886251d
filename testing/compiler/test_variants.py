"""A launch takes the rewritten kernel if that suits its arguments, and otherwise the kernel as written."""

import pickle

import numpy as np
import pytest
import tilelang.language as T
from support import host_model
from support import tile_shapes as shapes
from support.compiling import compilation
from support.retiling import extremes
from support.tile_shapes import arguments, product

from benchmarks.libraries.plain_kernels import Gemm
from tilelang_cutedsl import lowering
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.analysis.launches import argument_usage
from tilelang_cutedsl.driver.stages import Compilation
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.passes import variants

STAGING, RESIZING = ["--cutedsl-no-tile-sizes"], ["--cutedsl-no-staged-stores"]
OUTPUT = 3


def is_rewritten(compiled, given):
    (started,) = host_model.launches(compiled.module.host, given)
    return not started.kernel.endswith("_as_written")


def outcomes(compiled):
    assert compiled.module
    return {each.name: f"{each.outcome}: {each.message}" for each in compiled.passes.remarks}


def test_an_output_off_tmas_alignment_takes_the_kernel_as_written():
    compiled, given = compilation(product(), compile_flags=STAGING), arguments()
    assert is_rewritten(compiled, given)
    given[OUTPUT] = np.zeros(384 * 384 + 2, np.float16)[2:].reshape(384, 384)
    assert not is_rewritten(compiled, given)


def test_the_launcher_asks_no_more_alignment_than_as_written():
    def alignments(compiled):
        module = compiled.module
        usage = argument_usage(module, compiled.passes.target, lambda kernel: Facts(kernel, module))
        return [usage[argument.var].alignment for argument in module.host.arguments]

    written = alignments(compilation(product(), compile_flags=[*STAGING, *RESIZING]))
    assert alignments(compilation(product())) == written
    assert written[OUTPUT] < 16


def test_an_output_that_the_call_allocates_needs_no_second_kernel():
    compiled = Compilation(product(), CompileOptions.create("sm_90a", None, None), [OUTPUT])
    assert outcomes(compiled)["staged-stores"].startswith("applied")
    assert len(compiled.module.kernels) == 1


@pytest.mark.parametrize("step", [shapes.loads, shapes.also_of_the_output], ids=["only stored", "loaded too"])
def test_dynamic_rows_must_be_whole_units(step):
    """A map with one row may have any stride, so the loads' maps say nothing of it."""
    compiled = compilation(product(step=step, m="m", n="n"), compile_flags=STAGING)
    assert [is_rewritten(compiled, arguments(1, n)) for n in (8, 12, 136, 137)] == [True, False, True, False]


def test_a_dynamic_grid_takes_larger_tiles_once_they_save_a_round():
    def blocks(size):
        empty = [np.broadcast_to(np.float16(0), shape) for shape in ((size, 128), (128, size), (size,), (size, size))]
        (launch,) = host_model.launches(module.host, [*empty, empty[-1], 0])
        return np.prod(launch.grid)

    compiled = compilation(product(m="m", n="n"))
    merged = compilation(extremes(compiled)[0]).as_read
    # A block of twice the size takes 3 ns, where one as written takes 2.
    module = variants.joined(compiled.as_read, merged, [3, 6, 2, 4], compiled.passes.target)
    assert [blocks(128 * tiles) for tiles in (2, 10, 12, 128)] == [2 * 2, 10 * 10, 12 * 12 // 2, 128 * 128 // 2]


def test_the_choice_of_tiles_reaches_the_host_code():
    compiled = compilation(product(m="m", n="n", stages=1), compile_flags=RESIZING)
    assert [kernel.name for kernel in compiled.module.kernels] == ["product_kernel", "product_kernel_as_written"]


@pytest.mark.parametrize("arch", ["sm_80", "sm_100a"])
def test_other_cards_keep_the_kernel_as_written(arch):
    compiled = compilation(product(), arch)
    assert compiled.retiled is compiled.as_read


def test_a_rewrite_that_changes_the_kind_of_product_is_dropped():
    found = outcomes(compilation(product(threads=64), compile_flags=["--cutedsl-tile-sizes.rank=1"]))
    assert found["tile-sizes"] == "undone: its products would take other instructions"
    assert found["staged-stores"].startswith("applied")


def test_a_rewrite_that_tilelang_cannot_lower_is_dropped(monkeypatch):
    def refuse(*_):
        raise ValueError("no layout\nand a long trace")

    compiled = compilation(product())
    assert compiled.as_read
    monkeypatch.setattr(lowering, "lower", refuse)
    assert compiled.retiled is compiled.as_read
    assert outcomes(compiled)["staged-stores"] == "undone: TileLang cannot lower the result: no layout"


def test_what_a_rewrite_may_not_need():
    def objection(rewritten, configs=None):
        modules = written.as_read, compilation(rewritten, pass_configs=configs).as_read
        return variants.objection(*(Facts(each.kernels[0], each) for each in modules), written.passes.target)

    written = compilation(product())
    assert objection(product(stages=4)) is None
    assert "bytes of shared memory" in objection(product(stages=15))
    assert "static shared memory" in objection(product(stages=3, scope="shared"))
    assert "grid would be too large" in objection(product(grid=(3, 65536)))
    assert "off TMA" in objection(product(), {"tl.disable_warp_specialized": True})


def test_an_artifact_with_labelled_sizes_can_be_pickled():
    """TVM's own strings cannot be, and a compile worker sends its artifact back."""
    rows, columns = T.dynamic("rows"), T.dynamic("columns")

    @T.prim_func
    def fill(X: T.Tensor((rows + 1, rows, columns), "float32")):
        with T.Kernel(rows, threads=32) as row:
            X[0, row, 0] = 1

    artifact = compilation(fill).artifact()
    assert "rows + 1" in str(artifact.plan)
    assert pickle.loads(pickle.dumps(artifact)).plan == artifact.plan


def test_a_kernel_that_does_not_fit_the_card_is_not_made_to():
    compiled = compilation(Gemm(256, 256, 2048, tile=(128, 128, 256), stages=4).program())
    assert compiled.retiled is compiled.as_read
