"""Let ptxas keep matrix descriptors in uniform registers, from which tensor-core instructions read them.

It cannot tell that `threadIdx.x >> 7` is the same throughout a warp, so it copies each descriptor that depends on it
out of ordinary registers before every instruction. It does know that of a value shuffled from one lane.

Precondition: the block is made of whole warps along x.
"""

from __future__ import annotations

from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.base import Context, optional, spills
from tilelang_cutedsl.support.dtypes import I32, U32

_DESCRIPTORS = ("local.descriptor.wgmma", "local.descriptor.tcgen05_smem")
_LANE_BITS = 5


@optional("uniform-descriptors", undo_if=spills)
def make_descriptors_uniform(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    if not any(map(_takes_descriptors, context.facts.calls)) or (binding := context.facts.roles.thread) is None:
        return kernel
    if not context.facts.roles.has_whole_warps:
        context.declined("the block is not made of whole warps")
        return kernel
    thread, warp = binding.var, ir.Var(I32, "warp")

    def through_warp(node: ir.Node) -> ir.Node:
        match node:
            case ir.Binary(op=">>", b=ir.Const(value=bits)) if node.a is thread and bits >= _LANE_BITS:
                return ir.Binary(I32, ">>", warp, ir.Const(I32, bits - _LANE_BITS))
        return node

    def in_operands(stmt: ir.Stmt) -> ir.Stmt:
        is_user = isinstance(stmt, ir.Evaluate) and isinstance(stmt.value, ir.Call) and _takes_descriptors(stmt.value)
        return ir.rewrite(stmt, through_warp) if is_user else stmt

    if (rewritten := ir.rewrite_statements(kernel, in_operands)) is kernel:
        return kernel
    context.applied("descriptors take the warp's index from its first lane")
    own_warp = ir.Binary(I32, ">>", thread, ir.Const(I32, _LANE_BITS))
    from_first_lane = ir.Call(I32, "tl.shfl_sync", (ir.Const(U32, 0xFFFFFFFF), own_warp, ir.Const(I32, 0)))
    body, after = rewritten.body, kernel.body.index(binding) + 1
    return replace(rewritten, body=(*body[:after], ir.Bind(warp, from_first_lane), *body[after:]))


def _takes_descriptors(call: ir.Call) -> bool:
    traits, buffers = ir.traits(call), (arg.buffer if isinstance(arg, ir.Address) else arg for arg in call.args)
    is_product = traits.starts is ir.Queue.PRODUCT
    return is_product or (
        traits.uses_tensor_cores and any(getattr(each, "scope", "") in _DESCRIPTORS for each in buffers)
    )
