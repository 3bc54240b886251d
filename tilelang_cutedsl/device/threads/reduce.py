"""Reductions across threads. Float sums are associated as the CUDA backend's are, so they have the same bits."""

from __future__ import annotations

import operator
from collections.abc import Callable

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.indices import thread_idx
from tilelang_cutedsl.device.core.pointers import Pointer
from tilelang_cutedsl.device.core.values import Operand, Value, as_value, bf16, boolean, f16, f32, i32, u32
from tilelang_cutedsl.device.core.vectors import reinterpret, select
from tilelang_cutedsl.device.numeric import math
from tilelang_cutedsl.device.threads.sync import sync_threads
from tilelang_cutedsl.device.threads.warp import FULL_MASK, WARP_SIZE, shfl_xor

__all__ = ["all_reduce", "all_reduce_batch", "warp_reduce"]

COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "sum": lambda a, b: a | b if a.type is boolean else a + b,
    "max": math.max,
    "min": math.min,
    "max_nan": math.max_nan,
    "min_nan": math.min_nan,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}


def _redux(kind: str, value: Value) -> Value:
    name = "add" if kind == "sum" else "u" + kind if kind in ("min", "max") and value.type is u32 else kind
    return Value(trace.intrinsic(f"llvm.nvvm.redux.sync.{name}", "i32", value.raw, u32(FULL_MASK).raw), value.type)


def _float_extreme(kind: str, value: Value) -> Value:
    """One `redux` on integers that are ordered as the floats are, instead of five shuffles."""

    def flip(bits: Value) -> Value:
        return bits ^ (bits >> 31 & 0x7FFFFFFF)

    # A NaN takes the key that every number beats, and that key turns back into a NaN.
    key = select(value == value, flip(reinterpret(value, i32)), -(2**31) if kind == "max" else 2**31 - 1)
    return reinterpret(flip(_redux(kind, key)), f32)


def _within_warp(kind: str, value: Value, threads: int, stride: int) -> Value:
    if threads == WARP_SIZE and stride == 1 and value.lanes == 1 and value.type.bits <= 32:
        if value.type.is_integer:
            return value.type(_redux(kind.removesuffix("_nan"), value if value.type is u32 else i32(value)))
        if value.type in (f32, f16, bf16) and kind in ("max", "min") and not trace.current().target.flush_subnormals:
            return value.type(_float_extreme(kind, f32(value)))
    while threads > stride:
        threads //= 2
        value = COMBINE[kind](value, shfl_xor(value, threads))
    return value


def warp_reduce(kind: str, value: Operand) -> Value:
    return _within_warp(kind, as_value(value), WARP_SIZE, 1)


def _in_halves(kind: str, values: list[Value]) -> Value:
    """The order of a butterfly, with no barrier between its rounds."""
    while half := len(values) // 2:
        values = [COMBINE[kind](a, b) for a, b in zip(values[:half], values[half:], strict=True)]
    return values[0]


def _across_threads(
    kind: str,
    values: list[Value],
    threads: int,
    stride: int = 1,
    workspace: Pointer | None = None,
    workspace_stride: int = 0,
    first_thread: int = 0,
    barrier_threads: int = 0,
    warps_first: bool = False,
) -> list[Value]:
    if threads <= max(WARP_SIZE, stride):
        return [_within_warp(kind, value, threads, stride) for value in values]
    assert workspace is not None
    slots, lanes = workspace.view(values[0].type), values[0].lanes
    thread = thread_idx() - first_thread

    if not warps_first:
        values = [_within_warp(kind, value, WARP_SIZE, stride) for value in values]
    # The first barrier waits until the workspace's last readers are done; the shuffles above need not wait for it.
    sync_threads(1 if barrier_threads else 0, barrier_threads)
    for index, value in enumerate(values):
        slots.store((thread + index * workspace_stride) * lanes, value)
    sync_threads(2 if barrier_threads else 0, barrier_threads)

    # The partial results lie `step` slots apart. Lanes that now hold copies of one result share them out.
    step = max(stride, WARP_SIZE)
    partials = threads // step
    if warps_first:
        totals = []
        for index, value in enumerate(values):
            others = (((thread ^ k * step) + index * workspace_stride) * lanes for k in range(1, partials))
            totals.append(_in_halves(kind, [value, *(slots.load(slot, lanes) for slot in others)]))
        return [_within_warp(kind, total, WARP_SIZE, stride) for total in totals]
    sharers = min(partials, step // stride)
    each = partials // sharers
    first = thread & ~(threads - step)
    if sharers > 1:
        first += (thread >> stride.bit_length() - 1 & sharers - 1) * (each * step)
    results = []
    for index in range(len(values)):
        total, *rest = (slots.load((first + (k * step + index * workspace_stride)) * lanes, lanes) for k in range(each))
        for partial in rest:
            total = COMBINE[kind](total, partial)
        # Copies do not change a maximum, so the whole warp may take part, which allows `redux`.
        whole_warp = stride == 1 and sharers > 4 and kind not in ("sum", "xor") and lanes == 1 and total.type.bits <= 32
        results.append(_within_warp(kind, total, WARP_SIZE if whole_warp else sharers * stride, stride))
    return results


def all_reduce(kind: str, value: Operand, threads: int, **layout: int | Pointer) -> Value:
    """Combine `value` over each group of `threads` consecutive threads, among those that are `stride` apart.

    Groups wider than a warp go through `workspace` in shared memory. It is indexed from `first_thread`, and
    `barrier_threads` threads wait at its barriers (0 for the whole block). With `warps_first`, the warps are combined
    before the lanes of each.
    """
    return _across_threads(kind, [as_value(value)], threads, **layout)[0]  # type: ignore[arg-type]


def all_reduce_batch(
    kind: str, values: Pointer, count: int, threads: int, lanes: int = 1, **layout: int | Pointer
) -> None:
    """`all_reduce` of `count` values in place, behind one pair of barriers, in slots `workspace_stride` apart."""
    loaded = [values.load(index * lanes, lanes) for index in range(count)]
    for index, result in enumerate(_across_threads(kind, loaded, threads, **layout)):  # type: ignore[arg-type]
        values.store(index * lanes, result)
