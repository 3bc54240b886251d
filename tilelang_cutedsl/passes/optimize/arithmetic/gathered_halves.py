"""Widen bfloat16 values one by one where they were loaded one by one.

A vector is widened from its packed words, which is quickest for one that was loaded whole. But the elements of a
gather, such as a tile's fragment for a tf32 product, each have a register, and would be packed only to be parted again.

Precondition: the array is the thread's own, so that reading its elements apart reads the same values. The kernel
has no twin products, which LLVM might now find to be the same.
"""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.aliases import is_private
from tilelang_cutedsl.ir import Use
from tilelang_cutedsl.passes.base import Context, optional
from tilelang_cutedsl.support.dtypes import BF16


@optional("gathered-halves")
def widen_gathered_halves(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    facts = context.facts
    gathered, mixed = set[ir.Var](), set[ir.Var]()
    for access in facts.aliases.accesses:
        if access.use != Use.READ:
            (gathered if _gathers(access.node) else mixed).add(access.buffer)

    def widen(node: ir.Cast) -> ir.Expr:
        load, lanes = node.value, node.dtype.lanes
        if not isinstance(load, ir.Load) or load.buffer not in gathered or lanes == 1 or node.rounding:
            return node
        if load.dtype.element != BF16 or not node.dtype.is_float or node.dtype.bits < 32:
            return node
        if load.buffer in mixed:
            context.declined(f"`{load.buffer.name}` is also written in other ways")
            return node
        if load.index.dtype.lanes > 1 or not facts.loops.becomes_constant(load.index):
            context.declined(f"an index into `{load.buffer.name}` is not known once loops are unrolled")
            return node
        if facts.twin_products.summed:
            context.declined("a product that is summed may also be computed for another use")
            return node
        context.applied(f"`{load.buffer.name}` is widened an element at a time, as it was loaded")
        kind = load.index.dtype
        places = (load.index, *(ir.Binary(kind, "+", load.index, ir.Const(kind, lane)) for lane in range(1, lanes)))
        elements = tuple(ir.Cast(node.dtype.element, ir.Load(BF16, load.buffer, place)) for place in places)
        return ir.Shuffle(node.dtype, elements, tuple(range(lanes)))

    return facts.rewritten(ir.Cast, widen) if gathered else kernel


def _gathers(node: ir.Node) -> bool:
    if not (isinstance(node, ir.Store) and node.buffer.scope == "local" and node.value.dtype == BF16):
        return False
    value = node.value.then if isinstance(node.value, ir.Select) else node.value
    return isinstance(value, ir.Load) and not is_private(value.buffer)
