"""Mark the branches that only move a few values between registers.

Running both sides and selecting costs less than a warp that diverges, and LLVM gives up on all but the simplest.

Precondition: each side only computes, and touches elements that surely exist in arrays of the thread's own, which
no product may be using. The branch has no say in which products and sums become FMAs.
"""

from __future__ import annotations

from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.analysis.ranges import Range
from tilelang_cutedsl.passes.base import Context, Knob, optional
from tilelang_cutedsl.support.dtypes import BOOL

MOST_OPERATIONS = Knob("operations", 12, range(65))
_CHEAP = frozenset(("+", "-", "*", "&", "|", "^", "<<", ">>", "==", "!=", "<", "<=", ">", ">=", "min", "max"))
_LAZY = {"and": "&", "or": "|"}
_EXPENSIVE = MOST_OPERATIONS.choices[-1] + 1


@optional("predication", knobs=(MOST_OPERATIONS,))
def predicate_short_branches(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    most, costs = context.value(MOST_OPERATIONS), _Costs(context.facts)

    def eager(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Binary) and node.op in _LAZY and costs.of(node.b) <= most:
            return replace(node, op=_LAZY[node.op])
        return node

    def mark(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.If):
            return replace(node, condition=ir.Call(BOOL, "own.predicated", (node.condition,)))
        return eager(node)

    def visit(stmt: ir.Stmt) -> ir.Stmt:
        if isinstance(stmt, ir.If) and (cost := costs.of_sides(stmt)) <= most:
            if context.facts.fusion.deciding_branches.isdisjoint(ir.statements(stmt)):
                context.applied("both sides of a branch run, and their results are selected", stmt.location)
                return ir.rewrite(stmt, mark)
            context.declined("without the branch, other products and sums could become FMAs", stmt.location)
        elif isinstance(stmt, ir.If) and cost < _EXPENSIVE:
            context.declined(f"the branch has {cost} operations, and {most} is the most", stmt.location)
        elif isinstance(stmt, ir.If):
            context.declined("a branch does more than move a few values between registers")
        if isinstance(stmt, ir.Bind) and stmt.var.dtype == BOOL:
            return ir.rewrite(stmt, eager)
        return ir.map_blocks(stmt, lambda block: ir.map_block(block, visit))

    return ir.map_children(kernel, visit)


class _Costs:
    """Whatever cannot run on the side that is not taken counts as expensive."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts

    def of_sides(self, branch: ir.If) -> int:
        total = 0
        for stmt in (*branch.then, *branch.otherwise):
            total += self.of(stmt)
            if total >= _EXPENSIVE:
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
            case ir.Call(op="own.wrapped", args=(value,)):
                return self.of(value)
        return _EXPENSIVE

    def _is_register(self, access: ir.Load | ir.Store, dtype: object) -> bool:
        match self._facts.definitions.get(access.buffer):
            case ir.Alloc(var=ir.Var(scope="local" | "local.var"), size=int(size)) if dtype == access.buffer.pointee:
                facts, index = self._facts, access.index
                if not facts.loops.is_fixed(index) or access.buffer in facts.asynchrony.lent:
                    return False
                return facts.ranges.of(index).is_within(Range(0, size - 1)) and not facts.ranges.may_be_undefined(index)
        return False
