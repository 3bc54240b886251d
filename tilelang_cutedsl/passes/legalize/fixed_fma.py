"""Decide by the text which products and sums are one FMA, where a rewrite could otherwise change the choice.

LLVM and ptxas fuse the two only if no branch parts them, and not if an earlier block has made the same product. So:

- In a kernel whose product may be delayed, a product fuses with the sum of its own expression, the left one first.
- Where branches may come or go, it also fuses with no other. Other tiles and staged stores move the guards at a
  tensor's edges, and a delayed product copies the first step, whose conditions then fold.

Elsewhere the choice is theirs, as under nvcc.
"""

from __future__ import annotations

from collections.abc import Iterator

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts, asynchrony
from tilelang_cutedsl.passes.base import Context, required
from tilelang_cutedsl.support.dtypes import F32, F64, HANDLE


@required("fixed-fma")
def fix_fused_products(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    facts = context.facts
    if context.target.sm != 90 or kernel.manages_barriers or not any(ir.traits(c).multiplies for c in facts.calls):
        return kernel
    middles = {loop: middle for loop in facts.nodes if isinstance(loop, ir.For) and (middle := _between_products(loop))}
    exposed = {stmt for loop, middle in middles.items() if _selects_floats(middle) for stmt in ir.statements(loop)}
    exposed.update(_near_guards(kernel.body, facts) if kernel.has_movable_guards else ())

    def fix(stmt: ir.Stmt) -> ir.Stmt:
        if ir.blocks(stmt) or not (middles or stmt in exposed):
            return stmt
        return ir.rewrite(stmt, lambda node: _fixed(node, stmt in exposed) if _is_sum(node) else node)

    return ir.rewrite_statements(kernel, fix)


def _between_products(loop: ir.For) -> ir.Block:
    """In a loop that TMA feeds: from its first `wgmma` up to its last."""
    places = [place for place, stmt in enumerate(loop.body) if asynchrony.starts((stmt,), ir.Queue.PRODUCT)]
    return loop.body[places[0] : places[-1]] if places and asynchrony.awaits(loop.body, ir.Queue.BULK_LOAD) else ()


def _selects_floats(block: ir.Block) -> bool:
    choices = (node for node in ir.walk(block) if isinstance(node, (ir.If, ir.Select)))
    return any(_is_float(node) for each in choices for node in ir.walk(each))


def _near_guards(block: ir.Block, facts: Facts) -> Iterator[ir.Stmt]:
    """All but the statements of a loop of products that reads only tiles."""
    for stmt in block:
        multiplies = isinstance(stmt, ir.For) and any(ir.traits(call).multiplies for call in ir.calls(stmt))
        if not multiplies or _touches_tensors(stmt, facts):
            yield stmt
            for inner in ir.blocks(stmt):
                yield from _near_guards(inner, facts)


def _touches_tensors(stmt: ir.Stmt, facts: Facts) -> bool:
    accesses = (node for node in ir.walk(stmt) if isinstance(node, (ir.Load, ir.Store)))
    return any(buffer.scope == "global" for node in accesses for buffer in facts.aliases.buffers(node.buffer))


def _is_float(node: ir.Node) -> bool:
    return isinstance(node, ir.Expr) and node.dtype.element in (F32, F64)


def _is_sum(node: ir.Node) -> bool:
    return isinstance(node, ir.Binary) and node.op in ("+", "-") and _is_float(node)


def _fixed(node: ir.Binary, is_exposed: bool) -> ir.Expr:
    signed = _negated if node.op == "-" else lambda value: value
    if factors := _factors(node.a):
        return ir.Call(node.dtype, "own.fused_sum", (*factors, signed(node.b)))
    if factors := _factors(node.b):
        return ir.Call(node.dtype, "own.fused_sum", (factors[0], signed(factors[1]), node.a))
    op = "tl.ieee_add" if node.op == "+" else "tl.ieee_sub"
    return ir.Call(node.dtype, op, (node.a, node.b, ir.Text(HANDLE, "rn"))) if is_exposed else node


def _factors(value: ir.Expr) -> tuple[ir.Expr, ir.Expr] | None:
    """Whether a product is broadcast depends on how its loop was vectorised."""
    match value:
        case ir.Broadcast():
            return _factors(value.value)
        case ir.Binary(op="*"):
            return value.a, value.b
    return None


def _negated(value: ir.Expr) -> ir.Expr:
    minus_one: ir.Expr = ir.Const(value.dtype.element, -1.0)
    return ir.Binary(
        value.dtype, "*", value, ir.Broadcast(value.dtype, minus_one) if value.dtype.lanes > 1 else minus_one
    )
