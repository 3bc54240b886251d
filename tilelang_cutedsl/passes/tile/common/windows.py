"""The parts of buffers that a tile program's statements read and write."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from tilelang_cutedsl.compat.tvm import REGION, key_of, tirx, tvm
from tilelang_cutedsl.passes.tile.common.syntax import (
    find,
    op_name,
)

READ, WRITE = 1, 2
"""The bits of TileLang's access masks."""
POINTER = "tl.access_ptr"


class Window(NamedTuple):
    buffer: Any
    starts: tuple[Any, ...]
    extents: tuple[Any, ...] | None
    """None for a pointer, which may reach any element."""
    use: int

    @property
    def storage(self) -> int:
        """The same for a buffer and its views."""
        return key_of(self.buffer.data)

    @property
    def is_whole(self) -> bool:
        return self.extents is not None and all(map(is_same, self.extents, self.buffer.shape))


def is_same(a: Any, b: Any) -> bool:
    """Whether two integers are plainly equal."""
    if isinstance(a, tirx.IntImm) and isinstance(b, tirx.IntImm):
        return bool(a.value == b.value)
    return bool(tirx.analysis.expr_deep_equal(a, b))


def region_of(value: Any) -> Window | None:
    """For an operand of a tile op."""
    if op_name(value) != REGION:
        return None
    first, use, *extents = value.args
    return Window(first.buffer, tuple(first.indices), tuple(extents), int(use))


def windows_of(statement: Any, loops: Mapping[int, Any]) -> list[Window]:
    """What a statement with no others in it, or an expression, touches. Reads come first.

    An index that is the variable of one of `loops` stands for all of that loop's range.
    """
    found, taken = [], set()
    for node in find(statement, "Call", "BufferLoad", "BufferStore"):
        if (region := region_of(node)) is not None:
            found.append(region)
            taken.add(key_of(node.args[0]))
        elif op_name(node) in (POINTER, "tirx.address_of") and isinstance(first := node.args[0], tirx.BufferLoad):
            use = int(node.args[2]) if op_name(node) == POINTER else READ | WRITE
            found.append(Window(first.buffer, tuple(first.indices), None, use))
            taken.add(key_of(first))
        elif not isinstance(node, tirx.Call) and key_of(node) not in taken:
            ranges = [_range_of(index, loops) for index in node.indices]
            starts, extents = (tuple(each[side] for each in ranges) for side in (0, 1))
            found.append(Window(node.buffer, starts, extents, WRITE if isinstance(node, tirx.BufferStore) else READ))
    return sorted(found, key=lambda window: not window.use & READ)


def _range_of(index: Any, loops: Mapping[int, Any]) -> tuple[Any, Any]:
    loop = loops.get(key_of(index))
    return (index, tirx.const(1, "int32")) if loop is None else (loop.min, loop.extent)


class Step(NamedTuple):
    """A statement with no others in it, or the header of a branch or a loop."""

    statement: Any
    evaluated: Any
    """The statement, or the header's expression."""
    windows: list[Window]
    loops: tuple[Any, ...]
    """Those around it, outermost first."""
    conditions: tuple[tuple[Any, bool], ...]
    """Of the branches around it, each with the outcome that leads here."""


def steps_of(root: Any) -> list[Step]:
    """In the order that they are written."""
    steps: list[Step] = []

    def visit(node: Any, loops: tuple[Any, ...], conditions: tuple[tuple[Any, bool], ...]) -> None:
        def note(part: Any) -> None:
            parallel = {key_of(loop.loop_var): loop for loop in loops if loop.kind == tirx.ForKind.PARALLEL}
            steps.append(Step(node, part, windows_of(part, parallel), loops, conditions))

        match type(node).__name__:
            case "SeqStmt":
                for inner in node.seq:
                    visit(inner, loops, conditions)
            case "IfThenElse":
                note(node.condition)
                visit(node.then_case, loops, (*conditions, (node.condition, True)))
                visit(node.else_case, loops, (*conditions, (node.condition, False)))
            case "While":
                note(node.condition)
                visit(node.body, loops, (*conditions, (node.condition, True)))
            case "For":
                if not isinstance(node.extent, tirx.IntImm):
                    note(node.extent)
                visit(node.body, (*loops, node), conditions)
            case "SBlockRealize":
                visit(node.block, loops, conditions)
            case "SBlock" | "AttrStmt":
                visit(node.body, loops, conditions)
            case "Evaluate" | "BufferStore" | "Bind":
                note(node)

    visit(root, (), ())
    return steps


def is_packed(buffer: Any) -> bool:
    """Whether its elements lie in order, with no gaps."""
    pitch = tirx.const(1, "int32")
    for size, stride in zip(reversed(list(buffer.shape)), reversed(list(buffer.strides)), strict=False):
        is_plain = is_same(stride, pitch) or is_same(size, tirx.const(1, "int32"))
        if not is_plain and not tvm.arith.Analyzer().can_prove_equal(stride.astype("int64"), pitch.astype("int64")):
            return False
        pitch = size * pitch
    return True


def buffers_of(func: Any) -> dict[int, Any]:
    """The parameters and allocations, by their storage."""
    allocated = (buffer for block in find(func.body, "SBlock") for buffer in block.alloc_buffers)
    return {key_of(buffer.data): buffer for buffer in (*func.buffer_map.values(), *allocated)}


def pointee(pointer: Any, buffers: Mapping[int, Any]) -> Any:
    """The element that `T.access_ptr` or a buffer's own `access_ptr` points at. None if that is not known."""
    if op_name(pointer) == POINTER:
        return pointer.args[0]
    buffer = buffers.get(key_of(pointer.args[1])) if op_name(pointer) == "tirx.tvm_access_ptr" else None
    if buffer is None or buffer.dtype != pointer.args[0].dtype or not is_packed(buffer):
        return None
    return element_at(tirx.BufferLoad(buffer, [0] * len(buffer.shape)), pointer.args[2])


def element_at(first: Any, step: Any) -> Any:
    """The element that lies `step` after the first, counting on into later rows."""
    indices, carry = list(first.indices), step
    for axis in reversed(range(len(indices))):
        total = indices[axis] + carry
        if axis == 0 or not is_packed(first.buffer):
            indices[axis] = total
            break
        indices[axis], carry = total % first.buffer.shape[axis], total // first.buffer.shape[axis]
    return tirx.BufferLoad(first.buffer, indices)
