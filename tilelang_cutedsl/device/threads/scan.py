"""Inclusive scans in shared memory. A warp scans a line 32 elements at a time, in the CUDA backend's order."""

from __future__ import annotations

from tilelang_cutedsl.device.core.control import choose, loop, when
from tilelang_cutedsl.device.core.indices import thread_idx
from tilelang_cutedsl.device.core.pointers import Pointer, variable
from tilelang_cutedsl.device.core.values import Operand, Type, Value, e8m0, i32, u32
from tilelang_cutedsl.device.core.vectors import select
from tilelang_cutedsl.device.threads.reduce import COMBINE
from tilelang_cutedsl.device.threads.warp import WARP_SIZE, shfl, shfl_down, shfl_up

__all__ = ["scan", "scan_2d"]


def _identity(kind: str, type: Type) -> Value:
    if kind == "sum" or type.kind in ("uint", "bool") or type is e8m0:  # these have no negative values
        return type(0)
    return type(float("-inf") if type.kind == "float" else -(1 << type.bits - 1))


def _scan_line(
    kind: str, source: Pointer, result: Pointer, length: Value, strides: tuple[Operand, Operand], reverse: bool
) -> None:
    combine, identity, lane = COMBINE[kind], _identity(kind, source.type), thread_idx() & WARP_SIZE - 1
    carry = variable(identity)
    segments = length + (WARP_SIZE - 1) >> 5
    for step in loop(segments):
        index = (segments - 1 - step if reverse else step) * WARP_SIZE + lane
        value = choose(index < length, lambda: source[index * strides[0]], lambda: identity)  # noqa: B023 - called at once
        for distance in (1, 2, 4, 8, 16):
            neighbour = shfl_down(value, distance) if reverse else shfl_up(value, distance)
            exists = lane < WARP_SIZE - distance if reverse else lane >= distance
            value = select(exists, combine(value, neighbour), value)
        value = combine(value, carry[0])
        with when(index < length):
            result[index * strides[1]] = value
        carry[0] = shfl(value, 0 if reverse else WARP_SIZE - 1)


def _rank(first_thread: int, period: int) -> Value:
    """Numbers the threads that scan from 0. Any `period` threads in a row have each remainder once."""
    return i32(u32(thread_idx()) % period) if period else thread_idx() - first_thread


def scan(
    kind: str,
    source: Pointer,
    result: Pointer,
    length: Operand,
    *,
    reverse: bool = False,
    first_thread: int = 0,
    period: int = 0,
) -> None:
    """Running "sum" or "max" of one line, by one warp. Where `first_thread` is unknown, `period` counts the threads."""
    with when(u32(_rank(first_thread, period)) < WARP_SIZE):
        _scan_line(kind, source, result, i32(length), (1, 1), reverse)


def scan_2d(
    kind: str,
    source: Pointer,
    result: Pointer,
    shape: tuple[Operand, Operand],
    row_strides: tuple[Operand, Operand],
    *,
    axis: int,
    threads: int,
    reverse: bool = False,
    first_thread: int = 0,
    period: int = 0,
) -> None:
    """`scan` along `axis` of a matrix. The warps of `threads` threads take lines in turn."""
    pitches = (i32(row_strides[0]), i32(row_strides[1]))
    between, along = (pitches, (1, 1)) if axis == 1 else ((1, 1), pitches)
    for line in loop(_rank(first_thread, period) >> 5, i32(shape[1 - axis]), threads // WARP_SIZE):
        _scan_line(kind, source + line * between[0], result + line * between[1], i32(shape[axis]), along, reverse)
