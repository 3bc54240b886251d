"""Barriers over a warp, a block or the grid, and programmatic dependent launch."""

from __future__ import annotations

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.control import repeat_while, when
from tilelang_cutedsl.device.core.indices import block_idx, grid_dim, linear_thread_idx
from tilelang_cutedsl.device.core.ptx import ptx, ptx_value
from tilelang_cutedsl.device.core.values import Operand, Value, boolean, i32, u32, u64
from tilelang_cutedsl.device.core.vectors import select
from tilelang_cutedsl.device.threads.warp import FULL_MASK

__all__ = [
    "barrier_arrive",
    "pdl_trigger",
    "pdl_wait",
    "sync_grid",
    "sync_threads",
    "sync_threads_and",
    "sync_threads_count",
    "sync_threads_or",
    "sync_warp",
]


def sync_warp(mask: Operand = FULL_MASK) -> None:
    trace.intrinsic("llvm.nvvm.bar.warp.sync", None, u32(mask).raw)


def sync_threads(barrier: Operand = 0, threads: Operand = 0) -> None:
    """Wait at one of the block's 16 barriers for `threads` threads; by default, for all of them."""
    if isinstance(threads, int) and threads == 0:
        trace.intrinsic("llvm.nvvm.barrier.cta.sync.aligned.all", None, i32(barrier).raw)
    else:
        trace.intrinsic("llvm.nvvm.barrier.cta.sync.aligned.count", None, i32(barrier).raw, i32(threads).raw)


def barrier_arrive(barrier: Operand, threads: Operand) -> None:
    trace.intrinsic("llvm.nvvm.barrier.cta.arrive.aligned.count", None, i32(barrier).raw, i32(threads).raw)


def _reducing_barrier(operation: str, result: str, predicate: Operand) -> object:
    name = f"llvm.nvvm.barrier.cta.red.{operation}.aligned.all"
    return trace.intrinsic(name, result, i32(0).raw, boolean(predicate).raw)


def sync_threads_count(predicate: Operand) -> Value:
    return Value(_reducing_barrier("popc", "i32", predicate), i32)


def sync_threads_and(predicate: Operand) -> Value:
    return Value(_reducing_barrier("and", "i1", predicate), boolean)


def sync_threads_or(predicate: Operand) -> Value:
    return Value(_reducing_barrier("or", "i1", predicate), boolean)


def pdl_wait() -> None:
    ptx("griddepcontrol.wait;")


def pdl_trigger() -> None:
    ptx("griddepcontrol.launch_dependents;")


_SENSE = 0x80000000


def sync_grid() -> None:
    """A counter whose top bit is the generation's sense.

    The blocks' increments add up to exactly that bit, so it flips when the last one arrives and the rest of the counter
    is back where it began: nothing needs resetting between barriers, launches or graph replays. The driver gives each
    cooperative launch its own counter, 4 bytes into the workspace whose address is in %envreg1 and %envreg2.
    """
    sync_threads()
    ptx("fence.acq_rel.gpu;")
    with when(linear_thread_idx() == 0):
        high, low = (u64(ptx_value(f"mov.u32 $0, %envreg{index};", u32)) for index in (1, 2))
        workspace = high << 32 | low
        with when(workspace == 0):  # not a cooperative launch: waiting could never end
            ptx("trap;")
        blocks = u32(grid_dim("x") * grid_dim("y") * grid_dim("z"))
        is_first = (block_idx("x") | block_idx("y") | block_idx("z")) == 0
        increment = select(is_first, _SENSE + 1 - blocks, 1)
        before = ptx_value("atom.relaxed.gpu.add.u32 $0, [$1+4], $2;", u32, workspace, increment, memory=True)

        def is_same_generation() -> Value:
            now = ptx_value("ld.acquire.gpu.u32 $0, [$1+4];", u32, workspace, memory=True)
            return (now ^ before) & _SENSE == 0

        with repeat_while(is_same_generation):
            pass
    sync_threads()
    ptx("fence.acquire.gpu;" if trace.current().sm >= 90 else "fence.acq_rel.gpu;")
