"""Shuffles, votes and a thread's place in its warp."""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.ops.math import expect_arguments
from tilelang_cutedsl.emit.rules import Rule, extern, rule
from tilelang_cutedsl.ir.arguments import bare_mask, is_full_mask
from tilelang_cutedsl.support.dtypes import BOOL, I32, U32, DType
from tilelang_cutedsl.support.python_code import Code


def mask_keyword(mask: ir.Expr) -> dict[str, Any]:
    """The full mask goes without saying."""
    return {} if is_full_mask(mask) else {"mask": bare_mask(mask)}


def _shuffle(function: str) -> Rule:
    def emit_shuffle(emit: Expressions, call: ir.Call) -> Code:
        if len(call.args) not in (3, 4):
            raise emit.unsupported("it takes a mask, a value, a lane and an optional width")
        mask, value, lane, *width = call.args
        if width and isinstance(width[0], ir.Const) and width[0].value == 32:
            width = []
        if value.dtype.kind == "handle" or value.dtype.bits * value.dtype.lanes == 24:
            raise emit.unsupported(f"{value.dtype} cannot be shuffled")
        return emit.cast(emit.call(function, value, lane, *width, **mask_keyword(mask)), value.dtype, call.dtype)

    return emit_shuffle


def _masked(function: str, result: DType) -> Rule:
    def emit_masked(emit: Expressions, call: ir.Call) -> Code:
        expect_arguments(emit, call, 2)
        return emit.cast(emit.call(function, call.args[1], **mask_keyword(call.args[0])), result, call.dtype)

    return emit_masked


def returning(function: str, result: DType) -> Rule:
    return lambda emit, call: emit.cast(emit.call(function, *call.args), result, call.dtype)


for _name in ("shfl", "shfl_up", "shfl_down", "shfl_xor"):
    _rule = rule(f"tl.{_name}_sync", f"tirx.cuda.__{_name}_sync")(_shuffle(_name))
    extern(f"__{_name}_sync", f"tl::{_name}_sync")(_rule)

for _name, _function, _result in (
    ("any", "vote_any", BOOL),
    ("all", "vote_all", BOOL),
    ("ballot", "ballot", U32),
    ("match_any", "match_any", U32),
):
    extern(f"__{_name}_sync")(rule(f"tl.{_name}_sync")(_masked(_function, _result)))


@rule("own.packed_block_index")
def _packed_block(emit: Expressions, call: ir.Call) -> Code:
    return emit.call("packed_block_idx", **call.annotations)


rule("tl.match_all_sync")(_masked("match_all", U32))
rule("tl.ballot")(returning("ballot", U32))
extern("__activemask")(rule("tl.activemask", "tirx.cuda.__activemask")(returning("active_mask", U32)))
rule("tl.get_lane_idx")(returning("lane_idx", I32))
rule("tl.get_warp_idx", "tl.get_warp_idx_sync")(returning("warp_idx", I32))
rule("tl.get_warp_group_idx")(returning("warp_group_idx", I32))
