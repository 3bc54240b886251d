"""Give a fragment a layout that covers all of it.

TileLang may take a fragment's layout from any loop that uses it. If that loop runs over a part, such as 4 of 16 rows,
the fragment shrinks to the part, and every other loop over it is cut short to match. This finds such fragments by
running TileLang's passes as far as the layouts, and pins each to the layout that it gets without the partial loops.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from tilelang_cutedsl.compat.tilelang.lowering import with_layouts
from tilelang_cutedsl.compat.tvm import key_of, tirx, tvm
from tilelang_cutedsl.errors import UnsupportedError
from tilelang_cutedsl.lowering.locate import location_of
from tilelang_cutedsl.passes.base import Context, Level, required
from tilelang_cutedsl.passes.tile.common.syntax import (
    Names,
    annotation_of,
    find,
    layouts_of,
    op_name,
    replace,
    with_block,
    with_body,
)
from tilelang_cutedsl.passes.tile.common.windows import Step, Window, is_same, steps_of

_FRAGMENT = "local.fragment"
_FIX_LAYOUTS = ("tl.tileop.gemm", "tl.tileop.wgmma_gemm", "tl.tileop.gemm_sp")


@required("fragment-layouts", Level.TILE)
def cover_fragments(func: Any, context: Context) -> Any:
    if not _has_fragments(func):
        return func
    steps = steps_of(func.body)
    partial, strays = _partial_uses(func, steps), _stray_reads(steps, Names(func))
    if not partial and not strays:
        return func
    laid_out = with_layouts(func)
    _refuse_stray_reads(strays, laid_out)
    layouts = layouts_of(laid_out)
    shrunk = {key: uses for key, uses in partial.items() if _has_shrunk(uses[0][1].buffer, layouts.get(key))}
    if not shrunk:
        return func
    whole = layouts_of(with_layouts(_with_whole_uses(func, shrunk)))
    pinned = _pinned(func, {uses[0][1].buffer.data: whole[key] for key, uses in shrunk.items()})
    for (step, window), *_ in shrunk.values():
        context.applied(f"`{window.buffer.name}` keeps the elements that this leaves out", location_of(step.statement))
    try:
        with_layouts(pinned)
    except Exception as error:  # TileLang's have no common base
        step, window = next(iter(shrunk.values()))[0]
        raise UnsupportedError(
            f"cannot share this part of the fragment `{window.buffer.name}` out among the threads that hold it. "
            "Run `T.Parallel` over the whole fragment, and choose the part with an `if`",
            location_of(step.statement),
        ) from error
    return pinned


def _has_fragments(func: Any) -> bool:
    return any(buffer.scope() == _FRAGMENT for block in find(func.body, "SBlock") for buffer in block.alloc_buffers)


def _is_parallel(step: Step) -> bool:
    return any(loop.kind == tirx.ForKind.PARALLEL for loop in step.loops)


def _fragments(step: Step) -> list[Window]:
    return [window for window in step.windows if window.buffer.scope() == _FRAGMENT and window.extents is not None]


def _partial_uses(func: Any, steps: list[Step]) -> dict[int, list[tuple[Step, Window]]]:
    """For each fragment that is used in parts of several shapes, the uses that leave some of it out."""
    fixed = set(annotation_of(func, "layout_map"))
    uses: dict[int, list[tuple[Step, Window]]] = {}
    for step in steps:
        is_tile_op = isinstance(step.statement, tirx.Evaluate) and not _is_parallel(step)
        for window in _fragments(step):
            if is_tile_op and op_name(step.statement.value) in _FIX_LAYOUTS:
                fixed.add(window.storage)
            elif is_tile_op or _is_parallel(step):
                uses.setdefault(key_of(window.buffer), []).append((step, window))
    found = {}
    for key, each in uses.items():
        partial = [(step, window) for step, window in each if not _covers(step, window)]
        if (
            partial
            and each[0][1].storage not in fixed
            and not all(_is_same_part(each[0][1], other) for _, other in each)
        ):
            found[key] = partial
    return found


def _covers(step: Step, window: Window) -> bool:
    """Whether its indices, over the loops around it, reach both ends of every axis."""
    if window.is_whole:
        return True
    analyzer = tvm.arith.Analyzer()
    for loop in step.loops:
        analyzer.bind(loop.loop_var, tvm.ir.Range.from_min_extent(loop.min, loop.extent))
    for start, extent, size in zip(window.starts, window.extents or (), window.buffer.shape, strict=True):
        first, last = analyzer.const_int_bound(start).min_value, analyzer.const_int_bound(start + extent).max_value
        if first > 0 or (isinstance(size, tirx.IntImm) and last < size.value):
            return False
    return True


def _is_same_part(a: Window, b: Window) -> bool:
    return all(map(is_same, a.starts + (a.extents or ()), b.starts + (b.extents or ())))


def _has_shrunk(buffer: Any, layout: Any) -> bool:
    """A layout keeps its buffer's shape, but has too few places for the elements."""
    if layout is None:
        return False
    places = math.prod(map(int, layout.get_output_shape())) * int(layout.get_thread_size())
    elements = math.prod(map(int, buffer.shape))
    return places < elements * int(layout.replicate_size) or not all(
        map(is_same, layout.get_input_shape(), buffer.shape)
    )


