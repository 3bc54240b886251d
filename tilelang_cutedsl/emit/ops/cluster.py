"""Clusters of blocks, and the order in which blocks take their tiles."""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.hardware import arguments, element, place, require_sm
from tilelang_cutedsl.emit.rules import Rule, extern, rule
from tilelang_cutedsl.support.dtypes import I32, U32
from tilelang_cutedsl.support.python_code import Code


def _plain(function: str, **keywords: Any) -> Rule:
    def emit_call(emit: Expressions, call: ir.Call) -> Code:
        require_sm(emit, 90)
        return emit.call(function, **keywords)

    return emit_call


for _name, _rule in {
    "cluster_arrive": _plain("cluster_arrive"),
    "cluster_arrive_relaxed": _plain("cluster_arrive", relaxed=True),
    "cluster_wait": _plain("cluster_wait"),
    "cluster_sync": _plain("cluster_sync"),
}.items():
    extern(f"tl::{_name}")(rule(f"tl.{_name}")(_rule))


@rule("tl.block_rank_in_cluster")
@extern("tl::block_rank_in_cluster")
def _rank(emit: Expressions, call: ir.Call) -> Code:
    require_sm(emit, 90)
    return emit.cast(emit.call("block_rank_in_cluster"), I32, call.dtype)


@rule("tl.ptx_cluster_store")
def _store(emit: Expressions, call: ir.Call) -> Code:
    require_sm(emit, 90)
    buffer, value, block, index = arguments(emit, call, 4)
    if emit.pointee(buffer).bits < 8:
        raise emit.unsupported("elements of another block's shared memory must be at least a byte wide")
    return emit.call("cluster_store", element(emit, buffer, index), emit.value(value, emit.pointee(buffer)), block)


@rule("tl.clc_try_cancel", "tl.clc_try_cancel_multicast")
def _try_cancel(emit: Expressions, call: ir.Call) -> Code:
    multicast = call.op.endswith("multicast")
    require_sm(emit, 100, specific=multicast)
    response, barrier = (place(emit, argument) for argument in arguments(emit, call, 2))
    return emit.call("try_cancel_cluster", response, barrier, multicast=multicast)


@rule("tl.clc_is_canceled")
def _was_cancelled(emit: Expressions, call: ir.Call) -> Code:
    require_sm(emit, 100)
    return emit.cast(emit.call("was_cluster_cancelled", place(emit, call.args[0])), I32, call.dtype)


@rule("tl.clc_get_first_ctaid_x", "tl.clc_get_first_ctaid_y", "tl.clc_get_first_ctaid_z")
def _cancelled_block(emit: Expressions, call: ir.Call) -> Code:
    require_sm(emit, 100)
    return emit.cast(emit.call("cancelled_block_idx", place(emit, call.args[0]), call.op[-1]), U32, call.dtype)


@rule("own.swizzled_block_index")
def _swizzled_block_index(emit: Expressions, call: ir.Call) -> Code:
    keywords = {**call.annotations, "grid": emit.geometry.grid[:2]}
    if emit.kernel.cluster and emit.kernel.cluster[0] > 1:
        keywords["cluster"] = emit.kernel.cluster[0]
    return emit.call("swizzled_block_idx", keywords.pop("axis"), **keywords)
