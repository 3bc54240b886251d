"""Have a kernel begin with a wait for the ones before it, so that a CUDA graph may launch it while they drain.

Every thread waits, so the kernel ends only after all earlier ones, even if its threads return at once. To the other
passes the kernel starts after that wait, and keeps every promise about its memory. It gives no early signal to the next
kernel, which measures slower.

Precondition: the kernel has no such call of its own, or nothing but arithmetic before its own wait, which then moves.
It is launched early only if its machine code also begins with the wait: see `toolchain/first_wait.py`.
"""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.analysis.aliases import is_private
from tilelang_cutedsl.passes.base import Context, optional

_WAITS = ("tl.pdl_sync", "cudaGridDependencySynchronize")
_TRIGGERS = ("tl.pdl_trigger", "cudaTriggerProgrammaticLaunchCompletion")
_OLDEST_SM = 90


@optional("dependent-launch")
def wait_at_entry(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    facts = context.facts
    if context.target.sm < _OLDEST_SM:
        return kernel
    if own := _leading_wait(facts):
        context.applied("its own wait comes before all of its work, so its tensors stay apart", own.location)
        return ir.updated(kernel, body=tuple(stmt for stmt in kernel.body if stmt is not own), waits_at_entry=True)
    if obstacle := _obstacle(facts):
        context.declined(obstacle)
        return kernel
    context.applied("in a CUDA graph it may start while the kernel before it drains")
    return ir.updated(kernel, waits_at_entry=True)


def _leading_wait(facts: Facts) -> ir.Stmt | None:
    for stmt in facts.kernel.body:
        if isinstance(stmt, ir.Evaluate) and isinstance(stmt.value, ir.Call) and stmt.value.op in _WAITS:
            return stmt
        effects = facts.effects.of(stmt)
        touched = () if isinstance(stmt, ir.Alloc) and stmt.var.scope != "global" else effects.writes
        if not effects.always_ends or any(op.has_state for op in effects.ops):
            return None
        if not all(map(is_private, (*effects.reads, *touched))):
            return None
    return None


def _obstacle(facts: Facts) -> str | None:
    if any(map(facts.has_call, (*_WAITS, *_TRIGGERS))):
        return "the kernel has a trigger of its own, or works before its own wait"
    return "the kernel is CUDA source" if facts.has_call("own.cuda_kernel") else None
