"""Let ptxas keep matrix descriptors in uniform registers, from which tensor-core instructions read them.

It cannot tell that `threadIdx.x >> 7` is the same throughout a warp, so it copies each descriptor that depends on it
out of ordinary registers before every instruction. It does know that of a value shuffled from one lane.
"""

from __future__ import annotations

from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.counters import thread_binding
from tilelang_cutedsl.support.dtypes import I32, U32

_TAKE_DESCRIPTORS = (
    "tl.ptx_wgmma_",
    "tl.ptx_tcgen05_mma_",
    "tl.initialize_wgmma_descriptor",
    "tl.initialize_tcgen05_descriptor",
    "tl.increase_descriptor_offset",
)
_LANE_BITS = 5


def make_descriptors_uniform(kernel: ir.Kernel) -> ir.Kernel:
    binding = thread_binding(kernel)
    if binding is None or kernel.threads is None or kernel.threads[0] % 32:
        return kernel
    thread, warp = binding.var, ir.Var(I32, "warp")

    def through_warp(node: ir.Node) -> ir.Node:
        match node:
            case ir.Binary(op=">>", b=ir.Const(value=bits)) if node.a is thread and bits >= _LANE_BITS:
                return ir.Binary(I32, ">>", warp, ir.Const(I32, bits - _LANE_BITS))
        return node

    def in_operands(node: ir.Node) -> ir.Node:
        takes_descriptors = isinstance(node, ir.Call) and node.op.startswith(_TAKE_DESCRIPTORS)
        return ir.rewrite(node, through_warp) if takes_descriptors else node

    if (rewritten := ir.rewrite(kernel, in_operands)) is kernel:
        return kernel
    own_warp = ir.Binary(I32, ">>", thread, ir.Const(I32, _LANE_BITS))
    from_first_lane = ir.Call(I32, "tl.shfl_sync", (ir.Const(U32, 0xFFFFFFFF), own_warp, ir.Const(I32, 0)))
    body, after = rewritten.body, kernel.body.index(binding) + 1
    return replace(rewritten, body=(*body[:after], ir.Bind(warp, from_first_lane), *body[after:]))
