"""Splits a loop, so that one vector operation can serve several turns.

Arithmetic is moved and never repeated: once the loops are unrolled, each product has the uses that it had.
"""

from __future__ import annotations

from collections.abc import Callable

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.turns import Definition, Turns
from tilelang_cutedsl.support.dtypes import HANDLE, I32, DType

_ZERO = ir.Const(I32, 0)


class Fission:
    """For each group of `turns` turns: a loop that gathers operands, the operation, and then the rest of the turns."""

    def __init__(self, analysis: Turns, turns: int) -> None:
        self._loop, self._turns, self._analysis = analysis.loop, turns, analysis
        self._groups = analysis.count // turns
        self._group, self._turn = ir.Var(I32, "group"), ir.Var(I32, "turn")
        self._before: list[ir.Stmt] = []
        self._gathering: list[ir.Stmt] = []
        self._values: dict[ir.Stmt, ir.Expr] = {}
        self._moved: dict[ir.Stmt, ir.Expr] = {}
        self._copied: dict[ir.Stmt, ir.Var] = {}

    def rewritten(self, rule: Callable[[ir.Expr, Definition], ir.Expr]) -> ir.Block:
        """`rule` gives each statement's new value, with the help of `gathered` and `scattered`."""
        for definition in self._analysis.definitions:
            self._values[definition] = rule(definition.value, definition)
        values = self._values | self._moved
        rest = [ir.updated(stmt, value=values[stmt]) if stmt in values else stmt for stmt in self._loop.body]
        block = (*self._before, self._over_turns(rest))
        return (self._unrolled(self._group, self._groups, block),) if self._groups > 1 else block

    def gathered(self, name: str, value: ir.Expr, stmt: Definition) -> ir.Expr:
        """A part of the statement's value that `Turns` finds independent, as a vector over the turns."""
        array = self._filled(name, self._early(value, stmt)).buffer
        return ir.Load(value.dtype.with_lanes(value.dtype.lanes * self._turns), array, _ZERO)

    def scattered(self, name: str, vector: ir.Expr) -> ir.Expr:
        """The turn's share of a vector that is computed from gathered ones."""
        if self._gathering:
            self._before.append(self._over_turns(self._gathering))
        self._gathering, self._copied = [], {}
        share = self._share_of_new_array(name, vector.dtype.with_lanes(vector.dtype.lanes // self._turns))
        self._before.append(ir.Store(share.buffer, _ZERO, vector, location=self._loop.location))
        return share

    def _early(self, value: ir.Expr, stmt: Definition) -> ir.Expr:
        """In terms of what the gathering loop can see."""
        if (source := self._analysis.source_of(value, stmt)) is None:
            return ir.map_children(value, lambda child: self._early(child, stmt))
        if isinstance(source, ir.Bind) and isinstance(source.value, ir.Const):
            return source.value
        if isinstance(source, ir.Bind) and not any(map(_is_data, ir.walk(source.value))):
            return self._copy_of(source)  # An index has to stay plain arithmetic, to become a constant.
        if source not in self._moved:
            name = (source.var if isinstance(source, ir.Bind) else source.buffer).name
            self._moved[source] = self._filled(f"{name}_turns", self._early(self._values[source], source))
        return self._moved[source]

    def _copy_of(self, binding: ir.Bind) -> ir.Var:
        if binding not in self._copied:
            copy = ir.Bind(ir.Var(binding.var.dtype, binding.var.name), self._early(binding.value, binding))
            self._gathering.append(ir.updated(copy, location=binding.location))
            self._copied[binding] = copy.var
        return self._copied[binding]

    def _filled(self, name: str, value: ir.Expr) -> ir.Load:
        share = self._share_of_new_array(name, value.dtype)
        self._gathering.append(ir.Store(share.buffer, share.index, value, location=self._loop.location))
        return share

    def _share_of_new_array(self, name: str, dtype: DType) -> ir.Load:
        array = ir.Var(HANDLE, name, dtype.element, "local")
        self._before.append(ir.Alloc(array, dtype.lanes * self._turns, location=self._loop.location))
        return ir.Load(dtype, array, _times(self._turn, dtype.lanes))

    def _over_turns(self, body: list[ir.Stmt]) -> ir.For:
        turn = ir.Var(I32, "turn")
        counter = ir.Binary(I32, "+", _times(self._group, self._turns), turn) if self._groups > 1 else turn
        names = {self._turn: turn, self._loop.var: counter}
        return self._unrolled(turn, self._turns, ir.rewrite(tuple(body), lambda node: names.get(node, node)))

    def _unrolled(self, counter: ir.Var, count: int, body: ir.Block) -> ir.For:
        return ir.updated(self._loop, var=counter, stop=ir.Const(I32, count), body=body, unroll=True)


def _is_data(node: ir.Node) -> bool:
    return isinstance(node, ir.Load) or (isinstance(node, ir.Expr) and node.dtype.is_float)


def _times(value: ir.Expr, factor: int) -> ir.Expr:
    return value if factor == 1 else ir.Binary(I32, "*", value, ir.Const(I32, factor))
