"""Keep short loops that may run no times from running once.

TVM's passes simplify a loop's extent while assuming that it is positive. So `T.serial(lane, 6, 32)`, which runs once
in 6 lanes and never in the rest, becomes `range(1)` in all of them. Under an `if` that assumption is true.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from tilelang_cutedsl.compat.tilelang import lowering
from tilelang_cutedsl.compat.tvm import key_of, tirx, tvm
from tilelang_cutedsl.lowering.locate import location_of
from tilelang_cutedsl.passes.base import Context, Level, required

# An extent with few possible values may be left with one after unrolling.
_SHORT = 32


@required("empty-loops", Level.TILE)
def guard_empty_loops(func: Any, context: Context) -> Any:
    if not _has_dynamic_loop(func.body):
        return func
    finder = _Finder()
    finder.visit(lowering.with_thread_ranges(func).body)
    if not finder.at_risk:
        return func

    def guard(loop: Any) -> Any:
        guarded = finder.at_risk.get(key_of(loop.loop_var))
        if guarded is None:
            return None
        context.applied(f"the loop over `{loop.loop_var.name}` is entered only if it has a turn", location_of(loop))
        return guarded(loop)

    return func.with_body(tirx.stmt_functor.ir_transform(func.body, None, guard, ["tirx.For"]), func.span)


def _under_a_branch(loop: Any) -> Any:
    return tirx.IfThenElse(loop.extent > 0, loop, None)


def _under_a_loop(loop: Any) -> Any:
    """TileLang takes the barriers out of a branch on which threads may disagree, but leaves those of a loop."""
    # The call returns its argument, and hides it from the simplifier.
    turns = tirx.call_intrin("int32", "tirx.tvm_thread_invariant", (loop.extent > 0).astype("int32"))
    return tirx.For(tirx.Var("once", "int32"), 0, turns, tirx.ForKind.SERIAL, loop)


def _nodes(root: Any) -> list[Any]:
    found: list[Any] = []
    tirx.stmt_functor.post_order_visit(root, found.append)
    return found


def _uses_shared_memory(body: Any) -> bool:
    accesses = (node for node in _nodes(body) if isinstance(node, (tirx.BufferLoad, tirx.BufferStore)))
    return any(access.buffer.scope() in ("shared", "shared.dyn") for access in accesses)


def _is_dynamic(loop: Any) -> bool:
    return loop.kind in (tirx.ForKind.SERIAL, tirx.ForKind.UNROLLED) and not isinstance(loop.extent, tirx.IntImm)


def _has_dynamic_loop(body: Any) -> bool:
    loops: list[Any] = []
    tirx.stmt_functor.ir_transform(body, loops.append, None, ["tirx.For"])
    return any(map(_is_dynamic, loops))


def _assumed(stmt: Any) -> Any:
    is_call = isinstance(stmt, tirx.Evaluate) and isinstance(stmt.value, tirx.Call)
    return (
        stmt.value.args[0].astype("bool") if is_call and getattr(stmt.value.op, "name", "") == "tirx.assume" else None
    )


class _Finder:
    def __init__(self) -> None:
        self.at_risk: dict[int, Callable[[Any], Any]] = {}
        """The guard that each needs."""
        self._threads: set[int] = set()
        self._analyzer = tvm.arith.Analyzer()
        self._bound: set[int] = set()

    def visit(self, stmt: Any) -> None:
        match type(stmt).__name__:
            case "SeqStmt":
                with contextlib.ExitStack() as assumptions:
                    for inner in stmt.seq:
                        self.visit(inner)
                        if (fact := _assumed(inner)) is not None:
                            assumptions.enter_context(self._analyzer.constraint_scope(fact))
            case "Bind" if stmt.var.dtype.startswith(("int", "uint")):
                self._bind(stmt.var, stmt.value)
            case "IfThenElse":
                holds = stmt.condition.astype("bool")
                for condition, side in ((holds, stmt.then_case), (tirx.Not(holds), stmt.else_case)):
                    with self._analyzer.constraint_scope(condition):
                        self.visit(side)
            case "For":
                if _is_dynamic(stmt) and (guard := self._guard_for(stmt)):
                    self.at_risk[key_of(stmt.loop_var)] = guard
                self._bind(stmt.loop_var, tvm.ir.Range.from_min_extent(stmt.min, stmt.extent))
                self.visit(stmt.body)
            case "AttrStmt":
                if stmt.attr_key == "thread_extent":
                    self._bind(stmt.node.var, tvm.ir.Range(stmt.value))
                    if stmt.node.thread_tag.startswith("threadIdx"):
                        self._threads.add(key_of(stmt.node.var))
                self.visit(stmt.body)
            case "SBlockRealize":
                self.visit(stmt.block.body)
            case "While":
                self.visit(stmt.body)

    def _bind(self, var: Any, value: Any) -> None:
        if key_of(var) not in self._bound:
            self._bound.add(key_of(var))
            self._analyzer.bind(var, value)

    def _guard_for(self, loop: Any) -> Callable[[Any], Any] | None:
        extent = self._analyzer.simplify(loop.extent)
        bound = self._analyzer.const_int_bound(extent)
        if bound.min_value > 0:
            return None
        with self._analyzer.constraint_scope(extent > 0):
            is_folded = isinstance(self._analyzer.simplify(extent), tirx.IntImm)
        # An `if` around a pipelined loop can cost it its warp specialisation, so that needs the stronger reason.
        if not is_folded and bound.max_value > (1 if "num_stages" in loop.annotations else _SHORT):
            return None
        keeps_barriers = self._threads_may_agree(extent, is_folded) and _uses_shared_memory(loop.body)
        return _under_a_loop if keeps_barriers else _under_a_branch

    def _threads_may_agree(self, extent: Any, is_folded: bool) -> bool:
        """Whether an extent that uses the thread's index may yet be the same in all threads, given the right data."""
        parts = _nodes(extent)
        variables = {key_of(part) for part in parts if isinstance(part, tirx.Var)}
        if variables.isdisjoint(self._threads):
            return False
        return any(isinstance(part, tirx.BufferLoad) for part in parts) or not (is_folded or variables <= self._threads)
