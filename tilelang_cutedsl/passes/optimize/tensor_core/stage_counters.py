"""Shorten the path from one step of a pipelined loop to the next, during which the tensor cores idle.

TileLang finds a step's stage as `k % 3` and its phase as `k % 6 / 3`: some twenty dependent instructions. Counters
that wrap round need three. A loop that only issues copies is also kept rolled: LLVM takes inline PTX to be short and
would repeat it dozens of times, filling the instruction cache that it shares with the warps that compute.

Precondition: the loop counts up in ones from a constant, and what is divided is never negative.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import asynchrony
from tilelang_cutedsl.passes.base import Context, optional
from tilelang_cutedsl.support.dtypes import BOOL, HANDLE, I32


class _Ring(NamedTuple):
    """The position of `k + offset` in a ring of `stages`."""

    offset: int
    stages: int


@optional("stage-counters")
def count_stages(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    if not any(ir.traits(call).awaits is ir.Queue.BULK_LOAD for call in context.facts.calls):
        return kernel
    return ir.rewrite_statements(kernel, lambda stmt: _pipeline(stmt, context) if isinstance(stmt, ir.For) else stmt)


def _pipeline(loop: ir.For, context: Context) -> ir.For | ir.Block:
    if loop.unroll or not asynchrony.awaits(loop, ir.Queue.BULK_LOAD):
        return loop
    # Unrolling may be what keeps an array in registers.
    has_arrays = any(isinstance(node, ir.Var) and node.scope == "local" for node in ir.walk(loop))
    if not has_arrays and asynchrony.starts(loop, ir.Queue.BULK_LOAD):
        context.applied("a loop that only copies stays rolled", loop.location)
        loop = replace(loop, unroll=1)
    match loop:
        case ir.For(start=ir.Const(value=start), step=ir.Const(value=1)) if loop.var.dtype == I32:
            counted = _with_counters(loop, int(start))
            if len(counted) > 1:
                context.applied("the stage and its phase are counted", loop.location)
            else:
                context.declined("the stage costs no division, or the dividend may be negative", loop.location)
            return counted
    context.declined("the loop does not count in ones from a constant", loop.location)
    return loop


def _with_counters(loop: ir.For, start: int) -> ir.Block:
    counters: dict[_Ring, tuple[ir.Var, ir.Var]] = {}

    def ring_of(node: ir.Node) -> _Ring | None:
        match node:
            case ir.Binary(op="rem" | "%", b=ir.Const(value=int(stages))) if stages > 0 and stages & (stages - 1):
                offset = _offset(node.a, loop.var)
                return None if offset is None or start + offset < 0 else _Ring(offset, stages)
        return None

    def stage_and_phase(ring: _Ring) -> tuple[ir.Var, ir.Var]:
        return counters.setdefault(ring, (ir.Var(I32, "stage"), ir.Var(I32, "phase")))

    def substitute(node: ir.Node) -> ir.Node:
        match node:
            case ir.Binary(op="div" | "//", b=ir.Const(value=int(stages))):
                if (twice := ring_of(node.a)) and twice.stages == 2 * stages:
                    return stage_and_phase(twice._replace(stages=stages))[1]
        return stage_and_phase(ring)[0] if (ring := ring_of(node)) else ir.map_children(node, substitute)

    body = ir.map_children(loop, substitute).body
    before: list[ir.Stmt] = []
    first: list[ir.Stmt] = []
    for (offset, stages), (stage, phase) in counters.items():
        laps, position = divmod(start + offset, stages)
        wraps = ir.Binary(BOOL, "==", stage, _int(stages - 1))
        for var, initial, following in (
            (stage, position, ir.Select(I32, wraps, _int(0), ir.Binary(I32, "+", stage, _int(1)))),
            (phase, laps & 1, ir.Binary(I32, "^", phase, ir.Cast(I32, wraps))),
        ):
            # Counting at the top of the body leaves `continue` nothing to skip.
            counter = ir.Var(HANDLE, f"next_{var.name}", I32, "local.var")
            before.append(ir.Alloc(counter, 1, _int(initial)))
            first += ir.Bind(var, ir.Load(I32, counter, _int(0))), ir.Store(counter, _int(0), following)
    return (*before, ir.updated(loop, body=(*first, *body)))


def _offset(value: ir.Expr, index: ir.Var) -> int | None:
    """The constant c for which `value` is `index + c`."""
    match value:
        case ir.Binary(op="+" | "-", b=ir.Const(value=int(constant))) if value.a is index:
            return constant if value.op == "+" else -constant
    return 0 if value is index else None


def _int(value: int) -> ir.Const:
    return ir.Const(I32, value)
