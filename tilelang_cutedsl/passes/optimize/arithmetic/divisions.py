"""Divide by a variable in 32 bits where those are enough, and before a loop that does not change the operands.

A GPU has no instruction for it. TileLang widens an index with all its divisions, and LLVM leaves one under a loop's
conditions, since the divisor might be zero.

Precondition: both operands fit in 32 bits. One that moves reads no memory, and takes 1 for a bad divisor.
"""

from __future__ import annotations

from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.analysis.ranges import DIVISIONS, Range, range_of_type
from tilelang_cutedsl.passes.base import Context, optional
from tilelang_cutedsl.support.dtypes import BOOL, I32, I64

_DIVIDENDS = Range(1 - 2**31, 2**31 - 1)
"""Without the lowest integer, whose quotient by -1 needs a bit more."""
_ARITHMETIC = (ir.Var, ir.Const, ir.Cast, ir.Binary, ir.LaunchIndex)


@optional("divisions")
def simplify_divisions(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    facts = context.facts
    if not any(_divides_by_a_variable(node, facts) for node in facts.nodes):
        return kernel

    def visit(node: ir.Node, loops: tuple[_Loop, ...]) -> ir.Node | ir.Block:
        if isinstance(node, (ir.For, ir.While)):
            loop = _Loop(node)
            inside = ir.map_blocks(node, lambda block: ir.map_block(block, lambda stmt: visit(stmt, (*loops, loop))))
            return (*loop.bindings, inside) if loop.bindings else inside
        if not (isinstance(node, ir.Binary) and _divides_by_a_variable(node, facts)):
            return ir.map_children(node, lambda child: visit(child, loops))
        division = node
        if _fits_32_bits(node, facts):
            context.applied("a division of 64-bit integers takes 32 bits")
            division = ir.Binary(I32, node.op, _as_i32(node.a), _as_i32(node.b))
        result: ir.Expr
        if _can_move(node, facts) and (outermost := next((each for each in loops if each.keeps(node)), None)):
            context.applied("a division comes before its loop", outermost.location)
            result = outermost.name_for(replace(division, b=_safe_divisor(division, facts)))
        else:
            result = ir.map_children(division, lambda child: visit(child, loops))
        return result if division is node else ir.Cast(I64, result)

    return ir.map_children(kernel, lambda stmt: visit(stmt, ()))


class _Loop:
    def __init__(self, loop: ir.For | ir.While) -> None:
        self.location = loop.location
        self.bindings: list[ir.Bind] = []
        self._defined = {node.var for node in ir.walk(loop) if isinstance(node, (ir.Bind, ir.Alloc, ir.For))}

    def keeps(self, value: ir.Expr) -> bool:
        return self._defined.isdisjoint(ir.walk(value))

    def name_for(self, value: ir.Expr) -> ir.Var:
        if (known := next((each for each in self.bindings if ir.is_same(each.value, value)), None)) is None:
            self.bindings.append(known := ir.Bind(ir.Var(value.dtype, "divided"), value, location=self.location))
        return known.var


def _divides_by_a_variable(node: ir.Node, facts: Facts) -> bool:
    is_division = isinstance(node, ir.Binary) and node.op in DIVISIONS and node.dtype in (I32, I64)
    return is_division and not facts.loops.is_fixed(node.b)  # type: ignore[attr-defined]


def _fits_32_bits(division: ir.Binary, facts: Facts) -> bool:
    a, b = facts.ranges.of(division.a), facts.ranges.of(division.b)
    return division.dtype == I64 and a.is_within(_DIVIDENDS) and b.is_within(range_of_type(I32))


def _can_move(division: ir.Binary, facts: Facts) -> bool:
    """Its operands are then evaluated where the program would not have."""
    if not all(map(_is_integer_arithmetic, ir.walk(division))):
        return False
    return not any(map(facts.ranges.may_be_undefined, ir.children(division)))


def _is_integer_arithmetic(node: ir.Node) -> bool:
    is_marker = isinstance(node, ir.Call) and node.op == "own.wrapped"
    return isinstance(node, ir.Expr) and node.dtype.is_integer and (is_marker or isinstance(node, _ARITHMETIC))


def _safe_divisor(division: ir.Binary, facts: Facts) -> ir.Expr:
    if not facts.ranges.may_divide_badly(division):
        return division.b

    def equals(value: ir.Expr, number: int) -> ir.Expr:
        return ir.Binary(BOOL, "==", value, ir.Const(value.dtype, number))

    is_bad, lowest = equals(division.b, 0), range_of_type(division.dtype).low
    if facts.ranges.of(division.a).low == lowest:
        is_bad = ir.Binary(BOOL, "|", is_bad, ir.Binary(BOOL, "&", equals(division.a, lowest), equals(division.b, -1)))
    return ir.Select(division.dtype, is_bad, ir.Const(division.dtype, 1), division.b)


def _as_i32(value: ir.Expr) -> ir.Expr:
    match value:
        case ir.Const():
            return ir.Const(I32, value.value)
        case ir.Cast(value=inner) if inner.dtype == I32:
            return inner
    return ir.Cast(I32, value)
