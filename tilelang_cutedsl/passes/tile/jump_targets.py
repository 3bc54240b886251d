"""Keep the loops that `break` and `continue` refer to.

TileLang replaces a loop of one turn with its body, and an explicitly unrolled one with copies of it. It moves the first
and last steps of a pipelined one out of it. A jump in there would then act on the next loop out.
"""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl.compat.tvm import get_stmt_span, tirx
from tilelang_cutedsl.lowering.locate import location_of
from tilelang_cutedsl.passes.base import Context, Level, required
from tilelang_cutedsl.passes.tile.common.syntax import PIPELINING

_CONTINUE = "tirx.continue_loop"
_JUMPS = {_CONTINUE, "tirx.break_loop", "tl.loop_break"}
_KEPT = {"has_jumps": True}
"""Any annotation keeps a loop of one turn."""


@required("jump-targets", Level.TILE)
def keep_jump_targets(func: Any, context: Context) -> Any:
    calls: list[set[str]] = [set()]
    """The statements that stand directly in each of the enclosing loops."""

    def enter(node: Any) -> Any:
        if not isinstance(node, tirx.Evaluate):
            calls.append(set())
            return None
        if isinstance(node.value, tirx.Call):
            calls[-1].add(str(getattr(node.value.op, "name", "")))
        return node

    def leave(loop: Any) -> Any:
        jumps = calls.pop() & _JUMPS
        if isinstance(loop, tirx.While) or not jumps:
            return None
        context.applied(f"the loop over `{loop.loop_var.name}` is kept for its jumps", location_of(loop))
        if loop.kind in (tirx.ForKind.SERIAL, tirx.ForKind.UNROLLED):
            # TileLang itself refuses to expand a loop that has a `break`.
            may_expand = loop.kind == tirx.ForKind.UNROLLED and jumps == {_CONTINUE}
            rolled = {"pragma_unroll_explicit": False} if may_expand else {}
            serial = {key: value for key, value in loop.annotations.items() if key not in PIPELINING}
            return _with(loop, loop.body, {**serial, **_KEPT, **rolled})
        if jumps != {_CONTINUE}:
            return None
        # A parallel or vectorised loop is built anew, so its body gets a loop of its own to leave.
        once = tirx.For(tirx.Var("once", "int32"), 0, 1, tirx.ForKind.SERIAL, loop.body, None, _KEPT)
        return _with(loop, once, loop.annotations)

    body = tirx.stmt_functor.ir_transform(func.body, enter, leave, ["tirx.For", "tirx.While", "tirx.Evaluate"])
    return func if body.same_as(func.body) else func.with_body(body, func.span)


def _with(loop: Any, body: Any, annotations: Any) -> Any:
    header = loop.loop_var, loop.min, loop.extent, loop.kind
    return tirx.For(*header, body, loop.thread_binding, annotations, loop.step, get_stmt_span(loop))
