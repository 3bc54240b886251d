"""Mark the branches that only move a few values between registers.

Running both sides and selecting costs less than a warp that diverges, and LLVM gives up on all but the simplest.
"""

from __future__ import annotations

import sys
from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.support.dtypes import BOOL

MOST_OPERATIONS = 12
_CHEAP = frozenset(("+", "-", "*", "&", "|", "^", "<<", ">>", "==", "!=", "<", "<=", ">", ">=", "min", "max"))
_LAZY = {"and": "&", "or": "|"}
_EXPENSIVE = MOST_OPERATIONS + 1


def predicate_short_branches(kernel: ir.Kernel) -> ir.Kernel:
    costs = _Costs(kernel)

    def eager(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Binary) and node.op in _LAZY and costs.of(node.b) <= MOST_OPERATIONS:
            return replace(node, op=_LAZY[node.op])
        return node

    def mark(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.If):
            return replace(node, condition=ir.Call(BOOL, "predicated", (node.condition,)))
        return eager(node)

    def visit(stmt: ir.Node) -> ir.Node:
        if isinstance(stmt, ir.If) and costs.of_sides(stmt) <= MOST_OPERATIONS:
            return ir.rewrite(stmt, mark)
        if isinstance(stmt, ir.Bind) and stmt.var.dtype == BOOL:
            return ir.rewrite(stmt, eager)
        return ir.map_children(stmt, visit) if isinstance(stmt, (ir.If, ir.For, ir.While)) else stmt

    return ir.map_children(kernel, visit)


class _Costs:
    """Whatever cannot run on the side that is not taken counts as expensive."""

    def __init__(self, kernel: ir.Kernel) -> None:
        self._sizes: dict[ir.Node, int] = {}
        self._largest: dict[ir.Node, int] = {}
        for node in ir.walk(kernel):
            match node:
                case ir.Alloc(var=ir.Var(scope="local" | "local.var"), size=int(size)):
                    self._sizes[node.var] = size
                case ir.For(start=ir.Const(value=0), stop=ir.Const(value=stop)):
                    self._largest[node.var] = max(int(stop) - 1, self._largest.get(node.var, 0))
                case ir.For():
                    self._largest[node.var] = sys.maxsize

    def of_sides(self, branch: ir.If) -> int:
        total = 0
        for stmt in (*branch.then, *branch.otherwise):
            total += self.of(stmt)
            if total > MOST_OPERATIONS:
                break
        return total

    def of(self, node: ir.Node) -> int:
        match node:
            case ir.Expr() if node.dtype.lanes > 1 or node.dtype.bits < 8 or node.dtype.kind == "handle":
                return _EXPENSIVE
            case ir.Var() | ir.Const():
                return 0
            case ir.Load():
                return 0 if self._is_register(node, node.dtype) else _EXPENSIVE
            case ir.Store():
                return 1 + self.of(node.value) if self._is_register(node, node.value.dtype) else _EXPENSIVE
            case ir.If():
                return self.of(node.condition) + self.of_sides(node)
            case ir.Bind():
                return self.of(node.value)
            case ir.Binary() if node.op in _CHEAP or node.op in _LAZY:
                return 1 + self.of(node.a) + self.of(node.b)
            case ir.Cast() if node.dtype.is_integer and node.value.dtype.is_integer:
                return self.of(node.value)
        return _EXPENSIVE

    def _is_register(self, access: ir.Load | ir.Store, dtype: object) -> bool:
        largest = self._largest_value(access.index)
        return dtype == access.buffer.pointee and largest is not None and largest < self._sizes.get(access.buffer, 0)

    def _largest_value(self, index: ir.Expr) -> int | None:
        """For an index that is never negative, and depends on loop counters alone."""
        match index:
            case ir.Const(value=int(value)) if value >= 0:
                return value
            case ir.Binary(op="+" | "*"):
                a, b = self._largest_value(index.a), self._largest_value(index.b)
                return None if a is None or b is None else a + b if index.op == "+" else a * b
        return self._largest.get(index)
