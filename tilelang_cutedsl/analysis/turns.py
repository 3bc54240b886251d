"""Which values in a turn of a counted loop could be computed before the turns that come earlier.

Such a value is pure. It comes from memory that the loop leaves alone, from what the turn itself has computed, or from
an element of the thread's own array that no other turn touches. Only the statements directly in the loop are followed.
"""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import loops
from tilelang_cutedsl.analysis.aliases import is_pointer, is_private
from tilelang_cutedsl.analysis.facts import Facts
from tilelang_cutedsl.analysis.origins import holder

Definition = ir.Bind | ir.Store


class Turns:
    """For a loop that counts from 0 to a constant, and surely runs all its turns."""

    def __init__(self, loop: ir.For, facts: Facts) -> None:
        self.loop, self._facts, self.count = loop, facts, loops.turns(loop) or 0
        self._inside = {stmt.var for stmt in ir.statements(loop.body) if isinstance(stmt, (ir.Bind, ir.Alloc, ir.For))}
        self.definitions = [stmt for stmt in loop.body if isinstance(stmt, (ir.Bind, ir.Store))]
        stores = {stmt.buffer: stmt for stmt in self.definitions if isinstance(stmt, ir.Store)}
        self._elements = {buffer: store for buffer, store in stores.items() if self._has_one_element(store)}
        self._sources: dict[Definition, dict[ir.Node, Definition]] = {}
        self._independent: set[Definition] = set()
        latest: dict[ir.Node, Definition] = {}
        for stmt in self.definitions:
            self._sources[stmt] = {node: latest[node] for node in ir.walk(stmt.value) if node in latest}
            if _can_be_kept(stmt.value) and self.is_independent(stmt.value, stmt):
                self._independent.add(stmt)
            if isinstance(stmt, ir.Bind) or stmt.buffer in self._elements:
                latest[stmt.var if isinstance(stmt, ir.Bind) else stmt.buffer] = stmt

    def source_of(self, value: ir.Node, stmt: Definition) -> Definition | None:
        """For a name or a load in the statement's value: what gave it its value, if that is earlier in the turn."""
        return self._sources[stmt].get(holder(value))

    def is_independent(self, value: ir.Node, stmt: Definition) -> bool:
        """Of a part of the statement's value."""
        source = self.source_of(value, stmt)
        match value:
            case ir.Load(buffer=buffer) if buffer in self._elements:
                is_known = source in self._independent if source else self._is_own(value)
                return is_known and _is_same_element(value, self._elements[buffer])
            case ir.Load(buffer=buffer):
                is_changed = buffer in self._inside or self._may_change(self.loop, buffer)
                return not is_changed and self.is_independent(value.index, stmt)
            case ir.Expr() if is_pointer(value) or isinstance(value, ir.Let):
                return False
            case ir.Var():
                return value not in self._inside or source in self._independent
            case ir.Call() if not ir.traits(value).is_function:
                return False
        return all(self.is_independent(child, stmt) for child in ir.children(value))

    def repeats(self, value: ir.Expr, stmt: Definition, turns: int) -> bool:
        """Whether an independent value is, on average, the same in two or more of the first turns."""
        waiting: list[tuple[ir.Node, Definition]] = [(value, stmt)]
        varying, followed, first = [], set(), range(min(turns, self.count))
        while waiting:
            node, user = waiting.pop()
            if source := self.source_of(node, user):
                waiting += [(source.value, source)] * (source not in followed)
                followed.add(source)
            elif loops.value_at(node, self.loop.var, 0) is not None:
                varying.append(node)
            else:
                waiting += ((child, user) for child in ir.children(node))
        taken = {tuple(loops.value_at(node, self.loop.var, turn) for node in varying) for turn in first}
        return 2 * len(taken) <= len(first)

    def _has_one_element(self, store: ir.Store) -> bool:
        """Whether a turn writes only this element of the array, and only by such stores."""
        parts = list(ir.walk(store.index))
        is_plain = self._inside.isdisjoint(parts) and not any(isinstance(each, (ir.Load, ir.Call)) for each in parts)
        if not (is_private(store.buffer) and is_plain and store.index.dtype.lanes == 1):
            return False
        others = (
            stmt.value if isinstance(stmt, ir.Store) and _is_same_element(stmt, store) else stmt
            for stmt in self.loop.body
        )
        return not any(self._may_change(each, store.buffer) for each in others)

    def _is_own(self, load: ir.Load) -> bool:
        return load.buffer not in self._inside and loops.gives_each_turn_its_own(load, self.loop)

    def _may_change(self, node: ir.Node, pointer: ir.Var) -> bool:
        return self._facts.effects.may_change(node, self._facts.aliases.buffers(pointer))


def _can_be_kept(value: ir.Expr) -> bool:
    """In an array, with no neighbour in its byte."""
    return value.dtype.bits >= 8


def _is_same_element(access: ir.Load | ir.Store, store: ir.Store) -> bool:
    dtype = access.dtype if isinstance(access, ir.Load) else access.value.dtype
    return access.buffer is store.buffer and dtype == store.value.dtype and ir.is_same(access.index, store.index)
