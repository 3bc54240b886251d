"""Whether a kernel treats each position along an axis of its grid by itself, so that a block may take more or fewer.

Such a kernel names a position only as `block * size + i`. Each `i` runs over a tile's whole side, which no product or
reduction sums over, and the sides and loops that belong together are found by following copies, products and indices.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tilelang_cutedsl.compat.tvm import key_of, tirx
from tilelang_cutedsl.passes.optimize.tiles.plain_kernel import (
    COPY,
    FILL,
    GEMM,
    REDUCE,
    NotPlain,
    PlainKernel,
    Product,
    is_parallel,
    is_tensor,
)
from tilelang_cutedsl.passes.tile.common import syntax
from tilelang_cutedsl.passes.tile.common.windows import WRITE, Step, Window, is_same, region_of

_MOVING, _FIXED = "along the axis", "not along the axis"


@dataclass(frozen=True)
class FreeAxis:
    position: int
    """In the grid."""
    size: int
    """Of a tile along it."""
    sides: dict[int, int]
    """For each tile that lies along it, by its buffer's key: which of its dimensions does."""
    loops: frozenset[int]
    """The keys of the variables that run along it."""
    ends: tuple[Any, ...] | None
    """The written tensors' sizes along it, if each is written from its start. Positions past them do not matter."""


def free_axis(kernel: PlainKernel, position: int) -> FreeAxis:
    """Or NotPlain."""
    return _Tracer(kernel, position).result()


def scaled_index(node: Any, index: Any) -> int | None:
    """The constant c, if the node is `index * c`."""
    if isinstance(node, tirx.Mul):
        for factor, scale in ((node.a, node.b), (node.b, node.a)):
            if _uncast(factor).same_as(index) and isinstance(scale, tirx.IntImm):
                return int(scale.value)
    return None


def terms_of(value: Any, scale: int = 1) -> Iterator[tuple[Any, int]]:
    """A sum's terms, each with its constant factor."""
    match type(value).__name__:
        case "Add" | "Sub":
            yield from terms_of(value.a, scale)
            yield from terms_of(value.b, scale if isinstance(value, tirx.Add) else -scale)
        case "Mul" if isinstance(value.b, tirx.IntImm):
            yield from terms_of(value.a, scale * value.b.value)
        case "Mul" if isinstance(value.a, tirx.IntImm):
            yield from terms_of(value.b, scale * value.a.value)
        case _:
            yield _uncast(value), scale


def _uncast(value: Any) -> Any:
    is_widened = isinstance(value, tirx.Cast) and isinstance(value.value, tirx.Var) and str(value.dtype) == "int64"
    return value.value if is_widened else value


