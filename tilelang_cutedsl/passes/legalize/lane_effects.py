"""Vectorising `a[i] = T.rng_rand()` leaves a broadcast of the draw, which still has to happen once for each lane."""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.base import Context, required


@required("lane-effects")
def repeat_lane_effects(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    return context.facts.rewritten(ir.Broadcast, _repeat)


def _repeat(node: ir.Broadcast) -> ir.Expr:
    if not any(ir.traits(call).differs_each_time for call in ir.calls(node.value)):
        return node
    copies = tuple(ir.with_fresh_names(node.value) for _ in range(node.dtype.lanes // node.value.dtype.lanes))
    return ir.Shuffle(node.dtype, copies, tuple(range(node.dtype.lanes)))
