"""Shuffles, votes and a thread's place in its warp."""

from __future__ import annotations

import functools

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.indices import block_dim, block_idx, linear_thread_idx, thread_idx
from tilelang_cutedsl.device.core.ptx import ptx_value
from tilelang_cutedsl.device.core.trace import op
from tilelang_cutedsl.device.core.values import Operand, Value, as_value, boolean, i32, u32, u64
from tilelang_cutedsl.device.core.vectors import from_words, reinterpret, select, words_of

__all__ = [
    "active_mask",
    "ballot",
    "lane_idx",
    "match_all",
    "match_any",
    "packed_block_idx",
    "shfl",
    "shfl_down",
    "shfl_up",
    "shfl_xor",
    "vote_all",
    "vote_any",
    "warp_group_idx",
    "warp_idx",
]

WARP_SIZE = 32
FULL_MASK = 0xFFFFFFFF


def _shuffle(mode: str, value: Operand, lane: Operand, width: Operand = WARP_SIZE, mask: Operand = FULL_MASK) -> Value:
    value = as_value(value)
    # PTX packs the segment mask above the last lane that may be read, which for `up` is the first.
    bounds = (WARP_SIZE - i32(width)) << 8 | (0 if mode == "up" else 31)
    name, members, source, clamp = f"llvm.nvvm.shfl.sync.{mode}.i32", u32(mask).raw, i32(lane).raw, i32(bounds).raw
    words = [Value(trace.intrinsic(name, "i32", members, word.raw, source, clamp), u32) for word in words_of(value)]
    return from_words(words, value.type, value.lanes)


shfl, shfl_up, shfl_down, shfl_xor = (functools.partial(_shuffle, mode) for mode in ("idx", "up", "down", "bfly"))


def vote_any(predicate: Operand, mask: Operand = FULL_MASK) -> Value:
    return Value(trace.intrinsic("llvm.nvvm.vote.any.sync", "i1", u32(mask).raw, boolean(predicate).raw), boolean)


def vote_all(predicate: Operand, mask: Operand = FULL_MASK) -> Value:
    return Value(trace.intrinsic("llvm.nvvm.vote.all.sync", "i1", u32(mask).raw, boolean(predicate).raw), boolean)


def ballot(predicate: Operand, mask: Operand = FULL_MASK) -> Value:
    return Value(trace.intrinsic("llvm.nvvm.vote.ballot.sync", "i32", u32(mask).raw, boolean(predicate).raw), u32)


def active_mask() -> Value:
    return ptx_value("activemask.b32 $0;", u32, pure=False)


def _match_key(value: Operand) -> Value:
    value = as_value(value)
    return reinterpret(value, u64) if value.type.bits * value.lanes == 64 else words_of(value)[0]


def match_any(value: Operand, mask: Operand = FULL_MASK) -> Value:
    """The lanes that hold the same bits as this one."""
    key = _match_key(value)
    return Value(trace.intrinsic(f"llvm.nvvm.match.any.sync.{key.mlir}", "i32", u32(mask).raw, key.raw), u32)


def match_all(value: Operand, mask: Operand = FULL_MASK) -> Value:
    """`mask` if all its lanes hold the same bits, otherwise 0."""
    key = _match_key(value)
    pair = trace.intrinsic(f"llvm.nvvm.match.all.sync.{key.mlir}p", "!llvm.struct<(i32, i1)>", u32(mask).raw, key.raw)
    return Value(op("llvm.extractvalue", "i32", pair, position="array<i64: 0>"), u32)


def packed_block_idx(uniform: bool = False) -> Value:
    """The kernel's own block index, where several of its blocks lie along y in one CUDA block.

    With `uniform`, a shuffle tells ptxas that a warp's threads agree on it, and so stay together in branches on it.
    """
    index = block_idx("x") * block_dim("y") + thread_idx("y")
    return (shfl(index, 0) if uniform else index) & 0x7FFFFFFF


def _size_or(size: Operand, default: int) -> Value:
    return u32(select(i32(size) > 0, i32(size), default))


def lane_idx(warp_size: Operand = WARP_SIZE) -> Value:
    return i32(u32(linear_thread_idx()) % _size_or(warp_size, WARP_SIZE))


def warp_idx(warp_size: Operand = WARP_SIZE) -> Value:
    return i32(u32(linear_thread_idx()) // _size_or(warp_size, WARP_SIZE))


def warp_group_idx(warp_size: Operand = WARP_SIZE, warps_per_group: Operand = 4) -> Value:
    return i32(u32(warp_idx(warp_size)) // _size_or(warps_per_group, 4))
