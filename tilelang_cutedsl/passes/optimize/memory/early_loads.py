"""Start global loads together, where the branches between them would have each wait for memory in turn.

Neither LLVM nor ptxas moves a load above a branch. An assertion is one, and IEEE division and square root hide one.
A barrier holds loads back in the same way.

Precondition: a load keeps its conditions, and nothing that it passes can change its address or what it reads. An
assertion that moves with the loads passes no print. No load among them has a say in which of two products is fused.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.base import Context, Knob, optional
from tilelang_cutedsl.passes.optimize.memory.load_mover import LoadMover, can_be_passed, has_turns_to_batch, pinned

MOST_BYTES = Knob("bytes", 128, range(513), tried=(512,))
"""That a thread holds in registers for a loop. Loads across statements are held for longer, and get a quarter."""


@optional("early-loads", knobs=(MOST_BYTES,))
def load_early(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    return ir.map_blocks(kernel, _Scheduler(kernel, context).block)


class _Scheduler:
    def __init__(self, kernel: ir.Kernel, context: Context) -> None:
        self._tensors = {param.var: param for param in kernel.params if param.var.scope == "global"}
        self._context, self._facts, self._effects = context, context.facts, context.facts.effects

    @property
    def _room(self) -> int:
        return self._context.value(MOST_BYTES)

    def block(self, block: ir.Block) -> ir.Block:
        moved = (stmt for run in self._runs(block) for stmt in self._across_statements(run))
        return tuple(result for stmt in moved for result in self._inside(stmt))

    def _inside(self, stmt: ir.Stmt) -> ir.Block:
        if not ir.blocks(stmt) or not self._loads(stmt):
            return (stmt,)
        stmt = ir.map_blocks(stmt, self.block)
        if not has_turns_to_batch(stmt) or not self._branches(stmt) or self._decides_fmas((stmt,)):
            return (stmt,)
        result = self._across_turns(stmt, self._room)
        if len(result) > 1:
            self._context.applied("the loads of all turns start before the loop", stmt.location)
        else:
            self._context.declined("the loop's loads depend on its work, or need too many registers", stmt.location)
        return result

    def _across_turns(self, loop: ir.Stmt, room: int) -> ir.Block:
        mover = LoadMover((loop,), self._tensors, self._facts, room)
        early, (late,) = mover.split()
        if not early or (mover.ran_out_of_room and not self._effects.of(loop).may_trap):
            return (loop,)
        return (*early, *self._across_turns(late, mover.room))  # what was loaded may be the index of another load

    def _runs(self, block: ir.Block) -> Iterator[ir.Block]:
        """Cut before a first load, and after each statement that no load may pass."""
        start, has_load = 0, False
        for position, stmt in enumerate(block):
            if not has_load and self._loads(stmt):
                yield block[start:position]
                start, has_load = position, True
            if has_load and not can_be_passed(self._effects.of(stmt)):
                yield block[start : position + 1]
                start, has_load = position + 1, False
        yield block[start:]

    def _across_statements(self, run: ir.Block) -> ir.Block:
        """The loads after the run's first branch join its first load."""
        if len(run) < 2 or not self._loads(run[0]):
            return run
        after_branch = next((i + 1 for i, stmt in enumerate(run) if self._branches(stmt)), len(run))
        if not any(map(self._loads, run[after_branch:])) or self._decides_fmas(run):
            return run
        early, late = LoadMover(run, self._tensors, self._facts, self._room // 4).split(after_branch)
        if early:
            self._context.applied("loads start above a branch", run[0].location)
        else:
            self._context.declined("the loads below a branch cannot pass what precedes them", run[0].location)
        if self._effects.of(early).may_trap and isinstance(first := late[0], (ir.Bind, ir.Store)):
            # Only the assertion that has now moved kept this load from sliding down to its use.
            late = (replace(first, value=pinned(first.value, self._tensors)), *late[1:])
        return (*early, *late)

    def _decides_fmas(self, region: ir.Block) -> bool:
        deciding = (self._facts.aliases.buffers(each) for each in self._facts.product_sums.deciding_buffers)
        if decides := not self._effects.of(region).reads.isdisjoint(frozenset().union(*deciding)):
            self._context.declined("the order of the loads decides which of two products is fused", region[0].location)
        return decides

    def _loads(self, stmt: ir.Stmt) -> bool:
        return not self._effects.of(stmt).reads.isdisjoint(self._tensors)

    def _branches(self, stmt: ir.Stmt) -> bool:
        """An `if` with one side does not count: ptxas predicates those, and batches their loads itself."""
        ops = self._effects.of(stmt).ops
        return any(op.has_slow_path or op.convergent >= ir.Scope.BLOCK for op in ops) or any(
            (isinstance(node, ir.Binary) and node.op == "div" and node.dtype.is_float)
            or (isinstance(node, ir.If) and node.then and node.otherwise)
            for node in ir.walk(stmt)
        )
