"""Scan a part of a matrix in a tile of its own, where the installed TileLang would scan other elements instead."""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl.compat import meanings
from tilelang_cutedsl.compat.tilelang.language import T
from tilelang_cutedsl.compat.tvm import get_stmt_span, tirx, tvm
from tilelang_cutedsl.errors import UnsupportedError
from tilelang_cutedsl.lowering.locate import location_of, location_of_span
from tilelang_cutedsl.passes.base import Context, Level, required
from tilelang_cutedsl.passes.tile.common import placement, syntax
from tilelang_cutedsl.passes.tile.common.integers import Integers
from tilelang_cutedsl.passes.tile.common.windows import Window, region_of

_SCANS = ("tl.tileop.cumsum", "tl.tileop.cummax")


@required("scan-windows", Level.TILE)
def scan_windows_apart(func: Any, context: Context) -> Any:
    if not meanings.SCANS_LOSE_WINDOWS:
        return func

    def mend(statement: Any, buffers: list[Any]) -> Any:
        call = statement.value
        windows = list(filter(None, map(region_of, list(call.args)[:2])))
        if all(len(each.starts) != 2 or _is_leading_run(each, Integers(func)) for each in windows):
            return None
        (source, result), location = windows, location_of(statement) or location_of_span(call.span)
        if not all(isinstance(extent, tirx.IntImm) for extent in source.extents or ()):
            raise UnsupportedError(
                f"cannot compile `{syntax.op_name(call)}`: TileLang before 0.1.13 loses the start and the gaps of a "
                f"window of `{source.buffer.name}`, and this one has no fixed size",
                location,
            )
        context.applied(f"the window of `{source.buffer.name}` is scanned in a tile of its own", location)
        buffers.append(tile := tirx.decl_buffer(source.extents, result.buffer.dtype, "scanned", scope="shared.dyn"))
        into, out_of = T.copy(_region(source), tile), T.copy(tile, _region(result))
        scan = syntax.with_operands(call, [out_of.args[0], into.args[1], *list(call.args)[2:]])
        return tirx.SeqStmt([tirx.Evaluate(each, get_stmt_span(statement)) for each in (into, scan, out_of)])

    return syntax.with_calls_expanded(func, _SCANS, mend)


def _is_leading_run(window: Window, integers: Integers) -> bool:
    starts = map(integers.of, window.starts)
    return placement.is_contiguous(window) and all(start.low == start.high == 0 for start in starts)


def _region(window: Window) -> Any:
    sides = zip(window.starts, window.extents or (), strict=True)
    return tirx.BufferRegion(window.buffer, [tvm.ir.Range.from_min_extent(*side) for side in sides])
