"""A `for` whose body may change its bound becomes a `while`, because CUDA C reads the bound again on every turn.

The change may be a store, a write through a pointer or by imported C, or another thread's before a barrier.
"""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.base import Context, required
from tilelang_cutedsl.support.dtypes import BOOL, HANDLE, I32


@required("moving-bounds")
def reread_moving_bounds(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    def visit(loop: ir.Stmt) -> ir.Stmt | ir.Block:
        if not isinstance(loop, ir.For) or not any(isinstance(x, (ir.Load, ir.Call)) for x in ir.walk(loop.stop)):
            return loop
        effects = context.facts.effects
        if not effects.may_change(loop.body, effects.of(loop.stop).reads):
            return loop
        context.applied("the loop may change its bound, which is read again at each turn", loop.location)
        return _as_while(loop)

    return ir.rewrite_statements(kernel, visit)


def _as_while(loop: ir.For) -> ir.Block:
    dtype, zero, at = loop.var.dtype, ir.Const(I32, 0), loop.location
    counter = ir.Var(HANDLE, f"next_{loop.var.name}", dtype, "local.var")
    advance = (
        ir.Bind(loop.var, ir.Load(dtype, counter, zero), location=at),
        ir.Store(counter, zero, ir.Binary(dtype, "+", loop.var, loop.step), location=at),
    )
    goes_on = ir.Binary(BOOL, "<", ir.Load(dtype, counter, zero), loop.stop)
    return ir.Alloc(counter, 1, loop.start, location=at), ir.While(goes_on, advance + loop.body, location=at)
