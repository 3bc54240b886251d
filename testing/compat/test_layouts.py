"""TileLang's passes can be stopped once they have chosen the layouts."""

from support.compiling import compilation
from support.window_shapes import SWIZZLED_HALF, loading

from tilelang_cutedsl import lowering
from tilelang_cutedsl.compat.tilelang.lowering import with_layouts
from tilelang_cutedsl.passes.tile.common.syntax import calls_of, layouts_of


def test_copies_are_still_whole_and_a_pipelined_tile_has_its_stages():
    func = loading(SWIZZLED_HALF, 128)
    with lowering.session(func, compilation(func).options):
        laid_out = with_layouts(func)
    assert len(calls_of(laid_out.body, ["tl.tileop.tma_copy"])) == 1
    assert [list(map(int, layout.get_input_shape())) for layout in layouts_of(laid_out).values()] == [[2, 8, 128]]
