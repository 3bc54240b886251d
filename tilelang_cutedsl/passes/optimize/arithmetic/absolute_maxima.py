"""`max(a, max(x, 0 - x))`, which is how TileLang spells a step of `reduce_absmax`, becomes one instruction.

The inner maximum differs from `abs(x)` only in the bits of a NaN, which the outer one ignores.

Precondition: evaluating `x` changes nothing, since it is now evaluated once.
"""

from __future__ import annotations

from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.base import Context, optional
from tilelang_cutedsl.support.dtypes import BF16, F16, F32


@optional("absolute-maxima")
def shorten_absolute_maxima(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    def shorten(node: ir.Binary) -> ir.Expr:
        match node:
            case ir.Binary(op="max", b=ir.Binary(op="max", a=x, b=ir.Binary(op="-", a=zero, b=negated))):
                if node.dtype.element not in (F16, BF16, F32) or not _is_zero(zero) or not ir.is_same(x, negated):
                    return node
                if context.facts.effects.of(x).changes_something:
                    context.declined("the value has an effect, which must happen twice")
                    return node
                context.applied("a step of an absolute maximum is one instruction")
                return replace(node, b=ir.Call(x.dtype, "tirx.fabs", (x,)))
        return node

    return context.facts.rewritten(ir.Binary, shorten)


def _is_zero(value: ir.Expr) -> bool:
    scalar = value.value if isinstance(value, ir.Broadcast) else value
    return isinstance(scalar, ir.Const) and scalar.value == 0
