"""Cumulative sums and maxima."""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.ops.reduce import template_integer
from tilelang_cutedsl.emit.rules import extern
from tilelang_cutedsl.support.python_code import Code


@extern(*(f"tl::Cum{kind}{rank}D::run" for kind in ("Sum", "Max") for rank in (1, 2)))
def _scan(emit: Expressions, call: ir.Call) -> Code:
    kind, is_matrix = "sum" if "Sum" in call.op else "max", "2D" in call.op
    threads, *rest = [template_integer(emit, argument) for argument in call.template] + [0, 0, 0]
    axis, reverse, first_thread = rest[:3] if is_matrix else (0, *rest[:2])
    if threads < 32 or threads % 32:
        raise emit.unsupported(f"a scan needs whole warps, not {threads} threads")
    element = emit.pointee(call.args[0])
    if element.bits < 8 or element != emit.pointee(call.args[1]):
        raise emit.unsupported(f"{element} cannot be scanned into {emit.pointee(call.args[1])}")
    period = threads if call.annotations.get("starts_anywhere") else 0
    optional = {"reverse": bool(reverse), "first_thread": first_thread, "period": period}
    keywords = {key: value for key, value in optional.items() if value}
    if not is_matrix:
        return emit.call("scan", kind, *call.args, **keywords)
    return emit.call(
        "scan_2d", kind, *call.args[:2], call.args[2:4], call.args[4:], axis=axis, threads=threads, **keywords
    )
