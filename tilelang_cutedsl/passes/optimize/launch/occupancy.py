"""Give up a few registers where they alone keep another block off an SM that has up to three.

ptxas is told to plan for one block, as under nvcc, so it may land just over a step. The kernel is then built again.

Precondition: no warp trades registers, since those count on what they have at launch.
"""

from __future__ import annotations

import math

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.artifact import KernelInfo
from tilelang_cutedsl.passes.base import Context, Knob, optional, spills
from tilelang_cutedsl.target import RESERVED_SHARED_BYTES, WARP, Target, most_registers, warps_of

HAS_BOUND = Knob("bound", True, (True, False), tried=(False,))
_MOST_BLOCKS = 4
"""One more than this adds too little to pay for the registers."""
_MOST_GIVEN_UP = 1 / 12


def _is_free_to_choose(facts: Facts) -> bool:
    """The linker and `wgmma` refuse a limit that is too low, where other code would spill."""
    if facts.kernel.min_blocks_per_sm != 1 or not facts.geometry.has_fixed_threads or facts.has_call("tl.set_max_nreg"):
        return False
    return not any(ir.traits(call).is_opaque or ir.traits(call).starts is ir.Queue.PRODUCT for call in facts.calls)


def _blocks_within_reach(facts: Facts, built: KernelInfo, target: Target) -> int | None:
    geometry = facts.geometry
    if not (geometry.threads and _is_free_to_choose(facts)) or geometry.shared_bytes is None or built.local_bytes:
        return None
    threads = warps_of(math.prod(geometry.threads)) * WARP
    blocks = next((n for n in range(2, _MOST_BLOCKS + 1) if most_registers(n, threads) < built.registers), None)
    if blocks is None or most_registers(blocks, threads) < built.registers * (1 - _MOST_GIVEN_UP):
        return None
    shared = geometry.shared_bytes + built.static_shared_bytes + RESERVED_SHARED_BYTES
    is_needed = math.prod(extent or target.most_blocks for extent in geometry.grid) > (blocks - 1) * target.sms
    fits = blocks * shared <= target.shared_bytes_per_sm and blocks * threads <= target.threads_per_sm
    return blocks if is_needed and fits else None


@optional("occupancy", knobs=(HAS_BOUND,), is_tuned=True, redo_if=_blocks_within_reach, undo_if=spills)
def fit_another_block(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    is_cooperative = any(launch.cooperative for launch in context.facts.launches)
    if _is_free_to_choose(context.facts) and not is_cooperative and not context.value(HAS_BOUND):
        context.applied("ptxas chooses how many blocks to plan for")
        return ir.updated(kernel, min_blocks_per_sm=0)
    if context.built is None or not (blocks := _blocks_within_reach(context.facts, context.built, context.target)):
        return kernel
    context.applied(f"with a few under its {context.built.registers} registers, {blocks} blocks share an SM")
    return ir.updated(kernel, min_blocks_per_sm=blocks)
