"""Refuse a scan of a part of a matrix where the installed TileLang would scan other elements instead."""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl.compat import meanings
from tilelang_cutedsl.errors import UnsupportedError
from tilelang_cutedsl.lowering.locate import location_of, location_of_span
from tilelang_cutedsl.passes.base import Context, Level, required
from tilelang_cutedsl.passes.tile.common import placement
from tilelang_cutedsl.passes.tile.common.integers import Integers
from tilelang_cutedsl.passes.tile.common.syntax import calls_of, op_name
from tilelang_cutedsl.passes.tile.common.windows import Window, region_of

_SCANS = ("tl.tileop.cumsum", "tl.tileop.cummax")


@required("scan-windows", Level.TILE)
def refuse_lost_scan_windows(func: Any, context: Context) -> Any:
    if not meanings.SCANS_LOSE_WINDOWS:
        return func
    for statement in calls_of(func.body, _SCANS):
        call = statement.value
        for window in filter(None, map(region_of, list(call.args)[:2])):
            if len(window.starts) == 2 and not _is_leading_run(window, Integers(func)):
                raise UnsupportedError(
                    f"cannot compile `{op_name(call)}`: TileLang before 0.1.13 loses the start and the gaps of this "
                    f"window of `{window.buffer.name}`. Copy the window to a tile of its own, and scan that",
                    location_of(statement) or location_of_span(call.span),
                )
    return func


def _is_leading_run(window: Window, integers: Integers) -> bool:
    starts = map(integers.of, window.starts)
    return placement.is_contiguous(window) and all(start.low == start.high == 0 for start in starts)
