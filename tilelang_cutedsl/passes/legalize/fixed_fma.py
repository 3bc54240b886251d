"""Decide by a tensor-core kernel's text which products and sums are one FMA: those of one expression, the left first.

LLVM and ptxas decide by the branches between the two. Other tiles and staged stores move the guards at the edges,
and a delayed product copies a step, so those rewrites would change how some elements are rounded.
"""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.base import Context, required
from tilelang_cutedsl.support.dtypes import F32, F64, HANDLE


@required("fixed-fma")
def fix_fused_products(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    may_be_rewritten = context.target.sm == 90 and not kernel.manages_barriers
    if not may_be_rewritten or not any(ir.traits(call).multiplies for call in context.facts.calls):
        return kernel
    return context.facts.rewritten(ir.Binary, _fixed)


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
