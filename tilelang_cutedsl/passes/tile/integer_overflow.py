"""Make integer arithmetic wrap around where it is written, as in torch.

TVM's simplifier takes every integer as exact. It turns `(k * c + 12345) % 1009` into `(k * c + 237) % 1009`, drops the
sign correction of `t * c % 1009` and the guard of `Table[k * k]`, and computes a wide index's every part in 64 bits.
Sums and products come out the same whenever they are wrapped, so only the operators that look at high bits matter.
Their operands get a marker that the simplifier cannot see through. Positions, and indices such as `row * stride +
column`, get none: TileLang needs to see those to vectorise and to drop guards.
"""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl.compat import markers
from tilelang_cutedsl.compat.tvm import get_stmt_span, is_pure, key_of, tirx
from tilelang_cutedsl.lowering.locate import location_of
from tilelang_cutedsl.passes.base import Context, Level, required
from tilelang_cutedsl.passes.tile.common.integers import Integer, Integers, is_integer, limits
from tilelang_cutedsl.passes.tile.common.syntax import (
    in_kernels,
    op_name,
    operands,
    replace,
    with_marked_values,
    with_operands,
)

_REMAINDERS = ("FloorMod", "Mod")
_OPERATORS = (*_REMAINDERS, "FloorDiv", "Div", "Min", "Max", "EQ", "NE", "LT", "LE", "GT", "GE", "Cast", "Call")
_STATEMENTS = ("BufferStore", "Bind", "Evaluate")
_MOST_ZEROS = 10
_PASS_OVERFLOW_ON = ("tirx.if_then_else", "tirx.shift_left", "tirx.bitwise_not", markers.NAMED, markers.WRAPPED)


@required("integer-overflow", Level.TILE)
def keep_wrapping(func: Any, context: Context) -> Any:
    marker = _Marker(Integers(func))

    def change(original: Any, node: Any) -> Any:
        result = marker(original, node)
        if marker.has_marked and isinstance(node, tirx.Stmt):
            marker.has_marked = False
            context.applied("integers that may overflow wrap around as written", location_of(node))
        return result

    marked = in_kernels(func, lambda block: replace(block, (*_OPERATORS, "BufferLoad", *_STATEMENTS), change))
    return with_marked_values(marked, marker.kept_names, markers.wrapped) if marker.kept_names else marked


class _Marker:
    def __init__(self, integers: Integers) -> None:
        self._integers = integers
        self._marked: dict[tuple[int, bool], Any] = {}
        self.has_marked = False
        self.kept_names: set[int] = set()
        """Variables that wrap and that TVM leaves in place. No index that uses one may promise that it is exact."""

    def __call__(self, original: Any, node: Any) -> Any:
        if isinstance(node, tirx.Evaluate):
            return original if op_name(node.value) == "tirx.assume" else None  # a promise is of use only in plain sight
        if isinstance(node, tirx.Bind):
            value = self._integers.values[key_of(node.var)] = self._kept(node.value)
            return None if value.same_as(node.value) else tirx.Bind(node.var, value, get_stmt_span(node))
        if isinstance(node, tirx.BufferStore):
            old = [node.value, *node.indices]
            new = [self._kept(old[0]), *map(self._index, old[1:])]
        elif isinstance(node, tirx.BufferLoad):
            old = list(node.indices)
            new = list(map(self._index, old))
        elif _sees_high_bits(node):
            old = list(operands(node))
            new = [self._operand(node, operand) for operand in old]
        else:
            return None
        if all(a is b for a, b in zip(old, new, strict=True)):
            return None
        if isinstance(node, tirx.BufferStore):
            return tirx.BufferStore(node.buffer, new[0], new[1:], node.predicate, get_stmt_span(node))
        return with_operands(node, new)

    def _kept(self, node: Any) -> Any:
        """The simplifier gathers a sum's constants, and fails if the result passes their type."""
        return self._terms(node) if _may_overflow(node) and self._integers.of(node).has_huge_constant else node

    def _index(self, node: Any) -> Any:
        return self._whole(node) if _may_overflow(node) and self._integers.of(node).is_hash else node

    def _operand(self, user: Any, node: Any) -> Any:
        if not _may_overflow(node) or not (value := self._integers.of(node)).is_inexact:
            return node
        return (
            self._whole(node) if value.is_hash or (value.data and self._is_odd_remainder(user)) else self._terms(node)
        )

    def _is_odd_remainder(self, node: Any) -> bool:
        """Modulo a power of two, it makes no difference whether a sum has wrapped."""
        if type(node).__name__ not in _REMAINDERS:
            return False
        divisor = self._integers.of(node.b)
        return divisor.low != divisor.high or divisor.size.bit_count() != 1

    def _whole(self, node: Any) -> Any:
        if isinstance(node, tirx.Ramp):
            return with_operands(node, [self._whole(node.base), node.stride])
        if node.dtype.bits < 32 and not isinstance(node, tirx.Cast):
            return self._terms(node)  # as in C it is computed in 32 bits, and a marker would cut it to its type
        self.has_marked = True
        inner = self._terms(node, is_hidden=True)
        return inner if op_name(inner) == markers.WRAPPED else markers.wrapped(inner)

    def _terms(self, node: Any, is_hidden: bool = False) -> Any:
        """`node`, with a marker on each part that wraps. Small offsets are added in plain sight."""
        if not is_integer(node) or not (value := self._integers.of(node)).has_wrapped:
            return node
        self.has_marked = True
        key = key_of(node), is_hidden
        if key not in self._marked:
            self._marked[key] = self._mark_terms(node, value, is_hidden)
        return self._marked[key]

    def _mark_terms(self, node: Any, value: Integer, is_hidden: bool) -> Any:
        if isinstance(node, tirx.Var):
            bound = self._integers.values[key_of(node)]
            if is_pure(bound):
                return self._terms(bound, is_hidden)  # a copy, so that the variable's other uses stay as they are
            self.kept_names.add(key_of(node))
            return node
        if value.wraps and (value.has_huge_constant or isinstance(node, tirx.Cast)):
            # Nothing may be multiplied out or moved into a cast, where a constant could pass its type.
            parts = [self._whole(operand) if _may_overflow(operand) else operand for operand in operands(node)]
        else:
            parts = [self._terms(operand, is_hidden or value.wraps) for operand in operands(node)]
        inner = with_operands(node, parts)
        if not value.wraps:
            return inner
        if is_hidden or not value.zeros or value.low >= 0:
            return markers.wrapped(inner)
        # Its clear low bits stay in sight, so that accesses at small offsets from it can still be vectors.
        step = tirx.const(1 << min(value.zeros, _MOST_ZEROS), node.dtype)
        return markers.wrapped(inner) // step * step


def _may_overflow(node: Any) -> bool:
    return not isinstance(node, (tirx.IntImm, tirx.BufferLoad)) and is_integer(node)


def _sees_high_bits(node: Any) -> bool:
    if isinstance(node, tirx.Cast):
        source, target = limits(str(node.value.dtype)), limits(str(node.dtype))
        return source is not None and (target is None or target[1] - target[0] > source[1] - source[0])
    if isinstance(node, tirx.Call):
        # Calls that return a handle take extents and offsets, which TileLang must be able to simplify.
        return is_integer(node) and op_name(node) not in _PASS_OVERFLOW_ON
    return True
