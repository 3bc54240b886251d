"""Warp specialisation: electing one thread, and moving registers between warpgroups."""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.hardware import arguments, require_sm
from tilelang_cutedsl.emit.rules import rule
from tilelang_cutedsl.support.dtypes import BOOL
from tilelang_cutedsl.support.python_code import Code


@rule("tl.tl_shuffle_elect")
def _elect(emit: Expressions, call: ir.Call) -> Code:
    require_sm(emit, 90)
    return emit.cast(emit.call("elect_one", emit.integer(call.args[0])), BOOL, call.dtype)


@rule("tl.set_max_nreg")
def _set_registers(emit: Expressions, call: ir.Call) -> Code:
    require_sm(emit, 90, specific=True)
    count, grows = map(emit.integer, arguments(emit, call, 2))
    if count not in range(24, 257, 8):
        raise emit.unsupported(f"the number of registers must be a multiple of 8 from 24 to 256, not {count}")
    return emit.call("request_registers" if grows else "release_registers", count)


@rule("tl.no_set_max_nreg", "tl.annotate_producer_reg_dealloc", "tl.annotate_consumer_reg_alloc")
def _hint_for_lowering(emit: Expressions, call: ir.Call) -> None:
    """Lowering has already acted on it."""
