"""Decide by the text which products and sums are one FMA, where a rewrite could otherwise change the choice.

LLVM and ptxas fuse the two only if no branch parts them. Other tiles and staged stores move the guards at a tensor's
edges, and a delayed product copies the first step, whose conditions then fold. In such places a product fuses with the
sum of its own expression, the left one first, and with no other. Elsewhere the choice is theirs, as under nvcc.
"""

from __future__ import annotations

from collections.abc import Iterator

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.passes.base import Context, required
from tilelang_cutedsl.support.dtypes import F32, F64, HANDLE


@required("fixed-fma")
def fix_fused_products(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    facts = context.facts
    if context.target.sm != 90 or kernel.manages_barriers or not any(ir.traits(c).multiplies for c in facts.calls):
        return kernel
    exposed = set(_exposed(kernel.body, facts))

    def fix(node: ir.Node) -> ir.Node:
        return _fixed(node) if isinstance(node, ir.Binary) else node

    return ir.rewrite_statements(kernel, lambda stmt: ir.rewrite(stmt, fix) if stmt in exposed else stmt)


def _exposed(block: ir.Block, facts: Facts) -> Iterator[ir.Stmt]:
    """Those of its statements that hold no others."""
    for stmt in block:
        if isinstance(stmt, ir.For) and _chooses_between_products(stmt):
            yield from (each for each in ir.statements(stmt) if not ir.blocks(each))
        elif not ir.blocks(stmt):
            yield from [stmt] * facts.kernel.has_movable_guards
        elif not isinstance(stmt, ir.For) or not _multiplies(stmt) or _touches_tensors(stmt, facts):
            for inner in ir.blocks(stmt):
                yield from _exposed(inner, facts)


def _multiplies(stmt: ir.Stmt) -> bool:
    return any(ir.traits(call).multiplies for call in ir.calls(stmt))


def _touches_tensors(loop: ir.For, facts: Facts) -> bool:
    """Or holds another loop of products, which may."""
    accesses = (node for node in ir.walk(loop) if isinstance(node, (ir.Load, ir.Store)))
    if any(buffer.scope == "global" for node in accesses for buffer in facts.aliases.buffers(node.buffer)):
        return True
    return any(isinstance(each, ir.For) and _chooses_between_products(each) for each in ir.statements(loop))


def _chooses_between_products(loop: ir.For) -> bool:
    """In a loop that TMA feeds, between two `wgmma`s."""
    calls = ([ir.traits(call) for call in ir.calls(stmt)] for stmt in loop.body)
    places = [place for place, ops in enumerate(calls) if any(op.starts is ir.Queue.PRODUCT for op in ops)]
    if len(places) < 2 or not any(ir.traits(call).awaits is ir.Queue.BULK_LOAD for call in ir.calls(loop)):
        return False
    choices = (node for node in ir.walk(loop.body[places[0] : places[-1]]) if isinstance(node, (ir.If, ir.Select)))
    return any(
        node.dtype.element in (F32, F64) for each in choices for node in ir.walk(each) if isinstance(node, ir.Expr)
    )


def _fixed(node: ir.Binary) -> ir.Expr:
    if node.op not in ("+", "-") or node.dtype.element not in (F32, F64):
        return node
    signed = _negated if node.op == "-" else lambda value: value
    if factors := _factors(node.a):
        return ir.Call(node.dtype, "own.fused_sum", (*factors, signed(node.b)))
    if factors := _factors(node.b):
        return ir.Call(node.dtype, "own.fused_sum", (factors[0], signed(factors[1]), node.a))
    return ir.Call(
        node.dtype, "tl.ieee_add" if node.op == "+" else "tl.ieee_sub", (node.a, node.b, ir.Text(HANDLE, "rn"))
    )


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
