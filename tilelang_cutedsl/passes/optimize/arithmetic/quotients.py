"""Make a thread's f32 divisions in groups.

Each has a branch for extreme operands, so they run one after another. A group has one branch: see
`device/numeric/quotients.py`. The lanes of a vector are a group already. A loop that will be unrolled is split, so that
several turns' operands are ready before their quotients are used.

A group holds more registers, which a small launch can spare and a large one cannot. So by default it is large only
where lanes share a divisor's reciprocal, and a pair where an operand is constant.

Precondition: divisions are correctly rounded. A loop runs all its turns, and the operands do not depend on earlier
ones. The kernel has no twin products. If it sums products, a second build has as many FMAs, and no sum's FMA could
change without changing that count.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TypeGuard

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts, loops
from tilelang_cutedsl.analysis.turns import Definition, Turns
from tilelang_cutedsl.passes.base import Context, Knob, optional, spills
from tilelang_cutedsl.passes.optimize.arithmetic.fission import Fission
from tilelang_cutedsl.support.dtypes import F32, I32

EVERYWHERE = Knob("everywhere", False, (False, True), tried=(True,))
_MOST_LANES = 8
_PACKS_FLOATS_FROM_SM = 100


@optional("quotients", knobs=(EVERYWHERE,), is_tuned=True, undo_if=spills, is_counted=True)
def group_quotients(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    facts = context.facts
    if kernel.relaxes_floats or not any(_is_division(node, facts) for node in facts.nodes):
        return kernel
    if facts.twin_products.summed:
        context.declined("a product that is summed may also be computed for another use")
        return kernel
    sums = facts.product_sums
    if sums.has_uncounted or (sums.all and context.target.sm >= _PACKS_FLOATS_FROM_SM):
        context.declined("a sum may become an FMA of a kind that is not counted")
        return kernel

    def visit(node: ir.Node) -> ir.Node | ir.Block:
        if isinstance(node, ir.For) and (split := _split(node, context)):
            return split
        node = ir.map_children(node, visit)
        if _is_division(node, facts) and node.dtype.lanes > 1 and _lanes_worth_grouping(node, False, context):
            context.applied("the lanes of a vector divide together")
            return ir.Call(node.dtype, "own.quotients", (_as_constant(node.a, 1, facts) or node.a, node.b))
        return node

    def after_contested_sums(block: ir.Block) -> ir.Block:
        """Earlier code is compiled as it was. In later code, LLVM's and ptxas's order of two products may change."""
        last = max((n for n, stmt in enumerate(block) if not sums.contested.isdisjoint(ir.walk(stmt))), default=None)
        if last is None:
            return ir.map_block(block, visit)
        if any(_is_division(node, facts) for node in ir.walk(block[: last + 1])):
            context.declined("a sum of two products could fuse the other one", block[last].location)
        return (*block[: last + 1], *ir.map_block(block[last + 1 :], visit))

    return ir.map_blocks(kernel, after_contested_sums)


def _is_division(node: ir.Node, facts: Facts) -> TypeGuard[ir.Binary]:
    """By a power of two it is a product already."""
    if not (isinstance(node, ir.Binary) and node.op == "div" and node.dtype.element == F32):
        return False
    divisor = _constant(node.b, facts)
    return divisor is None or abs(math.frexp(divisor.value)[0]) != 0.5


def _constant(value: ir.Expr, facts: Facts) -> ir.Const | None:
    """That of every lane."""
    definition = facts.definitions.get(value) if isinstance(value, ir.Var) else value
    if isinstance(definition, (ir.Bind, ir.Broadcast)):
        return _constant(definition.value, facts)
    return value if isinstance(value, ir.Const) else None


def _as_constant(value: ir.Expr, copies: int, facts: Facts) -> ir.Expr | None:
    constant = _constant(value, facts)
    return constant and ir.Broadcast(value.dtype.with_lanes(value.dtype.lanes * copies), constant)


def _lanes_worth_grouping(division: ir.Binary, turns_share_divisor: bool, context: Context) -> int:
    is_shared = turns_share_divisor or isinstance(division.b, ir.Broadcast)
    if (is_shared and not _constant(division.b, context.facts)) or context.value(EVERYWHERE):
        return _MOST_LANES
    return 2 if any(_constant(operand, context.facts) for operand in (division.a, division.b)) else 0


def _split(loop: ir.For, context: Context) -> ir.Block | None:
    """None for a loop that stays whole."""
    facts, count = context.facts, loops.counts_to(loop) or 0
    definitions = (stmt for stmt in loop.body if isinstance(stmt, (ir.Bind, ir.Store)))
    found = [(node, stmt) for stmt in definitions for node in _always_run(stmt.value) if _is_division(node, facts)]
    if not found or count < 2 or loop.var.dtype != I32 or not loops.is_unrolled(loop):
        return None
    effects, analysis = facts.effects.of(loop), Turns(loop, facts)
    if len(found) < sum(_is_division(node, facts) for node in ir.walk(loop)):
        context.declined("a division of the loop runs only under a condition, or in an inner loop", loop.location)
    elif effects.may_trap or not effects.always_ends:
        context.declined("the loop may not run all its turns", loop.location)
    elif not all(analysis.is_independent(node, stmt) for node, stmt in found):
        context.declined("a division may depend on an earlier turn", loop.location)
    else:
        most = min(
            _lanes_worth_grouping(node, analysis.repeats(node.b, stmt, _MOST_LANES), context) // node.dtype.lanes
            for node, stmt in found
        )
        if turns := max((turns for turns in range(2, most + 1) if count % turns == 0), default=0):
            context.applied(f"{turns} turns of a loop divide together", loop.location)
            return _in_groups(analysis, turns, facts)
    return None


def _always_run(value: ir.Node) -> Iterator[ir.Node]:
    yield value
    lazy = [getattr(value, name) for name in ir.lazy_fields(value)]
    for child in ir.children(value):
        if child not in lazy:
            yield from _always_run(child)


def _in_groups(analysis: Turns, turns: int, facts: Facts) -> ir.Block:
    fission = Fission(analysis, turns)

    def grouped(value: ir.Expr, stmt: Definition) -> ir.Expr:
        value = ir.map_children(value, lambda child: grouped(child, stmt))
        if not _is_division(value, facts):
            return value
        a = _as_constant(value.a, turns, facts) or fission.gathered("dividends", value.a, stmt)
        b = _as_constant(value.b, turns, facts) or fission.gathered("divisors", value.b, stmt)
        return fission.scattered("quotients", ir.Call(a.dtype, "own.quotients", (a, b)))

    return fission.rewritten(grouped)
