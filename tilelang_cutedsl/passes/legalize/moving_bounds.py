"""A `for` whose body may change its bound or step becomes a `while`, because CUDA C reads them again on every turn.

The change may be a store, a write through a pointer or by imported C, or another thread's before a barrier or an atomic
load.
"""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.passes.base import Context, required
from tilelang_cutedsl.support.dtypes import BOOL, HANDLE, I32


@required("moving-bounds")
def reread_moving_bounds(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    def visit(loop: ir.Stmt) -> ir.Stmt | ir.Block:
        if not isinstance(loop, ir.For):
            return loop
        if _moves(loop.step, loop, context.facts):
            context.applied("the loop may change its step, which is read again at each turn", loop.location)
            return _with_late_step(loop)
        if not _moves(loop.stop, loop, context.facts):
            return loop
        context.applied("the loop may change its bound, which is read again at each turn", loop.location)
        return _as_while(loop)

    return ir.rewrite_statements(kernel, visit)


def _moves(bound: ir.Expr, loop: ir.For, facts: Facts) -> bool:
    """A bound that only changes itself, as an atomic addition does, is read once: the loop might never reach it."""
    if not any(isinstance(node, (ir.Load, ir.Call)) for node in ir.walk(bound)):
        return False
    own = facts.effects.of(bound)
    return facts.effects.may_change(loop.body if own.writes else (*loop.body, ir.Evaluate(bound)), own.reads)


def _with_late_step(loop: ir.For) -> ir.Block:
    """Each turn but the first begins with the step of the one before, which leaves `continue` nothing to skip."""
    dtype, zero, true, at = loop.var.dtype, ir.Const(I32, 0), ir.Const(BOOL, 1), loop.location
    counter, started = ir.Var(HANDLE, "counter", dtype, "local.var"), ir.Var(HANDLE, "started", BOOL, "local.var")
    count = ir.Load(dtype, counter, zero)
    step = ir.Store(counter, zero, ir.Binary(dtype, "+", count, loop.step), location=at)
    advance = (
        ir.If(ir.Load(BOOL, started, zero), (step,), location=at),
        ir.Store(started, zero, true, location=at),
        ir.If(ir.Binary(BOOL, "<=", loop.stop, count), (ir.Jump("break"),), location=at),
        ir.Bind(loop.var, count, location=at),
    )
    state = ir.Alloc(counter, 1, loop.start, location=at), ir.Alloc(started, 1, ir.Const(BOOL, 0), location=at)
    return *state, ir.While(true, advance + loop.body, location=at)


def _as_while(loop: ir.For) -> ir.Block:
    dtype, zero, at = loop.var.dtype, ir.Const(I32, 0), loop.location
    counter = ir.Var(HANDLE, f"next_{loop.var.name}", dtype, "local.var")
    advance = (
        ir.Bind(loop.var, ir.Load(dtype, counter, zero), location=at),
        ir.Store(counter, zero, ir.Binary(dtype, "+", loop.var, loop.step), location=at),
    )
    goes_on = ir.Binary(BOOL, "<", ir.Load(dtype, counter, zero), loop.stop)
    return ir.Alloc(counter, 1, loop.start, location=at), ir.While(goes_on, advance + loop.body, location=at)
