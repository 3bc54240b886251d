"""Reductions across threads."""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.rules import extern, rule
from tilelang_cutedsl.support.cpp_names import parse_cpp_name
from tilelang_cutedsl.support.dtypes import BF16, F16, F32, DType
from tilelang_cutedsl.support.python_code import Code

_KINDS = {
    "SumOp": "sum",
    "MaxOp": "max",
    "MinOp": "min",
    "MaxOpNan": "max_nan",
    "MinOpNan": "min_nan",
    "BitAndOp": "and",
    "BitOrOp": "or",
    "BitXorOp": "xor",
}
_PAIRS = {"bf16x2": BF16, "fp16x2": F16, "f32x2": F32}


@rule(*(f"tl.warp_reduce_{kind}" for kind in ("sum", "max", "min", "bitand", "bitor")))
def _warp_reduce(emit: Expressions, call: ir.Call) -> Code:
    kind = call.op.removeprefix("tl.warp_reduce_").removeprefix("bit")
    if kind in ("and", "or") and call.args[0].dtype.is_float:
        raise emit.unsupported(f"it needs integers, not {call.args[0].dtype}")
    return emit.cast(emit.call("warp_reduce", kind, call.args[0]), call.args[0].dtype, call.dtype)


def template_integer(emit: Expressions, text: str) -> int:
    if text in ("true", "false"):
        return int(text == "true")
    if not text.isdigit():
        raise emit.unsupported(f"the template argument {text} is not a number")
    return int(text)


@extern("tl::AllReduce::run", "tl::AllReduce::run_batch")
def _all_reduce(emit: Expressions, call: ir.Call) -> Code:
    defaults = ("", "", "", "0", "tl::SyncThreadsBarrier", "1", "0")
    reducer, *sizes, barrier, count, workspace_stride = (*call.template, *defaults[len(call.template) :])
    threads, stride, first_thread = (template_integer(emit, size) for size in sizes)
    if threads & (threads - 1) or stride & (stride - 1) or not 0 < stride <= threads:
        raise emit.unsupported(f"reducing {threads} threads at a stride of {stride} needs powers of two")
    operation, _, pair = reducer.removeprefix("tl::").partition("_")
    if operation not in _KINDS:
        raise emit.unsupported(f"{reducer} is not a reduction that this backend knows")

    is_batch = call.op == "tl::AllReduce::run_batch"
    element: DType = _PAIRS[pair] if pair else emit.pointee(call.args[0]) if is_batch else call.args[0].dtype
    # Only the 16-bit floats have a form that propagates NaN.
    kind = _KINDS[operation] if element.element in (F16, BF16) else _KINDS[operation].removesuffix("_nan")
    layout: dict[str, Any] = {"stride": stride} if stride > 1 else {}
    if threads > max(32, stride):
        if len(call.args) < 2:
            raise emit.unsupported("a reduction over more than one warp needs a workspace")
        waiting = parse_cpp_name(barrier).template
        optional = {
            "workspace_stride": template_integer(emit, workspace_stride),
            "first_thread": first_thread,
            "barrier_threads": template_integer(emit, waiting[0]) if waiting else 0,
            # Only a float sum shows its order.
            "warps_first": kind == "sum" and element.is_float and call.annotations.get("warps_first"),
        }
        layout |= {"workspace": call.args[1]} | {key: value for key, value in optional.items() if value}
    if not is_batch:
        return emit.cast(emit.call("all_reduce", kind, call.args[0], threads, **layout), element, call.dtype)
    values, lanes = emit.pointer(call.args[0], element), {"lanes": 2} if pair else {}
    return emit.call("all_reduce_batch", kind, values, template_integer(emit, count), threads, **lanes, **layout)
