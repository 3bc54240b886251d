"""Causal attention starts its long blocks first, and keeps two products in flight."""

import itertools
import re

import numpy as np
import pytest
from support.compiling import compilation, pointer_to, trace_on_cpu

from benchmarks.kernels import causal_attention


def ptx_of(*flags):
    return compilation(causal_attention(2, 8, 2048, 128, stages=2), compile_flags=list(flags)).artifact().binary.ptx


def test_the_instructions():
    def waits(ptx):
        return re.findall(r"wgmma\.wait_group\.sync\.aligned\s+(\d)", ptx)

    def mixes_block_indices(ptx):
        """Whether y is scaled by the grid's width and added to x."""
        x, y = (re.search(rf"(%r\d+), %ctaid\.{axis};", ptx)[1] for axis in "xy")
        return bool(
            re.search(rf"(shl|mad|mul)\S*\s+%r\d+, {y}, ", ptx) and re.search(rf"(or|add|mad)\S*\s.*{x}\b", ptx)
        )

    rewritten, written = ptx_of(), ptx_of("--cutedsl-no-delayed-products", "--cutedsl-no-block-order")
    assert waits(rewritten) == ["0", "1", "0", "0"]
    assert set(waits(written)) == {"0"}
    assert mixes_block_indices(rewritten) and not mixes_block_indices(written)


def places(order, direction, width, height):
    """The x and y that each block takes, in the order in which they start."""
    from tilelang_cutedsl.device.core import control, trace
    from tilelang_cutedsl.device.core.values import i32
    from tilelang_cutedsl.device.threads.block_swizzle import swizzled_block_idx

    def fill():
        state, out, loop = trace.current().state, pointer_to(found, i32), control.For(width * height)
        state["%ctaid.x"], state["%ctaid.y"] = loop.index % width, loop.index // width
        state["%nctaid.x"], state["%nctaid.y"] = i32(width), i32(height)
        for place, axis in enumerate("xy"):
            out[loop.index * 2 + place] = swizzled_block_idx(axis, order, 8, direction=direction)
        loop.end()

    found = np.full((width * height, 2), -1, np.int32)
    trace_on_cpu(fill)
    return found


@pytest.mark.parametrize(("order", "direction"), [("row", "down"), ("column", "up")])
def test_each_block_runs_once_and_a_panel_starts_with_its_longest(order, direction):
    found = places(order, direction, 13, 11)
    assert sorted(map(tuple, found.tolist())) == list(itertools.product(range(13), range(11)))
    along = found[: 8 * 13, 0] if order == "row" else found[: 8 * 11, 1]
    assert along.tolist() == sorted(along.tolist(), reverse=direction == "down")
