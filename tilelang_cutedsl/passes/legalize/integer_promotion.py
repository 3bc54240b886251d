"""C's integer promotion, which kernels rely on: narrow scalars are computed in 32 bits and wrap only when kept.

`uint32(u16 << 20)` therefore has its high bits, while storing or binding the same shift gives 0.
"""

from __future__ import annotations

from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.base import Context, required
from tilelang_cutedsl.support.dtypes import BOOL, I32

_ARITHMETIC = frozenset(("+", "-", "*", "div", "rem", "//", "%", "<<", ">>", "min", "max"))
_BITWISE = frozenset("&|^")


class _Wrap(ir.Cast):
    """The narrowing that a promoted result gets, unless what uses it takes the wide value."""


@required("integer-promotion")
def promote_integers(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    operators = (node for node in context.facts.nodes if isinstance(node, (ir.Binary, ir.Not)))
    return ir.rewrite(kernel, _promote) if any(_promote(node) is not node for node in operators) else kernel


def _is_narrow(value: ir.Expr) -> bool:
    return value.dtype.lanes == 1 and value.dtype.bits < 32 and value.dtype.kind in ("int", "uint", "bool")


def _wide(value: ir.Expr) -> ir.Expr:
    if isinstance(value, _Wrap):
        return value.value
    if isinstance(value, ir.Const):
        return ir.Const(I32, value.value)
    return value if value.dtype == I32 else ir.Cast(I32, value)


def _promote(node: ir.Node) -> ir.Node:
    match node:
        case ir.Binary(op=op, a=a, b=b) if _is_narrow(a) and op not in ("and", "or"):
            if op not in _ARITHMETIC and not isinstance(a, _Wrap) and not isinstance(b, _Wrap):
                return node
            if op in _ARITHMETIC or op in _BITWISE:
                return _Wrap(node.dtype, ir.Binary(I32, op, _wide(a), _wide(b)))
            return replace(node, a=_wide(a), b=_wide(b))
        case ir.Not(value=value) if _is_narrow(value) and node.dtype != BOOL:
            return _Wrap(node.dtype, ir.Not(I32, _wide(value)))
        case ir.Select(then=then, otherwise=otherwise) if isinstance(then, _Wrap) or isinstance(otherwise, _Wrap):
            return _Wrap(node.dtype, ir.Select(I32, node.condition, _wide(then), _wide(otherwise)))
        case ir.Cast(value=_Wrap(value=wide)):
            return replace(node, value=wide)
        case ir.Load(index=_Wrap(value=wide)) | ir.Address(index=_Wrap(value=wide)) | ir.Store(index=_Wrap(value=wide)):
            return replace(node, index=wide)
    return node
