"""The calls of earlier releases of TileLang, written so that nothing after this has to know the release."""

from __future__ import annotations

from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.compat import meanings


def modernized(call: ir.Call) -> ir.Call:
    match call.op, call.args:
        case "tl.clamp", (value, low, high):  # 0.1.15's, which gives a NaN if any of the three is one
            return ir.Call(call.dtype, "tl.min_nan", (ir.Call(call.dtype, "tl.max_nan", (value, low)), high))
        case "tl::CumSum1D::run" | "tl::CumMax1D::run" | "tl::CumSum2D::run" | "tl::CumMax2D::run", _:
            return _scan(call)
        case "tl::AllReduce::run" | "tl::AllReduce::run_batch", (_, _) if meanings.SUMS_WARPS_FIRST:
            return replace(call, annotations={"warps_first": True})
        case "tl.atomic_max_elem_op" | "tl.atomic_min_elem_op", _ if meanings.EXTREMA_RETURN_BY_TYPE:
            has_value = call.dtype.kind not in ("handle", "void") and call.dtype.lanes == 1
            return replace(call, op=call.op.replace("_elem", "_ret_elem")) if has_value else call
    return call


def _scan(call: ir.Call) -> ir.Call:
    if len(call.args) == 4:  # 0.1.12's matrix. `scan-windows` has refused one whose rows have gaps.
        call = replace(call, args=(*call.args, call.args[3], call.args[3]))
    # TileLang gives the call its element's type. One that a user wrote has no value, and means the first threads.
    if meanings.SCANS_LOSE_FIRST_THREAD and call.dtype.kind not in ("handle", "void"):
        return replace(call, annotations={"starts_anywhere": True})
    return call
