import pytest
from support.sources import prim_func

from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.driver.stages import Compilation
from tilelang_cutedsl.options import CompileOptions

KERNEL = """
def kernel(X: T.Tensor((32, 64), "float16"), Y: T.Tensor((32, 64), "float16")):
    with T.Kernel(1, threads=128):
        tile, part = T.alloc_shared((32, 64), "float16"), T.alloc_fragment((32, 64), "float16")
        T.copy(X, tile)
        {}
        T.copy(part, Y)
"""
BY_COLUMN = "T.Fragment((32, 64), forward_fn=lambda i, j: (i % 2 * 64 + j, i // 2))"
TWICE = "T.Fragment((32, 64), forward_fn=lambda i, j, copy: (copy * 64 + j, i), replicate=2)"
MIDDLES = {
    "tile": "T.annotate_layout({tile: T.Layout((32, 64), lambda i, j: [j, i])}); T.copy(tile, part)",
    "replicated": f"T.annotate_layout({{part: {TWICE}}}); T.copy(tile, part)",
    "copy": f"T.copy(X, part, loop_layout={BY_COLUMN})",
    "loop": f"for i, j in T.Parallel(32, 64, loop_layout={BY_COLUMN}): part[i, j] = tile[i, j]",
}


@pytest.mark.parametrize("middle", MIDDLES.values(), ids=MIDDLES)
def test_a_layout_means_the_same_after_json(middle):
    program = Program(prim_func(KERNEL.format(middle), "kernel"), CompileOptions.create("sm_90a"))
    loaded = Program.from_json(program.to_json())
    assert loaded.key == program.key
    assert Compilation(loaded.func, loaded.options).source == Compilation(program.func, program.options).source
