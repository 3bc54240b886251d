"""Start a step's second product together with the next step's first, in a loop that computes between the two.

In attention, a warpgroup then keeps the tensor cores busy for one long stretch and leaves them for another, which the
other warpgroups fill. As written, it takes them twice a step and waits each time.

Precondition: the pipeline is TileLang's own, with two stages or more, so the producer does not need the delayed release
to fill the next step. The delayed product shares no registers with what it passes, and that writes no memory.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts, asynchrony, loops
from tilelang_cutedsl.analysis.aliases import is_barrier, is_private
from tilelang_cutedsl.artifact import KernelInfo
from tilelang_cutedsl.passes.base import Context, Knob, optional
from tilelang_cutedsl.support.dtypes import BOOL, F32, HANDLE, I32

COLUMNS = Knob("columns", 128, range(8, 257), tried=(64,))
"""The fewest of the second product. A narrower one hides too little to pay for the registers."""
_COMMIT, _WAIT, _FENCE = "tl.warpgroup_commit_batch", "tl.warpgroup_wait", "tl.warpgroup_fence_operand"
_FEWEST_TURNS = 4


class _Step(NamedTuple):
    """A loop's body. Each product is started, and then finished by a wait, fences and releases."""

    first: ir.Block
    first_done: ir.Block
    between: ir.Block
    second: ir.Block
    second_done: ir.Block


def _spills(built: KernelInfo) -> str | None:
    return f"with both products in flight it has {built.local_bytes} bytes of stack" if built.local_bytes else None


