"""Start global loads together, where the branches between them would have each wait for memory in turn.

Neither LLVM nor ptxas moves a load above a branch. An assertion is one, and IEEE division and square root hide one.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.load_mover import LoadMover, always_ends, asserts, escaped_buffers, is_unrolled, pinned

MOST_BYTES_FOR_A_LOOP = 128
"""That a thread holds in registers."""
MOST_BYTES_FOR_A_BLOCK = 32
"""Fewer, as these are held for longer."""
_SQUARE_ROOTS = ("sqrt", "sqrtf")


def load_early(kernel: ir.Kernel) -> ir.Kernel:
    return replace(kernel, body=_Scheduler(kernel).block(kernel.body))


class _Scheduler:
    def __init__(self, kernel: ir.Kernel) -> None:
        self._params = {param.var: param for param in kernel.params if param.var.scope == "global"}
        self._kernel = kernel

    @cached_property
    def _escaped(self) -> set[ir.Node]:
        return escaped_buffers(self._kernel)

    def block(self, block: ir.Block) -> ir.Block:
        moved = (stmt for run in self._runs(block) for stmt in self._across_statements(run))
        return tuple(result for stmt in moved for result in self._inside(stmt))

    def _inside(self, stmt: ir.Stmt) -> ir.Block:
        if isinstance(stmt, ir.If) and self._loads(stmt):
            return (replace(stmt, then=self.block(stmt.then), otherwise=self.block(stmt.otherwise)),)
        if isinstance(stmt, (ir.For, ir.While)) and self._loads(stmt):
            loop = replace(stmt, body=self.block(stmt.body))
            return self._across_turns(loop, MOST_BYTES_FOR_A_LOOP) if is_unrolled(loop) and _branches(loop) else (loop,)
        return (stmt,)

    def _across_turns(self, loop: ir.Stmt, room: int) -> ir.Block:
        mover = LoadMover((loop,), self._params, self._escaped, room)
        early, (late,) = mover.split()
        if not early or (mover.ran_out_of_room and not asserts(loop)):
            return (loop,)
        return (*early, *self._across_turns(late, mover.room))  # what was loaded may be the index of another load

    def _runs(self, block: ir.Block) -> Iterator[ir.Block]:
        """Cut before a first load, and after each statement that no load may pass."""
        start, has_load = 0, False
        for position, stmt in enumerate(block):
            if not has_load and self._loads(stmt):
                yield block[start:position]
                start, has_load = position, True
            if has_load and not always_ends(stmt):
                yield block[start : position + 1]
                start, has_load = position + 1, False
        yield block[start:]

    def _across_statements(self, run: ir.Block) -> ir.Block:
        """The loads after the run's first branch join its first load."""
        if len(run) < 2 or not self._loads(run[0]):
            return run
        after_branch = next((i + 1 for i, stmt in enumerate(run) if _branches(stmt)), len(run))
        if not any(map(self._loads, run[after_branch:])):
            return run
        early, late = LoadMover(run, self._params, self._escaped, MOST_BYTES_FOR_A_BLOCK).split(after_branch)
        if any(map(asserts, early)) and isinstance(first := late[0], (ir.Bind, ir.Store)):
            # Only the assertion that has now moved kept this load from sliding down to its use.
            late = (replace(first, value=pinned(first.value, self._params)), *late[1:])
        return (*early, *late)

    def _loads(self, stmt: ir.Stmt) -> bool:
        return any(isinstance(node, ir.Load) and node.buffer in self._params for node in ir.walk(stmt))


def _branches(stmt: ir.Stmt) -> bool:
    """An `if` with one side does not count: ptxas predicates those, and batches their loads itself."""
    for node in ir.walk(stmt):
        match node:
            case ir.Binary(op="div") if node.dtype.is_float:
                return True
            case ir.Call() if node.op in _SQUARE_ROOTS:
                return True
            case ir.If() if node.then and node.otherwise:
                return True
    return asserts(stmt)