class _Tracer:
    def __init__(self, kernel: PlainKernel, position: int) -> None:
        self._kernel, self._position = kernel, position
        self._index = kernel.launch.grid[position].index
        self._parents: dict[Hashable, Hashable] = {}
        self._sizes: set[int] = set()
        self._loops: dict[int, Any] = {}
        """The parallel ones around the step at hand."""
        self._places: dict[int, list[tuple[Any, int | None, list[Any]]]] = {}
        """For each access to a written tensor: the tensor, its dimension along the axis, and the rest of that index."""

    def result(self) -> FreeAxis:
        kernel, block = self._kernel, self._kernel.launch.block
        parallel = [loop for loop in syntax.find(block.body, "For") if is_parallel(loop)]
        if not all(is_same(loop.min, tirx.const(0)) and isinstance(loop.extent, tirx.IntImm) for loop in parallel):
            raise NotPlain("a parallel loop has a start, or no fixed length")
        places = {key_of(self._index), *(key_of(loop.loop_var) for loop in parallel)}
        for attribute in syntax.find(block.body, "AttrStmt"):
            if attribute.attr_key == "tl.assume" and places & set(map(key_of, kernel.names.sources(attribute.node))):
                raise NotPlain("an assumption names a position")
        for step in kernel.steps:
            self._loops = {key_of(loop.loop_var): loop for loop in step.loops if is_parallel(loop)}
            for loop in step.loops:
                self._value(loop.min)
                self._value(loop.step)
            self._trace(step.statement)
        if self._moves(_FIXED) or len(self._sizes) != 1:
            raise NotPlain("its positions depend on each other, or on their tile")
        sides: dict[int, int] = {}
        for buffer in block.alloc_buffers:
            along = [side for side in range(len(buffer.shape)) if self._moves((key_of(buffer), side))]
            if len(along) > 1:
                raise NotPlain(f"two sides of `{buffer.name}` lie along it")
            sides |= {key_of(buffer): side for side in along}
        loops = frozenset(key for key in self._parents if isinstance(key, int) and self._moves(key))
        for step in kernel.steps:
            self._require_one_position(step, sides, loops)
        return FreeAxis(self._position, self._sizes.pop(), sides, loops, self._ends())

    def _trace(self, statement: Any) -> None:
        match type(statement).__name__:
            case "For":
                self._value(statement.extent)
            case "IfThenElse":
                self._value(statement.condition)
            case "Bind":
                self._value(statement.value)
            case "BufferStore":
                self._element(statement)
                self._value(statement.value)
            case _:
                self._tile_op(statement.value)

    def _tile_op(self, call: Any) -> None:
        op = syntax.op_name(call)
        if op not in (COPY, FILL, GEMM, REDUCE) or self._loops:
            raise NotPlain("the kernel has a tile operation in a parallel loop")
        sides = [self._window(window) for argument in call.args if (window := region_of(argument))]
        for argument in call.args:
            if region_of(argument) is None:
                self._value(argument)
        if op == COPY:
            source, target = ([side for side in each if not is_same(side[1], tirx.const(1))] for each in sides)
            if len(source) != len(target) or not all(is_same(a[1], b[1]) for a, b in zip(source, target, strict=True)):
                raise NotPlain("a copy changes a tile's shape")
            for (one, _), (other, _) in zip(source, target, strict=True):
                self._link(one, other)
        elif op == REDUCE:  # of whole rows, as the caller has checked
            (rows, _), (columns, _) = sides[0]
            self._link(rows, sides[1][0][0])
            self._link(columns, _FIXED)
        elif op == GEMM:
            product = Product.of(call)
            a, b, c = map(key_of, (product.a, product.b, product.accumulator))
            self._link((a, int(product.transposes_a)), (c, 0))
            self._link((b, int(not product.transposes_b)), (c, 1))
            self._link((a, int(not product.transposes_a)), _FIXED)
            self._link((b, int(product.transposes_b)), _FIXED)

    def _window(self, window: Window) -> list[tuple[Hashable, Any]]:
        """What each of its sides belongs with, and its length."""
        buffer, extents = window.buffer, window.extents or ()
        if len(extents) != len(window.starts):
            raise NotPlain(f"a window of `{buffer.name}` lacks some of its dimensions")
        for extent in extents:
            self._value(extent)
        if is_tensor(buffer):
            along = self._tensor(buffer, window.starts, extents)
            return [(_MOVING if side == along else _FIXED, extent) for side, extent in enumerate(extents)]
        for side, (start, extent) in enumerate(zip(window.starts, extents, strict=True)):
            self._value(start)
            if not (is_same(start, tirx.const(0)) and is_same(extent, buffer.shape[side])):
                self._link((key_of(buffer), side), _FIXED)
        return [((key_of(buffer), side), extent) for side, extent in enumerate(extents)]

    def _element(self, access: Any) -> None:
        buffer = access.buffer
        if is_tensor(buffer):
            self._tensor(buffer, access.indices, [None] * len(access.indices))
            return
        for side, index in enumerate(access.indices):
            loop = self._loops.get(key_of(index))
            if loop is not None and is_same(loop.extent, buffer.shape[side]):
                self._link((key_of(buffer), side), key_of(index))
            else:
                self._link((key_of(buffer), side), _FIXED)
                self._value(index)

    def _tensor(self, buffer: Any, starts: Sequence[Any], extents: Sequence[Any]) -> int | None:
        """The dimension that lies along the axis, if any."""
        along, rest = None, []
        for side, (start, extent) in enumerate(zip(starts, extents, strict=True)):
            if (found := self._sum(start, extent)) is not None:
                if along is not None:
                    raise NotPlain(f"two dimensions of `{buffer.name}` lie along it")
                along, rest = side, found
        if key_of(buffer.data) in self._kernel.written_tensors:
            self._places.setdefault(key_of(buffer.data), []).append((buffer, along, rest))
        return along

    def _value(self, value: Any) -> None:
        if isinstance(value, tirx.BufferLoad):
            self._element(value)
        elif isinstance(value, (tirx.Var, tirx.Add, tirx.Sub, tirx.Mul)) and "int" in str(value.dtype):
            self._sum(value, None)
        else:
            for operand in syntax.operands(value):
                self._value(operand)

    def _sum(self, value: Any, extent: Any) -> list[Any] | None:
        """If it is a position along the axis, what is added to that. `extent` is for the start of a window."""
        terms = list(terms_of(value))
        scale = sum(factor for term, factor in terms if term.same_as(self._index))
        rest = [(term, factor) for term, factor in terms if not term.same_as(self._index)]
        names_block = len(rest) < len(terms)
        if names_block:
            indices = {key_of(axis.index) for axis in self._kernel.launch.grid}
            if any(key_of(term) in indices and factor == scale for term, factor in rest):
                raise NotPlain("another of the block's indices moves with it")
            rest = self._without_partner(rest, scale, extent)
        for term, _ in rest:
            if key_of(term) in self._loops:
                self._link(key_of(term), _FIXED)
            elif isinstance(term, tirx.BufferLoad):
                self._element(term)
            else:
                for operand in syntax.operands(term):
                    self._value(operand)
        return [(term, factor) for term, factor in rest if not is_same(term, tirx.const(0))] if names_block else None

    def _without_partner(self, terms: list[Any], scale: int, extent: Any) -> list[Any]:
        """The partner of `block * size` is the loop or the window that runs from there to the next block's."""
        if isinstance(extent, tirx.IntImm) and extent.value == scale > 1:
            self._sizes.add(scale)
            return terms
        for term, factor in terms:
            loop = self._loops.get(key_of(term))
            is_alone = sum(other.same_as(term) for other, _ in terms) == 1
            if extent is None and loop is not None and is_alone and factor * int(loop.extent) == scale:
                self._link(key_of(term), _MOVING)
                self._sizes.add(int(loop.extent))
                stride = [] if factor == 1 else [(tirx.const(factor), 0)]  # so it has no plain start
                return [each for each in terms if not each[0].same_as(term)] + stride
        raise NotPlain("the block's index is used for more than the start of its tile")

    def _require_one_position(self, step: Step, sides: dict[int, int], loops: frozenset[int]) -> None:
        count = sum(key_of(loop.loop_var) in loops for loop in step.loops)
        for window in step.windows:
            is_along = is_tensor(window.buffer) or key_of(window.buffer) in sides
            if count > 1 or (count and window.use & WRITE and not is_along):
                raise NotPlain(f"several positions write one element of `{window.buffer.name}`")

    def _ends(self) -> tuple[Any, ...] | None:
        ends = []
        for (buffer, side, rest), *others in self._places.values():
            is_alike = all(side == other and _are_same(rest, more) for _, other, more in others)
            if side is None or not is_alike:
                raise NotPlain(f"a position may meet another's elements of `{buffer.name}`")
            ends.append(None if rest else buffer.shape[side])
        return None if any(end is None for end in ends) or self._needs_real_positions() else tuple(ends)

    def _needs_real_positions(self) -> bool:
        """Past the ends, loads give zeros. Nothing guards a tile's index, or a divisor."""
        kernel = self._kernel
        starts = [start for window in kernel.windows if not is_tensor(window.buffer) for start in window.starts]
        divisions = syntax.find(kernel.launch.block.body, "Div", "Mod", "FloorDiv", "FloorMod")
        values = (*starts, *(node.b for node in divisions if "int" in str(node.dtype)))
        sources = (source for value in values for source in kernel.names.sources(value))
        return any(isinstance(source, tirx.BufferLoad) or source.same_as(self._index) for source in sources)

    def _root(self, member: Hashable) -> Hashable:
        while (parent := self._parents.setdefault(member, member)) != member:
            member = parent
        return member

    def _link(self, one: Hashable, other: Hashable) -> None:
        self._parents[self._root(one)] = self._root(other)

    def _moves(self, member: Hashable) -> bool:
        return self._root(member) == self._root(_MOVING)


def _are_same(some: list[Any], others: list[Any]) -> bool:
    pairs = zip(some, others, strict=False)
    return len(some) == len(others) and all(is_same(a, b) and x == y for (a, x), (b, y) in pairs)