@optional("delayed-products", knobs=(COLUMNS,), is_tuned=True, undo_if=_spills)
def delay_products(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    def delay(loop: ir.Stmt) -> ir.Stmt | ir.Block:
        if not isinstance(loop, ir.For) or (step := _parts(loop.body)) is None:
            return loop
        if obstacle := _obstacle(loop, step, context.facts):
            context.declined(obstacle, loop.location)
            return loop
        if asynchrony.widest_product(step.second) < (fewest := context.value(COLUMNS)):
            context.declined(f"the second product has under {fewest} columns", loop.location)
            return loop
        context.applied("the second product starts with the next step's first", loop.location)
        return _rotated(loop, step, context.facts)

    return ir.rewrite_statements(kernel, delay) if context.facts.has_call(_COMMIT) else kernel


def _op(stmt: ir.Stmt) -> str:
    return stmt.value.op if isinstance(stmt, ir.Evaluate) and isinstance(stmt.value, ir.Call) else ""


def _releases(block: ir.Block) -> list[ir.Call]:
    return [call for call in ir.calls(block) if ir.traits(call).releases]


def _parts(body: ir.Block) -> _Step | None:
    commits = [place + 1 for place, stmt in enumerate(body) if _op(stmt) == _COMMIT]
    if len(commits) != 2 or sum(call.op == _COMMIT for call in ir.calls(body)) != 2:
        return None
    first_end, second_end = (_end_of_wait(body, start) for start in commits)
    if first_end is None or second_end != len(body):
        return None
    second = commits[1]
    while second > first_end and _only_starts_a_product(body[second - 1]):
        second -= 1
    cuts = 0, commits[0], first_end, second, commits[1], len(body)
    step = _Step(*(body[start:end] for start, end in itertools.pairwise(cuts)))
    return step if step.between else None


def _end_of_wait(body: ir.Block, start: int) -> int | None:
    match body[start:]:
        case (ir.Evaluate(value=ir.Call(op=op, args=(ir.Const(value=0),))), *_) if op == _WAIT:
            ends = range(start + 1, len(body))
            finishes = (_op(body[end]) == _FENCE or (_op(body[end]) and _releases(body[end : end + 1])) for end in ends)
            return next((end for end, is_part in zip(ends, finishes, strict=True) if not is_part), len(body))
    return None


def _only_starts_a_product(stmt: ir.Stmt) -> bool:
    match stmt:
        case ir.For():
            return all(map(_only_starts_a_product, stmt.body))
        case ir.Evaluate(value=ir.Call() as call):
            traits = ir.traits(call)
            is_for_the_warpgroup = traits.uses_tensor_cores and traits.convergent != ir.Scope.WARP
            return is_for_the_warpgroup or traits.awaits is ir.Queue.BULK_LOAD
    return isinstance(stmt, ir.Alloc) and is_private(stmt.var)


def _obstacle(loop: ir.For, step: _Step, facts: Facts) -> str | None:
    if facts.kernel.manages_barriers or not asynchrony.awaits(step.first, ir.Queue.BULK_LOAD):
        return "the pipeline is not one that TileLang made with TMA"
    releases = _releases(step.second_done)
    if not _releases(step.first_done) or not releases or not all(loop.var in ir.walk(call) for call in releases):
        return "the products do not each have a tile of their own, in two stages or more"
    is_counted = isinstance(loop.step, ir.Const) and loop.step.value == 1 and loop.var.dtype == I32
    if not is_counted or loop.unroll or (loops.turns(loop) or _FEWEST_TURNS) < _FEWEST_TURNS:
        return "the loop is short, or does not count in ones"
    if any(isinstance(stmt, (ir.Jump, ir.While)) for stmt in ir.statements(loop)):
        return "the loop has a jump"
    if asynchrony.starts(step.between, ir.Queue.PRODUCT) or asynchrony.awaits(step.first, ir.Queue.PRODUCT):
        return "the loop has other products"
    passed, delayed = facts.effects.of(step.first), facts.effects.of((*step.second, *step.second_done))
    if any(op.convergent > ir.Scope.WARPGROUP or op.may_trap for op in passed.ops) or any(
        not (is_private(buffer) or is_barrier(buffer)) for buffer in passed.writes | delayed.writes
    ):
        return "the start of a step writes memory, or waits for other threads"
    overlaps = facts.effects.overlaps
    pairs = ((passed.writes, delayed.reads | delayed.writes), (delayed.writes, passed.reads))
    if any(overlaps(filter(is_private, written), filter(is_private, used)) for written, used in pairs):
        return "the second product shares registers with the start of the next step"
    early, late = (*step.first, *step.first_done, *step.between), (*step.second, *step.second_done)
    named = {stmt.var for stmt in early if isinstance(stmt, (ir.Bind, ir.Alloc))}
    return None if named.isdisjoint(ir.walk(late)) else "the second product uses a value of its own step"


def _rotated(loop: ir.For, step: _Step, facts: Facts) -> ir.Block:
    def at(turn: ir.Expr, block: ir.Block) -> ir.Block:
        return ir.rewrite(block, lambda node: turn if node is loop.var else node)

    def plus(value: ir.Expr, number: int) -> ir.Expr:
        if isinstance(value, ir.Const):
            return ir.Const(I32, value.value + number)
        return ir.Binary(I32, "+" if number > 0 else "-", value, ir.Const(I32, abs(number)))

    names: list[ir.Stmt] = []

    def named(value: ir.Expr, name: str) -> ir.Expr:
        if isinstance(value, (ir.Const, ir.Var)):
            return value
        names.append(bind := ir.Bind(ir.Var(I32, name), value, location=loop.location))
        return bind.var

    start, stop, previous = named(loop.start, "first_step"), named(loop.stop, "steps"), plus(loop.var, -1)
    wait, *first_done = step.first_done
    assert isinstance(wait, ir.Evaluate)
    wait_for_first = replace(wait, value=ir.updated(wait.value, args=(ir.Const(I32, 1),)))
    second, second_done = at(previous, step.second), at(previous, step.second_done)
    body = (*step.first, *second, wait_for_first, *first_done, *second_done, *step.between)
    whole = (
        *_hidden_from_folding(loop, facts),
        *ir.with_fresh_names(at(start, (*step.first, *step.first_done, *step.between))),
        replace(loop, start=plus(start, 1), stop=stop, body=body),
        *ir.with_fresh_names(at(plus(stop, -1), (*step.second, *step.second_done))),
    )
    if facts.ranges.of(loop.start).high < facts.ranges.of(loop.stop).low:
        return (*names, *whole)
    return (*names, ir.If(ir.Binary(BOOL, "<", start, stop), whole, location=loop.location))


def _hidden_from_folding(loop: ir.For, facts: Facts) -> Iterator[ir.Stmt]:
    """In the first step's copy LLVM would fold the initial values, and so make other FMAs than in the loop."""
    effects, inside = facts.effects.of(loop), set(ir.statements(loop))
    for var, array in facts.definitions.items():
        is_carried = var in effects.reads and var in effects.writes and array not in inside
        if isinstance(array, ir.Alloc) and array.size and is_carried and is_private(var) and var.pointee == F32:
            operands = ir.Text(HANDLE, "float32"), var, ir.Const(I32, 0), ir.Const(I32, array.size)
            yield ir.Evaluate(ir.Call(HANDLE, _FENCE, operands), location=loop.location)
