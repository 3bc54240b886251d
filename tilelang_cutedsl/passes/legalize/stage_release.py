"""Finish reading a tile before telling the producer that TMA may overwrite it.

An arrival at an mbarrier can overtake the thread's loads from shared memory, and nothing orders those with TMA's
writes. TileLang releases a stage right after a copy to registers, with no fence between.
"""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.aliases import ELSEWHERE, is_barrier, is_shared
from tilelang_cutedsl.passes.base import Context, required
from tilelang_cutedsl.support.dtypes import VOID

_FENCES = ("tl.fence_proxy_async", "tl::fence_proxy_async")


@required("stage-release")
def fence_stage_releases(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    if not any(ir.traits(call).starts is ir.Queue.BULK_LOAD for call in context.facts.calls):
        return kernel
    return ir.updated(kernel, body=_Fencer(context).block(kernel.body, False)[0])


def _finishes_reads(call: ir.Call) -> bool:
    """A storage barrier for a warp is no instruction at all."""
    return call.op in _FENCES or (call.op == "tirx.tvm_storage_sync" and ir.traits(call).orders >= ir.Scope.BLOCK)


class _Fencer:
    def __init__(self, context: Context) -> None:
        self._context, self._asynchrony = context, context.facts.asynchrony
        written = self._asynchrony.written_by(ir.Queue.BULK_LOAD)
        self._stages = {ELSEWHERE, *(buffer for buffer in written if is_shared(buffer) and not is_barrier(buffer))}
        self._jumps_while_reading = False
        """Whether the innermost loop has a `break` or `continue` that a load may be under way at."""

    def block(self, block: ir.Block, is_reading: bool) -> tuple[ir.Block, bool]:
        """The block with its fences, and whether a load may still be under way at its end."""
        result: list[ir.Stmt] = []
        for stmt in block:
            is_reading = is_reading or any(map(self._reads_a_stage, ir.operands(stmt)))
            match stmt:
                case ir.Evaluate(value=ir.Call() as call) if ir.traits(call).releases and is_reading:
                    self._context.applied("a fence finishes the reads of a stage before its release", stmt.location)
                    result.append(ir.Evaluate(ir.Call(VOID, _FENCES[0]), location=stmt.location))
                    is_reading = False
                case ir.Evaluate(value=ir.Call() as call) if _finishes_reads(call):
                    is_reading = False
                case ir.Jump(kind="break" | "continue"):
                    self._jumps_while_reading |= is_reading
                case ir.If():
                    (then, one), (otherwise, other) = (self.block(side, is_reading) for side in ir.blocks(stmt))
                    stmt, is_reading = ir.updated(stmt, then=then, otherwise=otherwise), one or other
                case ir.For() | ir.While():
                    body, at_end = self._turn(stmt.body, is_reading)
                    if at_end and not is_reading:  # the next turn starts with those loads under way
                        body, _ = self._turn(stmt.body, True)
                    stmt, is_reading = ir.updated(stmt, body=body), is_reading or at_end
            result.append(stmt)
        return tuple(result), is_reading

    def _turn(self, body: ir.Block, is_reading: bool) -> tuple[ir.Block, bool]:
        """As `block`, where a jump may also end the turn."""
        outer, self._jumps_while_reading = self._jumps_while_reading, False
        body, at_end = self.block(body, is_reading)
        at_end, self._jumps_while_reading = at_end or self._jumps_while_reading, outer
        return body, at_end

    def _reads_a_stage(self, value: ir.Expr) -> bool:
        return not self._stages.isdisjoint(self._asynchrony.own_reads(value))
