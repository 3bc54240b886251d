"""The values that an integer expression can have, in any lane and wherever it is evaluated.

Conditions around it are not taken into account. A result that may wrap has its type's whole range.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.geometry import Geometry
from tilelang_cutedsl.support.dtypes import DType


class Range(NamedTuple):
    """Both ends are included."""

    low: int
    high: int

    def is_within(self, other: Range) -> bool:
        return other.low <= self.low and self.high <= other.high

    def joined(self, other: Range) -> Range:
        return Range(min(self.low, other.low), max(self.high, other.high))


def range_of_type(dtype: DType) -> Range:
    if dtype.kind == "int":
        return Range(-(1 << dtype.bits - 1), (1 << dtype.bits - 1) - 1)
    return Range(0, 1 if dtype.kind == "bool" else (1 << dtype.bits) - 1)


class Ranges:
    def __init__(self, definitions: Mapping[ir.Var, ir.Stmt], geometry: Geometry) -> None:
        self._definitions, self._geometry = definitions, geometry
        self._known: dict[ir.Expr, Range] = {}
        self._undefined: dict[ir.Node, bool] = {}

    def of(self, value: ir.Expr) -> Range:
        if value not in self._known:
            whole = range_of_type(value.dtype)
            exact = self._exact(value) if value.dtype.is_integer else None
            self._known[value] = exact if exact and exact.is_within(whole) else whole
        return self._known[value]

    def may_divide_badly(self, node: ir.Binary) -> bool:
        """By zero, or the lowest integer by -1."""
        if node.op not in DIVISIONS or not node.dtype.is_integer:
            return False
        divisor = self.of(node.b)
        return divisor.low <= 0 and divisor.high >= -1

    def may_be_undefined(self, value: ir.Node) -> bool:
        """It rests on a bad division, or on a shift by the type's width or more. Its range holds only where not."""
        if value not in self._undefined:
            definition = self._definitions.get(value) if isinstance(value, ir.Var) else None
            parts = ir.children(definition if isinstance(definition, ir.Bind) else value)
            is_bad = isinstance(value, ir.Binary) and (self.may_divide_badly(value) or self._may_shift_badly(value))
            self._undefined[value] = is_bad or any(map(self.may_be_undefined, parts))
        return self._undefined[value]

    def _may_shift_badly(self, node: ir.Binary) -> bool:
        return node.op in _SHIFTS and not self.of(node.b).is_within(Range(0, node.dtype.bits - 1))

    def _exact(self, value: ir.Expr) -> Range | None:
        """As if the result had bits enough."""
        match value:
            case ir.Const():
                return Range(int(value.value), int(value.value))
            case ir.Var():
                return self._of_variable(value)
            case ir.LaunchIndex():
                return Range(0, (self._geometry.limit(value.tag) or 2**31 - 1) - 1)
            case ir.Cast(value=inner) | ir.Broadcast(value=inner) | ir.Let(body=inner) if not inner.dtype.is_float:
                return self.of(inner)
            case ir.Select():
                return self.of(value.then).joined(self.of(value.otherwise))
            case ir.Ramp():
                steps = _corners(operator.mul, self.of(value.stride), Range(0, value.dtype.lanes - 1))
                return _corners(operator.add, self.of(value.base), steps)
            case ir.Binary():
                return _of_operator(value.op, self.of(value.a), self.of(value.b), value.dtype.bits)
        return None

    def _of_variable(self, var: ir.Var) -> Range | None:
        match self._definitions.get(var):
            case ir.Bind(value=value) if not value.dtype.is_float:
                return self.of(value)
            case ir.For() as loop:
                start, stop, step = map(self.of, (loop.start, loop.stop, loop.step))
                if step.low > 0 and stop.high - 1 + step.high <= range_of_type(var.dtype).high:
                    return Range(start.low, max(start.low, stop.high - 1))
        return None


_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "min": min,
    "max": max,
}
_BY_POSITIVE: dict[str, Callable[[int, int], int]] = {
    "//": operator.floordiv,
    "div": lambda a, b: a // b if a >= 0 else -(-a // b),
}
DIVISIONS = ("div", "rem", "//", "%")
_SHIFTS: dict[str, Callable[[int, int], int]] = {"<<": operator.lshift, ">>": operator.rshift}


def _corners(function: Callable[[int, int], int], a: Range, b: Range) -> Range:
    results = [function(x, y) for x in a for y in b]
    return Range(min(results), max(results))


def _of_operator(op: str, a: Range, b: Range, bits: int) -> Range | None:
    if op in _MONOTONIC:
        return _corners(_MONOTONIC[op], a, b)
    if op in _BY_POSITIVE and b.low > 0:
        return _corners(_BY_POSITIVE[op], a, b)
    if op in _SHIFTS and b.is_within(Range(0, bits - 1)):
        return _corners(_SHIFTS[op], a, b)
    if op in ("%", "rem") and b.low > 0:
        lowest = 0 if op == "%" or a.low >= 0 else 1 - b.high
        return Range(lowest, min(a.high, b.high - 1) if a.low >= 0 else b.high - 1)
    if op == "&" and max(a.low, b.low) >= 0:
        return Range(0, min(side.high for side in (a, b) if side.low >= 0))
    if op in ("|", "^") and min(a.low, b.low) >= 0:
        return Range(0, (1 << max(a.high, b.high).bit_length()) - 1)
    return None
