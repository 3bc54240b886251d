"""`max(a, max(x, 0 - x))`, which is how TileLang spells a step of `reduce_absmax`, becomes one instruction.

The inner maximum differs from `abs(x)` only in the bits of a NaN, which the outer one ignores.
"""

from __future__ import annotations

from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.effects import has_effect
from tilelang_cutedsl.support.dtypes import BF16, F16, F32


def shorten_absolute_maxima(kernel: ir.Kernel) -> ir.Kernel:
    return ir.rewrite(kernel, _shorten)


def _shorten(node: ir.Node) -> ir.Node:
    match node:
        case ir.Binary(op="max", b=ir.Binary(op="max", a=x, b=ir.Binary(op="-", a=zero, b=negated))):
            if node.dtype.element in (F16, BF16, F32) and _is_zero(zero) and ir.is_same(x, negated):
                return node if has_effect(x) else replace(node, b=ir.Call(x.dtype, "tirx.fabs", (x,)))
    return node


def _is_zero(value: ir.Expr) -> bool:
    scalar = value.value if isinstance(value, ir.Broadcast) else value
    return isinstance(scalar, ir.Const) and scalar.value == 0
