"""Send a product's result out through shared memory, from where TMA or 16-byte stores take whole rows.

In an accumulator's layout each thread holds two adjacent elements, so a direct store of 16-bit values fills half a
sector. TileLang gives the new tile the place of the pipeline's stages, which are free by then.

Precondition: the kernel is plain. The store follows the last product, outside any loop, and is the only one to its
tensor. Nothing reads the tensor afterwards, since a store by TMA is not ordered with the threads' own accesses.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tilelang_cutedsl.compat.tilelang import launches
from tilelang_cutedsl.compat.tilelang.language import T, make_swizzled_layout
from tilelang_cutedsl.compat.tilelang.lowering import pass_configs
from tilelang_cutedsl.compat.tvm import get_stmt_span, key_of, tirx, tvm
from tilelang_cutedsl.lowering.locate import first_location
from tilelang_cutedsl.passes.base import Context, Knob, Level, optional
from tilelang_cutedsl.passes.optimize.tiles.axes import terms_of
from tilelang_cutedsl.passes.optimize.tiles.plain_kernel import (
    COPY,
    GEMM,
    LAYOUTS,
    PlainKernel,
    is_fragment,
    is_parallel,
    is_tensor,
    is_variable,
    on_plain_kernels,
)
from tilelang_cutedsl.passes.tile.common import syntax
from tilelang_cutedsl.passes.tile.common.placement import BULK_ALIGNMENT, is_contiguous
from tilelang_cutedsl.passes.tile.common.windows import WRITE, Step, Window, is_packed, is_same, region_of

ALWAYS = Knob("always", 0, range(2))
"""1 also stages the stores that are not expected to gain."""
_SWIZZLED_BYTES = 64
"""Rows of a multiple of this have a layout that needs no padding."""
_MOST_ROWS = 256
"""Of TMA's box."""
_FEWEST_ELEMENTS = 64 * 64
"""A smaller tile's store is too short to pay for the barrier, and for the compile of a second kernel."""
_FREE_BYTES = 32 << 10
"""What a kernel with smaller stages may take all the same."""


class _Store(NamedTuple):
    """Of a tile, by a `T.copy` or by two parallel loops."""

    step: Step
    statement: Any
    tensor: Any
    starts: list[Any]
    row_side: int
    shape: tuple[int, int]
    guards: list[Any]

    @property
    def extents(self) -> list[int]:
        extents = [1] * (len(self.starts) - 1) + [self.shape[1]]
        extents[self.row_side] = self.shape[0]
        return extents


@optional("staged-stores", Level.TILE, knobs=(ALWAYS,), is_tuned=True)
@on_plain_kernels
def stage_stores(kernel: PlainKernel, context: Context) -> Any:
    block, replacements, tiles = kernel.launch.block, {}, []
    fragments: list[Any] = []
    layouts = dict(block.annotations.get(LAYOUTS, {}))
    room = max(_staged_bytes(kernel), _FREE_BYTES)
    for store, later in reversed(list(_stores(kernel))):
        location, size = first_location(store.statement), math.prod(store.shape) * store.tensor.dtype.bits // 8
        uses_tma = _suits_tma(store, kernel)
        obstacle = "shared memory has no room" if size > room else _obstacle(store, later, kernel, uses_tma)
        if obstacle := obstacle or (None if context.value(ALWAYS) else _no_gain(store, kernel, context.target.sms)):
            context.declined(f"`{store.tensor.name}` is stored directly: {obstacle}", location)
            continue
        room -= size
        tiles.append(tirx.decl_buffer(store.shape, store.tensor.dtype, f"{store.tensor.name}_tile", scope="shared.dyn"))
        replacements[key_of(store.statement)] = _staged(store, tiles[-1], uses_tma, fragments)
        # TileLang swizzles a tensor map's tile by itself. A layout that it is given, it checks element by element.
        if not uses_tma or is_contiguous(
            Window(store.tensor, tuple(store.starts), tuple(map(tirx.const, store.extents)), WRITE)
        ):
            layouts[tiles[-1].data] = make_swizzled_layout(tiles[-1])
        context.applied(f"`{store.tensor.name}` leaves through shared memory{' and TMA' * uses_tma}", location)
    if not tiles:
        return kernel.func
    body = syntax.replace(block.body, ("For", "Evaluate"), lambda old, _: replacements.get(key_of(old)))
    buffers, annotations = [*block.alloc_buffers, *tiles, *fragments], {**block.annotations, LAYOUTS: layouts}
    block = syntax.with_block(block, body=body, alloc_buffers=buffers, annotations=annotations)
    return launches.with_launch(kernel.func, replace(kernel.launch, block=block))


