"""Wait for a tile that TMA loads before a pipeline, also when the pipeline takes no step.

TileLang waits for it in the first step only. With no step, the load is still under way when later code reads the tile,
or has put another in its place, as attention over no keys does with its output.
"""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.passes.base import Context, required

_ELECT = "tl.tl_shuffle_elect"


@required("preloads")
def await_preloads(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    if kernel.manages_barriers or not any(ir.traits(call).starts is ir.Queue.BULK_LOAD for call in context.facts.calls):
        return kernel
    return ir.updated(kernel, body=_with_waits(kernel.body, context))


def _with_waits(block: ir.Block, context: Context) -> ir.Block:
    """Loads in a loop are left alone, since their barriers have more than one phase."""
    done: list[ir.Stmt] = []
    rest = list(block)
    while rest:
        stmt = rest.pop(0)
        if isinstance(stmt, ir.If):
            for wait in _waits_for(stmt, tuple(rest), context.facts):
                rest = list(_Awaiter(wait, context).block(tuple(rest)))
            stmt = ir.updated(
                stmt, then=_with_waits(stmt.then, context), otherwise=_with_waits(stmt.otherwise, context)
            )
        done.append(stmt)
    return tuple(done)


def _waits_for(branch: ir.If, later: ir.Block, facts: Facts) -> list[ir.Call]:
    """One for each barrier that one thread arrives at here, and nobody elsewhere. Such a wait may be repeated."""
    if not (isinstance(branch.condition, ir.Call) and branch.condition.op == _ELECT):
        return []
    calls = (stmt.value for stmt in branch.then if isinstance(stmt, ir.Evaluate) and isinstance(stmt.value, ir.Call))
    barriers = [call.args[0] for call in calls if ir.traits(call).releases and _is_only_arrival(call, facts)]
    waits = [call for call in ir.calls(later) if ir.traits(call).awaits is ir.Queue.BULK_LOAD]
    found = (next((wait for wait in waits if ir.is_same(wait.args[0], barrier)), None) for barrier in barriers)
    return [wait for wait in found if wait and isinstance(wait.args[1], ir.Const)]


def _is_only_arrival(arrival: ir.Call, facts: Facts) -> bool:
    barrier = arrival.args[0]
    if not isinstance(barrier, ir.Address) or not isinstance(slot := barrier.index, ir.Const):
        return False

    def is_another(address: ir.Expr) -> bool:
        if not isinstance(address, ir.Address):
            return False
        reach = facts.ranges.of(address.index)
        return address.buffer is not barrier.buffer or not reach.low <= slot.value <= reach.high

    return all(call is arrival or is_another(call.args[0]) for call in facts.calls if ir.traits(call).releases)


class _Awaiter:
    def __init__(self, wait: ir.Call, context: Context) -> None:
        self._wait, self._context, self._facts = wait, context, context.facts

    def block(self, block: ir.Block, is_in_loop: bool = False) -> ir.Block:
        """The wait is repeated after each loop or branch that may skip it."""
        result: list[ir.Stmt] = []
        for place, stmt in enumerate(block):
            if self._surely_waits(stmt):
                return (*result, *block[place:])
            may_skip = False
            if isinstance(stmt, ir.For) and self._holds_wait(stmt):
                stmt, may_skip = ir.updated(stmt, body=self.block(stmt.body, True)), True
            elif isinstance(stmt, ir.If) and self._holds_wait(stmt):
                then, otherwise = (self.block(side, is_in_loop) for side in ir.blocks(stmt))
                may_skip = not is_in_loop and not self._parts_roles(stmt)
                stmt = ir.updated(stmt, then=then, otherwise=otherwise)
            result.append(stmt)
            if may_skip:
                self._context.applied("a tile that was loaded before is awaited on every path", stmt.location)
                result.append(ir.Evaluate(self._wait, location=stmt.location))
        return tuple(result)

    def _holds_wait(self, stmt: ir.Stmt) -> bool:
        return any(ir.is_same(call, self._wait) for call in ir.calls(stmt))

    def _parts_roles(self, branch: ir.If) -> bool:
        thread = self._facts.roles.thread
        values = {node for node in ir.walk(branch.condition) if isinstance(node, (ir.Var, ir.Call))}
        return thread is not None and values == {thread.var}

    def _surely_waits(self, stmt: ir.Stmt, loop: ir.For | None = None) -> bool:
        """`loop` is for a statement of its first turn."""
        match stmt:
            case ir.Evaluate():
                return self._holds_wait(stmt)
            case ir.For() if self._facts.ranges.of(stmt.start).high < self._facts.ranges.of(stmt.stop).low:
                has_jump = any(isinstance(each, ir.Jump) for each in ir.statements(stmt))
                return not has_jump and any(self._surely_waits(each, stmt) for each in stmt.body)
            case ir.If(condition=ir.Binary(op="==", a=counter, b=first)) if loop and counter is loop.var:
                return ir.is_same(first, loop.start) and any(map(self._surely_waits, stmt.then))
        return False
