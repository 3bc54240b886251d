"""TIR statements -> nodes: what kernels and host code have in common."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Iterator
from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.compat.tvm import key_of
from tilelang_cutedsl.errors import CompileError, Location, UnsupportedError
from tilelang_cutedsl.lowering.locate import location_of
from tilelang_cutedsl.lowering.read_expr import ExprReader
from tilelang_cutedsl.support.dtypes import DType

_UNROLLED_LOOP = 3  # tirx.ForKind.UNROLLED


def converted(value: ir.Expr, dtype: DType) -> ir.Expr:
    return value if value.dtype == dtype else ir.Cast(dtype, value)


class StmtReader(ExprReader, abc.ABC):
    def __init__(self, location: Location | None) -> None:
        super().__init__()
        self.location = location
        """Lowering drops some statements' lines. The last one seen is the nearest that is left."""
        self.unroll_factors: dict[int, int] = {}

    @abc.abstractmethod
    def evaluate(self, value: Any) -> ir.Stmt | None: ...

    @abc.abstractmethod
    def check(self, condition: ir.Expr, message: str) -> ir.Stmt: ...

    @abc.abstractmethod
    def allocate(self, alloc: Any) -> ir.Stmt: ...

    @abc.abstractmethod
    def attribute(self, attr: Any) -> ir.Stmt | None: ...

    def bind(self, binding: Any) -> ir.Stmt | None:
        value = self.expr(binding.value)
        return ir.Bind(self.define(binding.var), value)

    @contextlib.contextmanager
    def locating(self) -> Iterator[None]:
        try:
            yield
        except CompileError as error:
            raise type(error)(error.message, error.location or self.location) from None

    def block(self, stmt: Any) -> ir.Block:
        block: list[ir.Stmt] = []
        pending = [] if stmt is None else [stmt]
        with self.scope():
            while pending:
                stmt = pending.pop()
                kind = type(stmt).__name__
                if kind == "SeqStmt":
                    pending += reversed(list(stmt.seq))
                elif kind != "DeclBuffer":
                    self.location = location = location_of(stmt) or self.location
                    if (node := self._stmt(stmt, kind)) is not None:
                        block.append(ir.updated(node, location=location))
                    if kind == "AttrStmt":
                        pending.append(stmt.body)
        return tuple(block)

    def variable(self, alloc: Any, dtype: DType) -> ir.Alloc:
        """A `T.alloc_var`."""
        initial = alloc.annotations.get("tl.local_var_init")
        value = ir.Const(dtype.element, 0) if initial is None else self.expr(initial)
        if value.dtype.lanes < dtype.lanes:
            value = ir.Broadcast(value.dtype.with_lanes(dtype.lanes), value)
        return ir.Alloc(self.define(alloc.buffer.data, dtype.element), dtype.lanes, converted(value, dtype))

    def _stmt(self, stmt: Any, kind: str) -> ir.Stmt | None:
        match kind:
            case "BufferStore":
                return ir.Store(self.var(stmt.buffer.data), self.index(stmt), self.expr(stmt.value))
            case "Bind":
                return self.bind(stmt)
            case "Evaluate":
                return self.evaluate(stmt.value)
            case "IfThenElse":
                return ir.If(self.expr(stmt.condition), self.block(stmt.then_case), self.block(stmt.else_case))
            case "For":
                return self._for(stmt)
            case "While":
                return ir.While(self.expr(stmt.condition), self.block(stmt.body))
            case "AllocBuffer":
                return self.allocate(stmt)
            case "AttrStmt":
                return self.attribute(stmt)
            case "AssertStmt":
                message = "".join(str(part.value) for part in stmt.message_parts)
                return self.check(self.expr(stmt.condition), message or f"assertion failed: {stmt.condition}")
        raise UnsupportedError(f"the TIR statement {kind} is not supported")

    def _for(self, loop: Any) -> ir.For:
        start, extent = self.expr(loop.min), self.expr(loop.extent)
        step = None if loop.step is None else self.expr(loop.step)
        with self.scope():
            var = self.define(loop.loop_var)
            match start, extent:
                case ir.Const(value=0), _:
                    stop = extent
                case ir.Const(value=first), ir.Const(value=count):
                    stop = ir.Const(var.dtype, first + count)
                case _:
                    again = converted(ir.with_fresh_names(start), var.dtype)
                    stop = ir.Binary(var.dtype, "+", again, converted(extent, var.dtype))
            unroll = int(loop.kind) == _UNROLLED_LOOP and self.unroll_factors.get(key_of(loop.loop_var), True)
            start, stop, step = (converted(bound, var.dtype) for bound in (start, stop, step or ir.Const(var.dtype, 1)))
            return ir.For(var, start, stop, step, self.block(loop.body), unroll)
