"""Keep short loops that may run no times from running once.

TVM's passes simplify a loop's extent while assuming that it is positive. So `T.serial(lane, 6, 32)`, which runs once
in 6 lanes and never in the rest, becomes `range(1)` in all of them. Under an `if` that assumption is true.
"""

from __future__ import annotations

from typing import Any

from tilelang import transform, tvm

tirx = tvm.tirx

# An extent with few possible values may be left with one after unrolling.
_SHORT = 32


def guard_empty_loops(func: Any) -> Any:
    if not _has_dynamic_loop(func.body):
        return func
    # Only this form gives the threads' ranges.
    module = transform.MaterializeKernelLaunch(lower_thread_binding=True, default_threads=128)(
        tvm.IRModule({"f": func})
    )
    finder = _Finder()
    finder.visit(module["f"].body)
    if not finder.at_risk:
        return func

    def guard(loop: Any) -> Any:
        return tirx.IfThenElse(loop.extent > 0, loop, None) if loop.loop_var.__chandle__() in finder.at_risk else None

    return func.with_body(tirx.stmt_functor.ir_transform(func.body, None, guard, ["tirx.For"]), func.span)


def _is_dynamic(loop: Any) -> bool:
    return loop.kind in (tirx.ForKind.SERIAL, tirx.ForKind.UNROLLED) and not isinstance(loop.extent, tirx.IntImm)


def _has_dynamic_loop(body: Any) -> bool:
    loops: list[Any] = []
    tirx.stmt_functor.ir_transform(body, loops.append, None, ["tirx.For"])
    return any(map(_is_dynamic, loops))


class _Finder:
    def __init__(self) -> None:
        self.at_risk: set[int] = set()
        self._analyzer = tvm.arith.Analyzer()
        self._bound: set[int] = set()

    def visit(self, stmt: Any) -> None:
        match type(stmt).__name__:
            case "SeqStmt":
                for inner in stmt.seq:
                    self.visit(inner)
            case "Bind" if stmt.var.dtype.startswith(("int", "uint")):
                self._bind(stmt.var, stmt.value)
            case "IfThenElse":
                holds = stmt.condition.astype("bool")
                for condition, side in ((holds, stmt.then_case), (tirx.Not(holds), stmt.else_case)):
                    with self._analyzer.constraint_scope(condition):
                        self.visit(side)
            case "For":
                if _is_dynamic(stmt) and self._may_be_folded(stmt):
                    self.at_risk.add(stmt.loop_var.__chandle__())
                self._bind(stmt.loop_var, tvm.ir.Range.from_min_extent(stmt.min, stmt.extent))
                self.visit(stmt.body)
            case "AttrStmt":
                if stmt.attr_key == "thread_extent":
                    self._bind(stmt.node.var, tvm.ir.Range(stmt.value))
                self.visit(stmt.body)
            case "SBlockRealize":
                self.visit(stmt.block.body)
            case "While":
                self.visit(stmt.body)

    def _bind(self, var: Any, value: Any) -> None:
        if var.__chandle__() not in self._bound:
            self._bound.add(var.__chandle__())
            self._analyzer.bind(var, value)

    def _may_be_folded(self, loop: Any) -> bool:
        extent = self._analyzer.simplify(loop.extent)
        bound = self._analyzer.const_int_bound(extent)
        if bound.min_value > 0:
            return False
        with self._analyzer.constraint_scope(extent > 0):
            is_folded = isinstance(self._analyzer.simplify(extent), tirx.IntImm)
        # An `if` around a pipelined loop can cost it its warp specialisation, so that needs the stronger reason.
        return is_folded or bound.max_value <= (1 if "num_stages" in loop.annotations else _SHORT)
