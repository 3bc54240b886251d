"""Put a barrier for the whole block between a branch on the thread's index and the shared accesses around it.

A barrier that TileLang puts inside such a branch, as in `with T.ws(0)`, holds only the threads that take it. TileLang
then counts it as ordering everything before it with everything after, so the branch may read a tile that the other
threads are still writing.
"""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl.compat.tilelang.lowering import pass_configs
from tilelang_cutedsl.compat.tvm import get_stmt_span, key_of, tirx
from tilelang_cutedsl.lowering.locate import first_location
from tilelang_cutedsl.passes.base import Context, Level, required
from tilelang_cutedsl.passes.tile.common.syntax import (
    Names,
    call_of,
    calls_of,
    find,
    in_kernels,
    is_pipelined,
    is_shared,
    op_name,
    with_block,
    with_loop,
)
from tilelang_cutedsl.passes.tile.common.windows import READ, WRITE, Step, steps_of

_BARRIER = "tirx.tvm_storage_sync"
_LEAVE_EARLY = ("tirx.thread_return", "tirx.break_loop", "tirx.continue_loop", "tl.loop_break")
_SYNCHRONOUS_WRITERS = ("tl.tileop.copy", "tl.tileop.fill", "tl.tileop.transpose")

Uses = dict[int, int]
"""How each shared storage is used."""


@required("branch-barriers", Level.TILE)
def separate_branches(func: Any, context: Context) -> Any:
    if not any(is_shared(buffer) for block in find(func.body, "SBlock") for buffer in block.alloc_buffers):
        return func
    names = Names(func)
    branches = {key_of(each) for each in find(func.body, "IfThenElse") if _has_own_barrier(each, names)}
    # A barrier that some threads have left for good would hold the others for ever.
    if not branches or calls_of(func.body, _LEAVE_EARLY) or pass_configs().get("tl.disable_thread_storage_sync"):
        return func

    def separate(statement: Any) -> Any:
        """For code that all threads run together."""
        if isinstance(statement, tirx.SeqStmt):
            inner = _with_barriers(list(map(separate, statement.seq)), branches, names, context)
            is_same = len(inner) == len(statement.seq) and all(
                a.same_as(b) for a, b in zip(inner, statement.seq, strict=True)
            )
            return statement if is_same else tirx.SeqStmt(inner)
        if not isinstance(statement, tirx.For) or is_pipelined(statement) or not _is_uniform(statement, names):
            return statement
        body = separate(statement.body)
        return statement if body.same_as(statement.body) else with_loop(statement, body=body)

    def change(block: Any) -> Any:
        body = separate(block.body)
        return block if body.same_as(block.body) else with_block(block, body=body)

    return in_kernels(func, change)


def _is_uniform(loop: Any, names: Names) -> bool:
    sources = names.sources(loop.min) + names.sources(loop.extent)
    is_private = any(map(names.depends_on_thread, (loop.min, loop.extent))) or any(map(_is_private_load, sources))
    return loop.kind in (tirx.ForKind.SERIAL, tirx.ForKind.UNROLLED) and not is_private


def _is_private_load(node: Any) -> bool:
    return isinstance(node, tirx.BufferLoad) and node.buffer.scope() != "global" and not is_shared(node.buffer)


def _has_own_barrier(branch: Any, names: Names) -> bool:
    """Whether it chooses threads, which then hand a tile to one another."""
    if not names.depends_on_thread(branch.condition):
        return False
    written: set[int] = set()
    for step in steps_of(branch):
        uses = _uses([step])
        if _is_barrier(step.statement) or any(use & READ and storage in written for storage, use in uses.items()):
            return True
        written.update(storage for storage, use in uses.items() if use & WRITE)
    return False


def _is_barrier(statement: Any) -> bool:
    return isinstance(statement, tirx.Evaluate) and op_name(statement.value) == _BARRIER


def _uses(steps: list[Step]) -> Uses:
    """Asynchronous writes are left out: their own waits order them."""
    uses: Uses = {}
    for step in steps:
        statement = step.statement
        is_synchronous = not isinstance(statement, tirx.Evaluate) or op_name(statement.value) in _SYNCHRONOUS_WRITERS
        for window in step.windows:
            if is_shared(window.buffer) and (use := window.use if is_synchronous else window.use & READ):
                uses[window.storage] = uses.get(window.storage, 0) | use
    return uses


def _conflict(a: Uses, b: Uses) -> bool:
    return any((use | b[storage]) & WRITE for storage, use in a.items() if storage in b)


def _with_barriers(statements: list[Any], branches: set[int], names: Names, context: Context) -> list[Any]:
    """Branches are not kept apart from each other: that is what their own barriers and mbarriers are for."""
    if branches.isdisjoint(map(key_of, statements)):
        return statements
    result: list[Any] = []
    pending: dict[bool, Uses] = {False: {}, True: {}}
    """Since the last barrier, by all threads and by the branches."""
    for statement in statements:
        is_branch = key_of(statement) in branches
        chooses_threads = isinstance(statement, tirx.IfThenElse) and names.depends_on_thread(statement.condition)
        uses = _uses(steps_of(statement)) if is_branch or not chooses_threads else {}
        is_due = _conflict(pending[not is_branch], uses)
        if is_due:
            result.append(tirx.Evaluate(call_of("int32", _BARRIER, "shared"), get_stmt_span(statement)))
            context.applied(
                "all threads wait here, beside a branch with a barrier of its own", first_location(statement)
            )
        if is_due or (_is_barrier(statement) and len(statement.value.args) == 1):
            pending = {False: {}, True: {}}
        for storage, use in uses.items():
            pending[is_branch][storage] = pending[is_branch].get(storage, 0) | use
        result.append(statement)
    return result
