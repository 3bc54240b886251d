"""Bulk copies. TileLang uses one op for tiles of a tensor map and for adjacent bytes; the arguments tell them apart."""

from __future__ import annotations

from collections.abc import Sequence

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.hardware import arguments, chosen, place, require_sm
from tilelang_cutedsl.emit.rules import extern, rule
from tilelang_cutedsl.support.dtypes import F32, HANDLE
from tilelang_cutedsl.support.python_code import Code

_EVICTION_ORDERS = ("", "first", "last")
_MAX_RANK = 5


def _evict(emit: Expressions, policy: ir.Expr) -> str:
    if (number := emit.integer(policy)) not in range(len(_EVICTION_ORDERS)):
        raise emit.unsupported(f"there is no eviction policy {number}")
    return _EVICTION_ORDERS[number]


def _is_tensor_map(value: ir.Expr) -> bool:
    return isinstance(value, ir.Var) and value.scope == "grid_constant"


def _tensor_map(emit: Expressions, value: ir.Expr) -> ir.Expr:
    if value.dtype != HANDLE:
        raise emit.unsupported(f"expected a tensor map, not a value of type {value.dtype}")
    return value


def _load_tile(emit: Expressions, operands: Sequence[ir.Expr], policy: ir.Expr, **keywords: object) -> Code:
    tensor_map, barrier, tile, *coordinates = operands
    places = place(emit, tile), _tensor_map(emit, tensor_map), coordinates, place(emit, barrier)
    return emit.call("tma_load", *places, **chosen(evict=_evict(emit, policy), **keywords))


def _load_bytes(emit: Expressions, call: ir.Call, count: int) -> Code:
    to, source, barrier, size, *mask, policy = arguments(emit, call, count)
    keywords = chosen(evict=_evict(emit, policy), multicast=mask and mask[0])
    return emit.call("bulk_load", place(emit, to), place(emit, source), size, place(emit, barrier), **keywords)


@rule("tl.tma_load")
def _load(emit: Expressions, call: ir.Call) -> Code:
    paired = bool(call.annotations.get("use_2cta"))
    require_sm(emit, 90)
    if paired:
        require_sm(emit, 100, 110, specific=True)
    *operands, policy = arguments(emit, call, 5, 4 + _MAX_RANK)
    if _is_tensor_map(operands[0]):
        return _load_tile(emit, operands, policy, paired=paired)
    if paired:
        raise emit.unsupported("a copy for a pair of blocks needs a tensor map")
    return _load_bytes(emit, call, 5)


@rule("tl.tma_load_multicast")
def _load_multicast(emit: Expressions, call: ir.Call) -> Code:
    require_sm(emit, 90)
    tensor_map, barrier, tile, mask, *coordinates, policy = arguments(emit, call, 6, 5 + _MAX_RANK)
    if not _is_tensor_map(tensor_map):
        return _load_bytes(emit, call, 6)
    return _load_tile(emit, (tensor_map, barrier, tile, *coordinates), policy, multicast=mask)


@rule("tl.tma_load_im2col")
def _load_im2col(emit: Expressions, call: ir.Call) -> Code:
    require_sm(emit, 90)
    *operands, offset_w, offset_h, policy = arguments(emit, call, 10)
    return _load_tile(emit, operands, policy, im2col=(offset_w, offset_h))


@rule("tl.tma_load_gather4")
def _gather(emit: Expressions, call: ir.Call) -> Code:
    require_sm(emit, 100)
    *operands, policy = arguments(emit, call, 9)
    return _load_tile(emit, operands, policy, gather=True)


@rule("tl.tma_store")
def _store(emit: Expressions, call: ir.Call) -> Code:
    require_sm(emit, 90)
    to, tile, *coordinates, adds, policy = arguments(emit, call, 5, 4 + _MAX_RANK)
    keywords = chosen(evict=_evict(emit, policy))
    if _is_tensor_map(to):
        if emit.integer(adds):
            return emit.call("tma_add", to, coordinates, place(emit, tile))
        return emit.call("tma_store", to, coordinates, place(emit, tile), **keywords)
    size = arguments(emit, call, 5)[2]
    if not emit.integer(adds):
        return emit.call("bulk_store", place(emit, to), place(emit, tile), size, **keywords)
    if emit.pointee(to) != F32:
        raise emit.unsupported(f"without a tensor map only f32 can be added, not {emit.pointee(to)}")
    return emit.call("bulk_add", place(emit, to), place(emit, tile), size)


@rule("tl.tma_store_scatter4")
def _scatter(emit: Expressions, call: ir.Call) -> Code:
    require_sm(emit, 100, 110, specific=True)
    tensor_map, tile, *coordinates, policy = arguments(emit, call, 8)
    keywords = chosen(evict=_evict(emit, policy), scatter=True)
    return emit.call("tma_store", _tensor_map(emit, tensor_map), coordinates, place(emit, tile), **keywords)


@rule("tl.tma_store_cluster")
def _copy_to_block(emit: Expressions, call: ir.Call) -> Code:
    require_sm(emit, 90)
    to, source, block, size, barrier = arguments(emit, call, 5)
    while isinstance(size, ir.Cast) and isinstance(size.value, (ir.Cast, ir.Const)):
        size = size.value
    if isinstance(size, ir.Const) and size.value % 16:
        raise emit.unsupported(f"a bulk copy moves a multiple of 16 bytes, not {size.value}")
    return emit.call("bulk_copy_to_block", place(emit, to), place(emit, source), block, size, place(emit, barrier))


@rule("tl.ptx_st_bulk_shared")
def _zero(emit: Expressions, call: ir.Call) -> Code:
    require_sm(emit, 100)
    to, size, value = arguments(emit, call, 3)
    if emit.integer(value):
        raise emit.unsupported("a bulk fill can only write zeros")
    return emit.call("bulk_zero", place(emit, to), emit.integer(size))


@rule("tl.tma_store_arrive")
@extern("tl::tma_store_arrive")
def _commit(emit: Expressions, call: ir.Call) -> Code:
    require_sm(emit, 90)
    return emit.call("tma_store_commit")


@rule("tl.tma_store_wait")
def _wait(emit: Expressions, call: ir.Call) -> Code:
    require_sm(emit, 90)
    pending, *only_reads = map(emit.integer, arguments(emit, call, 1, 2))
    return emit.call("tma_store_wait", pending, **({} if all(only_reads) else {"only_reads": False}))


@rule("tl.prefetch_tma_descriptor")
@extern("tl::prefetch_tma_descriptor")
def _prefetch(emit: Expressions, call: ir.Call) -> Code:
    require_sm(emit, 90)
    return emit.call("prefetch_tensor_map", _tensor_map(emit, *arguments(emit, call, 1)))
