"""Keep hand-written accesses of several elements inside their tensor.

TileLang guards `T.ptx_cp_async` and `T.atomic_addx2` or `x4` at their first element only, so one that starts just
before the end goes past it. It does not guard `T.atomic_or` at all. The hardware wants each access aligned to its size,
so nothing can straddle the end of a tensor whose length is a multiple of that size.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from tilelang_cutedsl.compat import markers
from tilelang_cutedsl.compat.tilelang.lowering import pass_configs
from tilelang_cutedsl.compat.tvm import get_stmt_span, tirx, tvm
from tilelang_cutedsl.lowering.locate import location_of
from tilelang_cutedsl.passes.base import Context, Level, required
from tilelang_cutedsl.passes.tile.common.syntax import (
    call_of,
    find,
    op_name,
    replace,
    with_body,
    with_operands,
)
from tilelang_cutedsl.passes.tile.common.windows import POINTER, READ, WRITE, buffers_of, element_at, is_packed, pointee

CP_ASYNC = ("tl.ptx_cp_async", "tirx.ptx_cp_async")
_VECTOR_ATOMICS = {f"tl.atomic_addx{lanes}{form}_elem_op": lanes for lanes in (2, 4) for form in ("", "_ret")}
_ATOMIC_OR = "tl.atomic_or_elem_op"
_OPS = frozenset((*CP_ASYNC, *_VECTOR_ATOMICS, _ATOMIC_OR))


@required("tensor-ends", Level.TILE)
def guard_tensor_ends(func: Any, context: Context) -> Any:
    is_needed = any(op_name(call) in _OPS for call in find(func.body, "Call"))
    if not is_needed or pass_configs().get("tl.disable_safe_memory_legalize"):
        return func
    buffers = buffers_of(func)

    def change(original: Any, node: Any) -> Any:
        if isinstance(node, tirx.Call):
            return _guarded_copy(node, buffers) if op_name(node) in CP_ASYNC else _guarded_value(node)
        result = _guarded_statement(node) if isinstance(node, tirx.Evaluate) else None
        if result is not None or not node.same_as(original):
            context.applied("this access stops at the tensor's end", location_of(node))
        return result

    return with_body(func, replace(func.body, ("Call", "Evaluate", "BufferStore", "Bind"), change))


def elements_of(copy: Any) -> Any:
    """How many a `cp.async` copies. TileLang's form counts elements, and TVM's bytes."""
    return copy.args[2] if op_name(copy) == CP_ASYNC[0] else copy.args[2] * 8 // _element_type(copy.args[0]).bits


def _guarded_value(call: Any) -> Any:
    lanes = _VECTOR_ATOMICS.get(op_name(call), 0)
    if "_ret_" not in op_name(call) or call.dtype.lanes != lanes or (fits := _fits(call, lanes)) is None:
        return None
    before = [
        _add_element(call, lane, "tl.atomic_add_ret_elem_op", call.args[0].args[0].dtype) for lane in range(lanes)
    ]
    return tirx.if_then_else(fits, call, tirx.Shuffle(before, list(range(lanes))))


def _guarded_statement(statement: Any) -> Any:
    call, span = statement.value, get_stmt_span(statement)
    if op_name(call) == _ATOMIC_OR and (first := call.args[0].args[0]).buffer.scope() == "global":
        sides = zip(first.indices, first.buffer.shape, strict=True)
        return tirx.IfThenElse(
            tirx.all(*(tirx.And(index >= 0, index < size) for index, size in sides)), statement, None, span
        )
    lanes = _VECTOR_ATOMICS.get(op_name(call), 0)
    if not lanes or (fits := _fits(call, lanes)) is None:
        return None
    each = [tirx.Evaluate(_add_element(call, lane, "tl.atomic_add_elem_op", "handle"), span) for lane in range(lanes)]
    return tirx.IfThenElse(fits, statement, tirx.SeqStmt(each), span)


def _guarded_copy(call: Any, buffers: Mapping[int, Any]) -> Any:
    """The instruction takes a count of bytes to read, and fills the rest with zeros."""
    target, source, size, *condition = call.args
    if (first := pointee(source, buffers)) is None or not isinstance(target, tirx.Call):
        return None
    bits = _element_type(source).bits
    count = elements_of(call) * _element_type(target).bits // bits
    if (left := _elements_left(first, count)) is None:
        return None
    readable = markers.readable((tirx.min(left, count.astype("int64")).astype("int32") * bits + 7) // 8)
    arguments = [target, source, size, tirx.And(condition[0].astype("bool"), readable) if condition else readable]
    return with_operands(call, arguments)


def _fits(atomic: Any, lanes: int) -> Any:
    """The condition under which all its elements exist, or None if the first one's guard is enough."""
    firsts = (pointer.args[0] for pointer in list(atomic.args)[:2] if op_name(pointer) == POINTER)
    counts = (_elements_left(first, tirx.const(lanes, "int32")) for first in firsts)
    conditions = [left >= lanes for left in counts if left is not None]
    return tirx.all(*conditions) if conditions else None


def _add_element(atomic: Any, lane: int, op: str, dtype: Any) -> Any:
    place, value = (element_at(pointer.args[0], lane) for pointer in list(atomic.args)[:2])
    return call_of(dtype, op, call_of("handle", POINTER, place, 1, READ | WRITE), value.astype(place.dtype))


def _element_type(pointer: Any) -> Any:
    """The first argument of TVM's pointer is there for its type alone."""
    return pointer.args[0].dtype


def _elements_left(first: Any, count: Any) -> Any:
    """From an element to the end of its tensor, or of its row if rows have gaps. None if never under `count`."""
    if first.buffer.scope() != "global":
        return None
    axes = list(zip(first.indices, first.buffer.shape, strict=True))
    offset, length = tirx.const(0, "int64"), tirx.const(1, "int64")
    for index, size in axes if is_packed(first.buffer) else axes[-1:]:
        offset, length = offset * size.astype("int64") + index.astype("int64"), length * size.astype("int64")
    known = tvm.arith.Analyzer().modular_set(length)
    is_multiple = isinstance(count, tirx.IntImm) and math.gcd(known.coeff, known.base) % max(count.value, 1) == 0
    return None if is_multiple else length - offset
