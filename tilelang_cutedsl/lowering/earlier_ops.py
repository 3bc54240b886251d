"""The calls of earlier releases of TileLang, written so that nothing after this has to know the release."""

from __future__ import annotations

from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.compat import meanings


def modernized(call: ir.Call) -> ir.Call:
    match call.op, call.args:
        case "tl.clamp", (value, low, high):  # 0.1.15's, which gives a NaN if any of the three is one
            return ir.Call(call.dtype, "tl.min_nan", (ir.Call(call.dtype, "tl.max_nan", (value, low)), high))
        case "tl::CumSum2D::run" | "tl::CumMax2D::run", (_, _, _, width):  # 0.1.12's, whose rows have no gaps
            return replace(call, args=(*call.args, width, width))
        case "tl::AllReduce::run" | "tl::AllReduce::run_batch", (_, _) if meanings.SUMS_WARPS_FIRST:
            return replace(call, annotations={"warps_first": True})
        case "tl.atomic_max_elem_op" | "tl.atomic_min_elem_op", _ if meanings.EXTREMA_RETURN_BY_TYPE:
            has_value = call.dtype.kind not in ("handle", "void") and call.dtype.lanes == 1
            return replace(call, op=call.op.replace("_elem", "_ret_elem")) if has_value else call
    return call
