"""Copy with threads where TMA cannot reach a window of a shared tile.

TMA reads or writes one aligned run of shared memory. TileLang asks only whether the global side is contiguous, so a
window with gaps, such as 64 of 72 columns, is copied as if it had none, or ends in an internal error. Whether a window
has gaps depends on the tile's layout: a swizzled tile keeps each 128 bytes of its columns together. So this runs
TileLang's passes as far as the layouts, for the few programs that copy a part of a tile.
"""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl.compat.tilelang.lowering import pass_configs, with_layouts
from tilelang_cutedsl.compat.tvm import key_of, tirx
from tilelang_cutedsl.errors import UnsupportedError
from tilelang_cutedsl.lowering.locate import location_of
from tilelang_cutedsl.passes.base import Context, Level, required
from tilelang_cutedsl.passes.tile.common import placement
from tilelang_cutedsl.passes.tile.common.integers import Integers
from tilelang_cutedsl.passes.tile.common.syntax import (
    annotation_of,
    calls_of,
    find,
    is_pipelined,
    is_shared,
    layouts_of,
    op_name,
    with_annotations,
    with_statements,
)
from tilelang_cutedsl.passes.tile.common.windows import Window, is_packed, is_same, region_of

COPY = "tl.tileop.copy"
_TMA_COPY = "tl.tileop.tma_copy"
_ATOMIC_ADD = "tl.tileop.atomicadd"
_TAG = "own.window"
FIRST_WITH_TMA = 90


@required("tma-windows", Level.TILE)
def keep_gaps_from_tma(func: Any, context: Context) -> Any:
    if context.target.sm < FIRST_WITH_TMA:
        return func
    # A copy that TMA loses may be the one that chose the layout for the others.
    while unfit := _unfit(func):
        for statement in unfit:
            tile, location = _tile_of(statement.value).buffer.name, location_of(statement)
            if needs_tma(statement.value):
                raise UnsupportedError(
                    f"cannot compile `{op_name(statement.value)}`: TMA needs one aligned run of memory, and this "
                    f"window of `{tile}` is not. Use a plain T.copy, or give the window a tile of its own",
                    location,
                )
            context.applied(f"threads copy a window of `{tile}` that is not one aligned run", location)
        func = with_statements(func, {key_of(statement): without_tma(statement) for statement in unfit})
    return func


def without_tma(statement: Any) -> Any:
    annotations = dict(statement.value.annotations)
    if op_name(statement.value) == _ATOMIC_ADD:
        del annotations["use_tma"]
    else:
        annotations["disable_tma"] = tirx.const(1, "int32")
        if _prefers(statement.value) == "tma":
            del annotations["prefer_instruction"]
    return with_annotations(statement, annotations)


def _is_set(call: Any, name: str) -> bool:
    value = call.annotations.get(name, 0)
    return bool(getattr(value, "value", value))


def _prefers(call: Any) -> str:
    value = call.annotations.get("prefer_instruction", "")
    return str(getattr(value, "value", value))


def needs_tma(call: Any) -> bool:
    return op_name(call) == _TMA_COPY or _is_set(call, "cluster_mask") or _is_set(call, "is_tma_copy")


def _tile_of(call: Any) -> Any:
    """The shared side of a copy between shared and global memory; otherwise None."""
    windows = [window for window in map(region_of, list(call.args)[:2]) if window is not None]
    has_global = any(window.buffer.scope() == "global" for window in windows)
    return next((window for window in windows if has_global and is_shared(window.buffer)), None)


def _may_use_tma(call: Any, loads_do: bool) -> bool:
    """Plain loads use it only in a pipeline that is warp-specialised."""
    if op_name(call) == _ATOMIC_ADD:
        return _is_set(call, "use_tma")
    if _is_set(call, "is_gather4") or _is_set(call, "is_scatter4"):
        return False
    if needs_tma(call) or _prefers(call):
        return needs_tma(call) or _prefers(call) == "tma"
    source, target = (region.args[0].buffer for region in list(call.args)[:2])
    is_store = is_shared(source)
    if source.dtype.bits not in (4, target.dtype.bits):
        return False  # TMA converts nothing, but it does unpack FP4
    return not _is_set(call, "disable_tma") and (
        not pass_configs().get("tl.disable_tma_lower") if is_store else loads_do
    )


