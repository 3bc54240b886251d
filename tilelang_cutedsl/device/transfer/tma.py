"""Bulk copies by the tensor memory accelerator. Coordinates start with the fastest dimension."""

from __future__ import annotations

from collections.abc import Sequence

from tilelang_cutedsl.device.core.pointers import Pointer, Space, generic_address, shared_address
from tilelang_cutedsl.device.core.ptx import ptx, registers
from tilelang_cutedsl.device.core.values import Operand, Value, i32, u16, u32, u64
from tilelang_cutedsl.device.threads.cluster import cluster_address
from tilelang_cutedsl.device.threads.mbarrier import fence_proxy_async

__all__ = [
    "bulk_add",
    "bulk_copy_to_block",
    "bulk_load",
    "bulk_store",
    "bulk_zero",
    "prefetch_tensor_map",
    "tma_add",
    "tma_load",
    "tma_store",
    "tma_store_commit",
    "tma_store_wait",
]

_L2_POLICIES = {"normal": 0x1000 << 48, "first": 0x12F0 << 48, "last": 0x14F0 << 48}
_COMPLETES = "mbarrier::complete_tx::bytes"
_ODD_BLOCK_OF_PAIR = 1 << 24
"""The bit of a shared address that tells the two blocks of a pair apart."""


def _global_address(pointer: Pointer) -> Value:
    return pointer.to_space(Space.GLOBAL).address()


def prefetch_tensor_map(tensor_map: Pointer) -> None:
    ptx("prefetch.tensormap [$0];", generic_address(tensor_map))


def tma_load(
    tile: Pointer,
    tensor_map: Pointer,
    coordinates: Sequence[Operand],
    barrier: Pointer,
    *,
    evict: str = "normal",
    multicast: Operand | None = None,
    im2col: Sequence[Operand] = (),
    gather: bool = False,
    paired: bool = False,
) -> None:
    """Copy a tile into shared memory; its bytes complete on `barrier`.

    `multicast` is a mask of the blocks that receive it. `im2col` holds the filter's offsets. With `gather`, the
    coordinates are a column and four rows. `paired` signals the barrier of the even block of a pair.
    """
    signal = shared_address(barrier) & ~_ODD_BLOCK_OF_PAIR if paired else shared_address(barrier)
    operands = [shared_address(tile), generic_address(tensor_map), signal, *map(i32, coordinates)]
    scope = "cluster" if paired or multicast is not None else "cta"
    mode = ".im2col" if im2col else ".tile::gather4" * gather
    name = f"cp.async.bulk.tensor.{2 if gather else len(coordinates)}d{'.cta_group::2' * paired}"
    name += f".shared::{scope}.global{mode}.{_COMPLETES}"
    fields = f"[$0], [$1, {registers(3, len(coordinates))}], [$2]"
    if im2col:
        fields += ", " + registers(len(operands), len(im2col))
        operands += map(u16, im2col)
    if multicast is not None:
        name, fields = name + ".multicast::cluster", f"{fields}, ${len(operands)}"
        operands.append(u16(multicast))
    _with_policy(name, fields, operands, evict)


def tma_store(
    tensor_map: Pointer, coordinates: Sequence[Operand], tile: Pointer, *, evict: str = "normal", scatter: bool = False
) -> None:
    """With `scatter`, the coordinates are a column and four rows."""
    name = f"cp.async.bulk.tensor.{2 if scatter else len(coordinates)}d.global.shared::cta"
    operands = [generic_address(tensor_map), shared_address(tile), *map(i32, coordinates)]
    fields = f"[$0, {registers(2, len(coordinates))}], [$1]"
    _with_policy(f"{name}{'.tile::scatter4' * scatter}.bulk_group", fields, operands, evict)


def tma_add(tensor_map: Pointer, coordinates: Sequence[Operand], tile: Pointer) -> None:
    """Add a tile to the tensor, atomically for each element."""
    name = f"cp.reduce.async.bulk.tensor.{len(coordinates)}d.global.shared::cta.add.bulk_group"
    code = f"{name} [$0, {registers(2, len(coordinates))}], [$1];"
    ptx(code, generic_address(tensor_map), shared_address(tile), *map(i32, coordinates))


def _with_policy(name: str, fields: str, operands: Sequence[Value], evict: str) -> None:
    ptx(f"{name}.L2::cache_hint {fields}, ${len(operands)};", *operands, u64(_L2_POLICIES[evict]))


def bulk_load(
    to: Pointer,
    source: Pointer,
    size: Operand,
    barrier: Pointer,
    *,
    evict: str = "normal",
    multicast: Operand | None = None,
) -> None:
    """Copy `size` adjacent bytes into shared memory."""
    operands = [shared_address(to), _global_address(source), u32(size), shared_address(barrier)]
    if multicast is None:
        _with_policy(f"cp.async.bulk.shared::cta.global.{_COMPLETES}", "[$0], [$1], $2, [$3]", operands, evict)
    else:
        name = f"cp.async.bulk.shared::cluster.global.{_COMPLETES}.multicast::cluster"
        _with_policy(name, "[$0], [$1], $2, [$3], $4", [*operands, u16(multicast)], evict)


def bulk_store(to: Pointer, source: Pointer, size: Operand, *, evict: str = "normal") -> None:
    operands = [_global_address(to), shared_address(source), u32(size)]
    _with_policy("cp.async.bulk.global.shared::cta.bulk_group", "[$0], [$1], $2", operands, evict)


def bulk_add(to: Pointer, source: Pointer, size: Operand) -> None:
    """Add `size` bytes of f32 to global memory."""
    code = "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [$0], [$1], $2;"
    ptx(code, _global_address(to), shared_address(source), u32(size))


def bulk_copy_to_block(to: Pointer, source: Pointer, block: Operand, size: Operand, barrier: Pointer) -> None:
    """Copy into another block's shared memory. This counts as one arrival at that block's barrier."""
    signal = cluster_address(barrier, block)
    ptx("mbarrier.arrive.expect_tx.shared::cluster.b64 _, [$0], $1;", signal, u32(size))
    fence_proxy_async()
    code = f"cp.async.bulk.shared::cluster.shared::cta.{_COMPLETES} [$0], [$1], $2, [$3];"
    ptx(code, cluster_address(to, block), shared_address(source), u32(size), signal)


def bulk_zero(to: Pointer, size: int) -> None:
    ptx(f"st.bulk.weak.shared::cta [$0], {size}, 0;", shared_address(to))


def tma_store_commit() -> None:
    ptx("cp.async.bulk.commit_group;")


def tma_store_wait(pending: int, only_reads: bool = True) -> None:
    """Wait until at most `pending` groups of stores are left; with `only_reads`, left to read their tiles."""
    ptx(f"cp.async.bulk.wait_group{'.read' * only_reads} {pending};")