def _with_whole_uses(func: Any, partial: Mapping[int, list[tuple[Step, Window]]]) -> Any:
    """A program for asking only. In place of each partial use, the whole fragment is filled."""
    fills: dict[int, list[Any]] = {}
    for step, window in (use for uses in partial.values() for use in uses):
        outermost = next((loop for loop in step.loops if loop.kind == tirx.ForKind.PARALLEL), step.statement)
        indices = [tirx.Var("index", size.dtype) for size in window.buffer.shape]
        fill = tirx.BufferStore(window.buffer, tirx.const(0, window.buffer.dtype), indices)
        for index, size in reversed(list(zip(indices, window.buffer.shape, strict=True))):
            fill = tirx.For(index, 0, size, tirx.ForKind.PARALLEL, fill)
        fills.setdefault(key_of(outermost), []).append(fill)

    def change(original: Any, _: Any) -> Any:
        return tirx.stmt_seq(*fills[key_of(original)]) if key_of(original) in fills else None

    return with_body(func, replace(func.body, ("For", "Evaluate"), change))


def _pinned(func: Any, layouts: Mapping[Any, Any]) -> Any:
    def change(_: Any, block: Any) -> Any:
        own = {buffer.data: layouts[buffer.data] for buffer in block.alloc_buffers if buffer.data in layouts}
        if not own:
            return None
        known = block.annotations.get("layout_map", {})
        return with_block(block, annotations={**block.annotations, "layout_map": {**known, **own}})

    return with_body(func, replace(func.body, ["SBlock"], change))


def _stray_reads(steps: list[Step], names: Names) -> list[tuple[Step, Window]]:
    """Stores outside `T.Parallel` whose value is a fragment's element that a serial loop picks."""
    stores = (step for step in steps if isinstance(step.statement, tirx.BufferStore) and not _is_parallel(step))
    return [
        (step, window)
        for step in stores
        if step.statement.buffer.scope() != _FRAGMENT
        for window in _fragments(step)
        if not all(isinstance(start, tirx.IntImm) for start in window.starts)
        and not any(map(names.depends_on_thread, (*step.statement.indices, step.statement.value)))
    ]


def _refuse_stray_reads(strays: list[tuple[Step, Window]], laid_out: Any) -> None:
    """TileLang lets every thread up to the element's owner make such a store, each with an element of its own."""
    guards = (loop.annotations.get("parallel_loop_predicate") for loop in find(laid_out.body, "For"))
    choosers = {key_of(var) for guard in guards if guard is not None for var in find(guard, "Var")}
    for step, window in strays:
        if any(key_of(loop.loop_var) in choosers for loop in step.loops if loop.kind != tirx.ForKind.THREAD_BINDING):
            raise UnsupportedError(
                f"cannot read the fragment `{window.buffer.name}` in a serial loop: each thread holds only a part of "
                "it. Use `T.Parallel` or a reduction, or copy it to shared memory first",
                location_of(step.statement),
            )