def _unfit(func: Any) -> list[Any]:
    copies = [each for each in calls_of(func.body, (COPY, _TMA_COPY, _ATOMIC_ADD)) if _tile_of(each.value)]
    if not copies:
        return []
    specialises = not pass_configs().get("tl.disable_warp_specialized")
    loads_do = specialises and any(map(is_pipelined, find(func.body, "For")))
    copies = [each for each in copies if _may_use_tma(each.value, loads_do)]
    if askew := [each for each in copies if not needs_tma(each.value) and _starts_askew(each.value)]:
        return askew
    annotated = annotation_of(func, "layout_map")
    tiles = ((each, _tile_of(each.value)) for each in copies)
    suspects = [each for each, tile in tiles if not _is_surely_one_run(tile, annotated.get(tile.storage))]
    return _unfit_for_their_layouts(func, suspects) if suspects else []


def _starts_askew(copy: Any) -> bool:
    """Whether its window of global memory is known to start off TMA's alignment, which would fault."""
    (window,) = (each for each in map(region_of, list(copy.args)[:2]) if each and each.buffer.scope() == "global")
    column = Window(window.buffer, (*[0] * (len(window.starts) - 1), window.starts[-1]), None, window.use)
    return not placement.is_aligned(column, placement.BULK_ALIGNMENT, trusts_variables=True)


def _is_surely_one_run(tile: Window, annotated: Any) -> bool:
    """Every layout that TileLang chooses keeps a matrix in one run, and keeps rows in order if they fit in a line."""
    if annotated is not None and placement.has_gaps(annotated):
        return False
    if tile.is_whole:
        return is_packed(tile.buffer)
    shape, line = list(tile.buffer.shape), placement.TENSOR_ALIGNMENT
    has_short_rows = isinstance(shape[-1], tirx.IntImm) and shape[-1].value * tile.buffer.dtype.bits <= line * 8
    whole_axes = 1 if has_short_rows and annotated is None else 2
    return (
        all(map(is_same, (tile.extents or ())[-whole_axes:], shape[-whole_axes:]))
        and placement.is_contiguous(tile)
        and placement.is_aligned(tile, line, trusts_variables=False)
    )


def _unfit_for_their_layouts(func: Any, suspects: list[Any]) -> list[Any]:
    tagged = {
        key_of(each): with_annotations(each, {**each.value.annotations, _TAG: tirx.const(number, "int32")})
        for number, each in enumerate(suspects)
    }
    laid_out = with_layouts(with_statements(func, tagged))
    layouts, integers = layouts_of(laid_out), Integers(func)
    numbers = set()
    for statement in calls_of(laid_out.body, (COPY, _TMA_COPY, _ATOMIC_ADD)):
        call = statement.value
        if _TAG in call.annotations and _may_use_tma(call, loads_do=False):
            number, tile = int(call.annotations[_TAG]), _tile_of(call)
            if not _fits(tile, layouts.get(key_of(tile.buffer)), suspects[number].value, integers):
                numbers.add(number)
    return [suspects[number] for number in sorted(numbers)]


def _fits(tile: Window, layout: Any, written: Any, integers: Integers) -> bool:
    """In doubt, a copy that threads can do is left to them, and one that they cannot is left as it is."""
    is_needed = needs_tma(written)
    is_plain = layout is None or placement.is_plain(layout)
    # Only a copy through a tensor map gives its tile a layout.
    is_bulk = op_name(written) != _ATOMIC_ADD and (
        layout is None or (is_plain and _is_one_run_in_bounds(written, integers))
    )
    alignment = placement.BULK_ALIGNMENT if is_needed or is_bulk else placement.TENSOR_ALIGNMENT
    if is_plain:
        return placement.is_contiguous(tile) and placement.is_aligned(tile, alignment, is_needed)
    return is_packed(tile.buffer) and placement.is_one_run(tile, layout, alignment, is_needed)


def _is_one_run_in_bounds(copy: Any, integers: Integers) -> bool:
    """Such a copy needs no tensor map, and so less alignment."""
    for window in filter(None, map(region_of, list(copy.args)[:2])):
        for start, extent, size in zip(window.starts, window.extents or (), window.buffer.shape, strict=True):
            if integers.of(start).low < 0 or integers.of(start).high + integers.of(extent).high > integers.of(size).low:
                return False
        if not placement.is_contiguous(window):
            return False
    return True