def _staged_bytes(kernel: PlainKernel) -> int:
    """Of the products' operands, at all stages."""
    sizes: dict[int, int] = {}
    for step, _ in kernel.calls(GEMM):
        stages = math.prod(int(loop.annotations.get("num_stages", 1)) for loop in step.loops)
        tiles = (window.buffer for window in step.windows if syntax.is_shared(window.buffer))
        sizes |= {key_of(tile): stages * math.prod(map(int, tile.shape)) * tile.dtype.bits // 8 for tile in tiles}
    return sum(sizes.values())


def _stores(kernel: PlainKernel) -> Iterator[tuple[_Store, list[Step]]]:
    """Those after the last product, of a fragment that is laid out as an accumulator; each with the steps after it.

    Another fragment may take its layout from the store, and with it the order of a reduction.
    """
    steps, laid_out = kernel.steps, _like_accumulators(kernel)
    for place in reversed(range(len(steps))):
        step = steps[place]
        if syntax.op_name(getattr(step.statement, "value", None)) == GEMM:
            return
        store = _by_copy(step) or _by_loops(step)
        if store and any(each in laid_out and shape == store.shape for each, shape in _whole_fragments(step)):
            yield store, steps[place + 1 :]


def _whole_fragments(step: Step) -> set[tuple[int, tuple[int, ...]]]:
    """The storage and the shape of each."""
    windows = (window for window in step.windows if is_fragment(window.buffer) and window.is_whole)
    return {(window.storage, tuple(map(int, window.buffer.shape))) for window in windows}


def _like_accumulators(kernel: PlainKernel) -> set[int]:
    """A layout passes between fragments of one shape that a statement uses together."""
    found = {window.storage for _, call in kernel.calls(GEMM) if (window := region_of(call.args[2]))}
    for step in kernel.steps:
        fragments = _whole_fragments(step)
        shapes = {shape for each, shape in fragments if each in found}
        found |= {each for each, shape in fragments if shape in shapes}
    return found


def _by_copy(step: Step) -> _Store | None:
    call: Any = getattr(step.statement, "value", None)
    if step.loops or syntax.op_name(call) != COPY or call.annotations:
        return None
    source, target = map(region_of, call.args[:2])
    if not source or not target or not is_tensor(target.buffer) or len(source.starts) != 2:
        return None
    extents = list(target.extents or ())
    sides = [side for side, extent in enumerate(extents) if not is_same(extent, tirx.const(1))]
    shape = int(source.buffer.shape[0]), int(source.buffer.shape[1])
    if len(sides) != 2 or sides[1] != len(target.starts) - 1:
        return None
    is_alike = all(is_same(extents[side], tirx.const(size)) for side, size in zip(sides, shape, strict=True))
    return _Store(step, step.statement, target.buffer, list(target.starts), sides[0], shape, []) if is_alike else None


def _by_loops(step: Step) -> _Store | None:
    store = step.statement
    if not isinstance(store, tirx.BufferStore) or not is_tensor(store.buffer) or len(step.loops) != 2:
        return None
    rows, columns = step.loops
    guards: list[Any] = []
    inner = columns.body
    while isinstance(inner, tirx.IfThenElse) and inner.else_case is None:
        guards, inner = [*guards, *_conjuncts(inner.condition)], inner.then_case
    is_usual = all(
        is_parallel(loop) and is_same(loop.min, tirx.const(0)) and isinstance(loop.extent, tirx.IntImm)
        for loop in step.loops
    )
    if not is_usual or not rows.body.same_as(columns) or not inner.same_as(store) or rows.annotations:
        return None
    row_sides, column_sides = ([*_sides_with(store.indices, loop.loop_var)] for loop in step.loops)
    if len(row_sides) != 1 or column_sides != [len(store.indices) - 1] or row_sides == column_sides or -1 in row_sides:
        return None
    origin = {loop.loop_var: tirx.const(0, loop.loop_var.dtype) for loop in step.loops}
    starts = [tvm.arith.Analyzer().simplify(tirx.stmt_functor.substitute(index, origin)) for index in store.indices]
    return _Store(step, rows, store.buffer, starts, row_sides[0], (int(rows.extent), int(columns.extent)), guards)


def _conjuncts(condition: Any) -> list[Any]:
    return [*_conjuncts(condition.a), *_conjuncts(condition.b)] if isinstance(condition, tirx.And) else [condition]


def _sides_with(indices: Any, variable: Any) -> Iterator[int]:
    """The dimensions whose index has the variable; -1 for one that does more than add it."""
    for side, index in enumerate(indices):
        if uses := sum(map(variable.same_as, syntax.find(index, "Var"))):
            is_added = any(term.same_as(variable) and factor == 1 for term, factor in terms_of(index))
            yield side if uses == 1 and is_added else -1


def _obstacle(store: _Store, later: list[Step], kernel: PlainKernel, uses_tma: bool) -> str | None:
    tensor, bits = store.tensor, store.tensor.dtype.bits
    own = [window for window in kernel.windows if window.storage == key_of(tensor.data)]
    is_read_later = any(window.storage == key_of(tensor.data) for step in later for window in step.windows)
    if is_read_later or sum(window.use == WRITE for window in own) != 1:
        return "the kernel stores to it again, or reads it afterwards"
    if bits not in (8, 16, 32) or tensor.dtype.lanes > 1 or store.shape[1] * bits % (8 * _SWIZZLED_BYTES):
        return f"the tile's rows are not a multiple of {_SWIZZLED_BYTES} bytes"
    if str(tensor.dtype) == "bool":
        return "TileLang has no such tile of booleans"
    conditions = [condition for condition, _ in store.step.conditions]
    # TileLang splits the branch at a barrier, and reads its condition again once the new tile is written.
    if any(syntax.is_shared(each) for condition in conditions for each in kernel.loads_behind(condition)):
        return "its condition reads a shared tile, whose place the new one may take"
    loaded = [buffer for place in (*store.starts, *conditions) for buffer in kernel.loads_behind(place)]
    if kernel.has_thread_variables and any(map(is_variable, loaded)):
        return "where it goes may differ between threads"
    if any(is_fragment(each) or key_of(each.data) in kernel.written_tensors for each in loaded):
        return "where it goes depends on a fragment, or on a tensor that the kernel writes"
    if not _has_aligned_rows(store, kernel, allows_dynamic=uses_tma):
        return f"its rows are not known to be aligned to {BULK_ALIGNMENT} bytes"
    if store.guards and not uses_tma and [*_sides_with(store.guards, store.step.loops[1].loop_var)]:
        return "its guard differs along a row"
    return None


def _no_gain(store: _Store, kernel: PlainKernel, sms: int) -> str | None:
    if math.prod(store.shape) < _FEWEST_ELEMENTS:
        return f"the tile has under {_FEWEST_ELEMENTS} elements"
    grid = [axis.extent for axis in kernel.launch.grid]
    is_one_wave = all(isinstance(extent, tirx.IntImm) for extent in grid) and math.prod(map(int, grid)) <= sms
    if is_one_wave and store.tensor.dtype.bits == 32:
        return "its 32-bit values fill whole sectors, and no other block waits for the SM"
    return None


def _has_aligned_rows(store: _Store, kernel: PlainKernel, allows_dynamic: bool) -> bool:
    """With TMA, a launch whose dynamic strides are not aligned takes the kernel as written."""
    tensor, analyzer = store.tensor, kernel.analyzer()
    unit = max(BULK_ALIGNMENT * 8 // tensor.dtype.bits, 1)

    def is_multiple(value: Any) -> bool:
        known = analyzer.modular_set(value)
        return bool(known.base % unit == 0 and known.coeff % unit == 0)

    if not is_multiple(store.starts[-1]) or not is_same(tensor.elem_offset, tirx.const(0)):
        return False
    if is_packed(tensor):
        return is_multiple(tensor.shape[-1]) or (allows_dynamic and not isinstance(tensor.shape[-1], tirx.IntImm))
    *outer, last = tensor.strides
    are_static = all(isinstance(stride, tirx.IntImm) and stride.value > 0 for stride in outer)
    return is_same(last, tirx.const(1)) and are_static and all(map(is_multiple, (*outer, tensor.shape[-1])))


def _suits_tma(store: _Store, kernel: PlainKernel) -> bool:
    """It stops at the tensor's ends by itself, so guards that say no more than that can go."""
    configs, analyzer = pass_configs(), kernel.analyzer()
    if configs.get("tl.disable_tma_lower") or store.shape[0] > _MOST_ROWS or len(store.starts) > 5:
        return False
    if store.guards:
        ends = [index < size for index, size in zip(store.step.statement.indices, store.tensor.shape, strict=True)]
        if not all(any(is_same(guard, end) for end in ends) for guard in store.guards):
            return False
    if configs.get("tl.disable_safe_memory_legalize"):  # nothing else stops at the ends then
        sides = zip(store.starts, store.extents, store.tensor.shape, strict=True)
        if not all(analyzer.can_prove(start + extent <= size) for start, extent, size in sides):
            return False
    # Its coordinates are int32, and it faults on a negative one.
    parts = (part for start in store.starts for part in syntax.find(start, "Var", "BufferLoad"))
    are_narrow = all(analyzer.const_int_bound(part).max_value < 2**31 for part in parts)
    return are_narrow and all(analyzer.const_int_bound(start).min_value >= 0 for start in store.starts)


def _staged(store: _Store, tile: Any, uses_tma: bool, fragments: list[Any]) -> Any:
    span = get_stmt_span(store.statement)
    fill = _filling(store, tile, fragments)
    if uses_tma or isinstance(store.statement, tirx.Evaluate):
        ranges = (tvm.ir.Range.from_min_extent(*each) for each in zip(store.starts, store.extents, strict=True))
        copy = T.copy(tile, tirx.BufferRegion(store.tensor, list(ranges)), disable_tma=not uses_tma)
        return tirx.SeqStmt([*fill, tirx.Evaluate(copy, span)])
    drain = _with_store(store, lambda old, place: tirx.BufferStore(old.buffer, tile[tuple(place)], old.indices))
    return tirx.SeqStmt([*fill, _with_fresh_variables(drain)])


def _filling(store: _Store, tile: Any, fragments: list[Any]) -> list[Any]:
    """It goes through a fragment, whose copy uses `stmatrix`. A new one is added to `fragments`."""
    span, value = get_stmt_span(store.statement), store.step.statement.value
    if isinstance(store.statement, tirx.Evaluate):
        return [tirx.Evaluate(T.copy(value.args[0].args[0].buffer, tile), span)]
    source = value.value if isinstance(value, tirx.Cast) and not value.annotations else value
    place = [key_of(loop.loop_var) for loop in store.step.loops]
    if isinstance(source, tirx.BufferLoad) and is_fragment(source.buffer) and [*map(key_of, source.indices)] == place:
        return [tirx.Evaluate(T.copy(source.buffer, tile), span)]
    result = tirx.decl_buffer(store.shape, tile.dtype, f"{store.tensor.name}_fragment", scope="local.fragment")
    fragments.append(result)
    loops = _with_store(store, lambda old, indices: tirx.BufferStore(result, old.value, indices))
    return [loops, tirx.Evaluate(T.copy(result, tile), span)]


def _with_store(store: _Store, change: Any) -> Any:
    place = [loop.loop_var for loop in store.step.loops]
    return syntax.replace(store.statement, ["BufferStore"], lambda old, _: change(old, place))


def _with_fresh_variables(rows: Any) -> Any:
    columns = rows.body
    row, column = (tirx.Var(loop.loop_var.name, loop.loop_var.dtype) for loop in (rows, columns))
    body = tirx.stmt_functor.substitute(columns.body, {rows.loop_var: row, columns.loop_var: column})
    return syntax.with_loop(rows, loop_var=row, body=syntax.with_loop(columns, loop_var=column, body=body))
