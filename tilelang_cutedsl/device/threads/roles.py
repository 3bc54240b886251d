"""Giving warps different jobs: electing one thread, and moving registers between warpgroups."""

from __future__ import annotations

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.indices import thread_idx
from tilelang_cutedsl.device.core.ptx import ptx
from tilelang_cutedsl.device.core.values import Value, boolean, i32, u32

__all__ = ["elect_one", "release_registers", "request_registers"]


def elect_one(threads: int = 32) -> Value:
    """True in one thread of every `threads`; with 0, in one thread of the block."""
    pair = trace.intrinsic("llvm.nvvm.elect.sync", "!llvm.struct<(i32, i1)>", i32(-1).raw)
    elected = Value(trace.op("llvm.extractvalue", "i1", pair, position="array<i64: 1>"), boolean)
    if 0 < threads <= 32:
        return elected
    warp = u32(thread_idx("x")) >> 5
    return elected & ((warp % -(-threads // 32) if threads else warp) == 0)


def request_registers(count: int) -> None:
    ptx(f"setmaxnreg.inc.sync.aligned.u32 {count};")


def release_registers(count: int) -> None:
    """Keep `count` registers for each thread of this warpgroup."""
    ptx(f"setmaxnreg.dec.sync.aligned.u32 {count};")
