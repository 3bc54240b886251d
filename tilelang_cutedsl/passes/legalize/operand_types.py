"""Spell out the conversions that C makes silently, and drop the casts that do nothing."""

from __future__ import annotations

from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.base import Context, required
from tilelang_cutedsl.support.dtypes import BOOL, DType


@required("operand-types")
def match_operand_types(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    return context.facts.rewritten((ir.Cast, ir.Binary, ir.Select, ir.Bind, ir.Ramp), _match)


def converted(value: ir.Expr, dtype: DType) -> ir.Expr:
    if value.dtype == dtype:
        return value
    if value.dtype.lanes < dtype.lanes:
        return ir.Broadcast(dtype, converted(value, dtype.element))
    return ir.Cast(dtype, value)


def _truth(value: ir.Expr) -> ir.Expr:
    return converted(value, BOOL.with_lanes(value.dtype.lanes))


def _match(node: ir.Node) -> ir.Node:
    match node:
        case ir.Cast(value=value) if value.dtype == node.dtype:
            return value
        case ir.Binary(a=a, b=b) if a.dtype != b.dtype:
            dtype = a.dtype if node.dtype.kind == "bool" else node.dtype
            return replace(node, a=converted(a, dtype), b=converted(b, dtype))
        case ir.Select(dtype=dtype, condition=condition, then=then, otherwise=otherwise):
            then, otherwise = converted(then, dtype), converted(otherwise, dtype)
            return ir.updated(node, condition=_truth(condition), then=then, otherwise=otherwise)
        case ir.Bind(var=var, value=value) if value.dtype != var.dtype:
            return replace(node, value=converted(value, var.dtype))
        case ir.Ramp(base=base, stride=stride) if base.dtype != stride.dtype:
            return replace(node, stride=converted(stride, base.dtype))
    return node
