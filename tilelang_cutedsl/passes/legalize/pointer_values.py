"""Pointers that are stored, loaded, compared or cast become 64-bit addresses."""

from __future__ import annotations

from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.base import Context, required
from tilelang_cutedsl.support.dtypes import BOOL, HANDLE, U64


@required("pointer-values")
def lower_pointer_values(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    return context.facts.rewritten(
        (ir.Call, ir.Cast, ir.Const, ir.Load, ir.Address, ir.Binary, ir.Store, ir.Alloc), _lower
    )


def _address(value: ir.Expr, op: str = "own.generic_address") -> ir.Expr:
    match value:
        case ir.Call(op="own.pointer_at", args=(address,)):
            return address
        case _ if value.dtype == HANDLE:
            return ir.Call(U64, op, (value,))
    return value


def _compared(value: ir.Expr) -> ir.Expr:
    return _address(value, "own.compared_address")


def _pointer(address: ir.Expr) -> ir.Expr:
    return ir.Call(HANDLE, "own.pointer_at", (address,))


def _lower(node: ir.Node) -> ir.Node:
    match node:
        case ir.Call(op="tirx.reinterpret", args=(value,)) | ir.Cast(value=value) if HANDLE in (
            node.dtype,
            value.dtype,
        ):
            if node.dtype == value.dtype:
                return value
            if node.dtype == HANDLE:
                return _pointer(value if value.dtype.bits * value.dtype.lanes == 64 else ir.Cast(U64, value))
            if isinstance(node, ir.Cast):
                return ir.Cast(node.dtype, _address(value))
            return replace(node, args=(_address(value),))
        case ir.Address() if node.element == HANDLE:
            return replace(node, element=U64)
        case ir.Call(op="tirx.isnullptr", args=(pointer,)):
            return ir.Binary(node.dtype, "==", _compared(pointer), ir.Const(U64, 0))
        case ir.Const() if node.dtype == HANDLE:
            return _pointer(ir.Const(U64, node.value))
        case ir.Load() if node.dtype == HANDLE:
            return _pointer(replace(node, dtype=U64))
        case ir.Binary() if node.a.dtype == HANDLE:
            number = _compared if node.dtype == BOOL else _address
            return replace(node, a=number(node.a), b=number(node.b))
        case ir.Store() if node.value.dtype == HANDLE:
            return replace(node, value=_address(node.value))
        case ir.Alloc(initial=ir.Expr() as initial) if initial.dtype == HANDLE:
            return replace(node, initial=_address(initial))
    return node
