"""Statements -> lines of Python."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit import rules
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.wrapping import wrapped
from tilelang_cutedsl.support.dtypes import I32

_MAX_NESTED_LOOPS = 18  # Python refuses a function with more than 20
_FULLY_INDENTED_LEVELS = 16  # deeper ones get one space, to leave room on the line


class Statements:
    def __init__(self, emit: Expressions) -> None:
        self.emit = emit
        self.lines: list[str] = []
        self._indent = 0
        self._loops = 0

    def line(self, text: str) -> None:
        self.lines += wrapped(" " * (self._indent + 3 * min(self._indent, _FULLY_INDENTED_LEVELS)) + text)

    @contextlib.contextmanager
    def indented(self) -> Iterator[None]:
        self._indent += 1
        start = len(self.lines)
        with self.emit.names.scope():
            yield
        if len(self.lines) == start:
            self.line("pass")
        self._indent -= 1

    def block(self, block: ir.Block) -> None:
        with self.indented():
            for stmt in block:
                self._statement(stmt)

    def _statement(self, stmt: ir.Stmt) -> None:
        emit = self.emit
        if emit.settings.line_info and stmt.location not in (None, emit.location):
            self.line(emit.call("source_line", *stmt.location or ()).text)
        emit.location = stmt.location or emit.location
        match stmt:
            case ir.Store():
                self._store(stmt)
            case ir.Bind():
                self.line(" = ".join(emit.binding(stmt)))
            case ir.Evaluate(value=value):
                if code := emit.effect(value) if isinstance(value, ir.Call) else emit.expr(value):
                    self.line(code.text)
            case ir.If():
                self._if(stmt)
            case ir.For() | ir.While():
                self._loop(stmt)
            case ir.Alloc():
                if (rule := rules.ALLOCATIONS.get(stmt.var.scope)) is None:
                    raise emit.unsupported(f"buffer {stmt.var.name!r} has the unsupported scope {stmt.var.scope!r}")
                code = rule(emit, stmt)
                self.line(f"{emit.define(stmt.var)} = {code}")
            case ir.Jump():
                self.line(stmt.kind)
            case ir.Attr():
                raise emit.unsupported(f"the attribute `{stmt.key}` is not supported")

    def _store(self, store: ir.Store) -> None:
        emit, dtype = self.emit, store.value.dtype
        value = emit.loose(store.value) if dtype.lanes == 1 else emit.expr(store.value)
        buffer, index = emit.pointer(store.buffer, dtype).atom, emit.index(store.index)
        is_vector = dtype.lanes > store.index.dtype.lanes
        self.line(f"{buffer}.store({index}, {value})" if is_vector else f"{buffer}[{index}] = {value}")

    def _if(self, branch: ir.If) -> None:
        keyword = "if"
        while True:
            self.line(f"{keyword} {self.emit.expr(branch.condition)}:")
            self.block(branch.then)
            if len(branch.otherwise) != 1 or not isinstance(branch.otherwise[0], ir.If):
                break
            keyword, branch = "elif", branch.otherwise[0]
            self.emit.location = branch.location or self.emit.location
        if branch.otherwise:
            self.line("else:")
            self.block(branch.otherwise)

    def _loop(self, loop: ir.For | ir.While) -> None:
        if self._loops == _MAX_NESTED_LOOPS:
            return self._outline(loop)
        self._loops += 1
        with self.emit.names.scope():
            self.line(
                self._for_header(loop) if isinstance(loop, ir.For) else f"while {self.emit.expr(loop.condition)}:"
            )
            self.block(loop.body)
        self._loops -= 1
        return None

    def _for_header(self, loop: ir.For) -> str:
        emit, bounds = self.emit, [loop.start, loop.stop, loop.step]
        if isinstance(loop.step, ir.Const) and loop.step.value == 1:
            bounds = bounds[isinstance(loop.start, ir.Const) and loop.start.value == 0 : 2]
        codes = [emit.expr(bound) if loop.var.dtype == I32 else emit.value(bound) for bound in bounds]
        iterations = emit.call("loop", *codes, **({"unroll": loop.unroll} if loop.unroll else {}))
        return f"for {emit.define(loop.var)} in {iterations}:"

    def _outline(self, loop: ir.For | ir.While) -> None:
        name, self._loops = self.emit.names.fresh("inner_loops"), 0
        self.line(f"def {name}():")
        with self.indented():
            self._loop(loop)
        self.line(f"{name}()")
        self._loops = _MAX_NESTED_LOOPS
