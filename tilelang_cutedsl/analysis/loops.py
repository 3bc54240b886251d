"""How often a loop turns, whether it is unrolled, and how an index moves with its counter."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.ranges import range_of_type

_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "&": operator.and_,
    "<<": operator.lshift,
    ">>": operator.rshift,
}
_ARITHMETIC = (ir.Const, ir.Binary, ir.Cast, ir.Select, ir.Ramp)
_MOST_TURNS_TO_UNROLL = 16


class Loops:
    def __init__(self, definitions: Mapping[ir.Var, ir.Stmt]) -> None:
        self._definitions = definitions
        self._is_fixed: dict[ir.Var, bool] = {}
        self._becomes_constant: dict[ir.Var, bool] = {}

    def is_fixed(self, value: ir.Expr) -> bool:
        """Whether it depends only on the counters of loops that could be unrolled, and so would become a constant."""
        return all(
            self._is_fixed_variable(node) if isinstance(node, ir.Var) else isinstance(node, _ARITHMETIC)
            for node in ir.walk(value)
        )

    def becomes_constant(self, value: ir.Expr) -> bool:
        """As `is_fixed`, where those loops will be unrolled."""
        variables = (node for node in ir.walk(value) if isinstance(node, ir.Var))
        return self.is_fixed(value) and all(map(self._variable_becomes_constant, variables))

    def _variable_becomes_constant(self, var: ir.Var) -> bool:
        if var not in self._becomes_constant:
            definition = self._definitions.get(var)
            self._becomes_constant[var] = (
                self.becomes_constant(definition.value) if isinstance(definition, ir.Bind) else is_unrolled(definition)
            )
        return self._becomes_constant[var]

    def _is_fixed_variable(self, var: ir.Var) -> bool:
        if var not in self._is_fixed:
            definition = self._definitions.get(var)
            is_computed = isinstance(definition, (ir.Bind, ir.For))
            self._is_fixed[var] = is_computed and all(map(self.is_fixed, ir.operands(definition)))  # type: ignore[arg-type]
        return self._is_fixed[var]


def turns(loop: ir.Node | None) -> int | None:
    """For a loop with constant bounds."""
    match loop:
        case ir.For(start=ir.Const(value=start), stop=ir.Const(value=stop), step=ir.Const(value=step)) if step > 0:
            return max(0, -((int(start) - int(stop)) // int(step)))
    return None


def counts_to(loop: ir.Node) -> int | None:
    """For a loop that counts from 0 to a constant in ones."""
    match loop:
        case ir.For(start=ir.Const(value=0), step=ir.Const(value=1)):
            return turns(loop)
    return None


def is_unrolled(loop: ir.Node | None) -> bool:
    """A short loop that indexes a thread's array counts: it has to be, for the array to be in registers."""
    if not isinstance(loop, ir.For) or (count := turns(loop)) is None:
        return False
    if loop.unroll is not False or count > _MOST_TURNS_TO_UNROLL:
        return loop.unroll is True
    accesses = (node for node in ir.walk(loop) if isinstance(node, (ir.Load, ir.Store, ir.Address)))
    return any(access.buffer.scope == "local" and loop.var in ir.walk(access.index) for access in accesses)


def advance(index: ir.Expr, counter: ir.Var, i: int) -> int | None:
    """What the counter's going from `i` to `i + 1` adds to `index`, if that is a constant."""
    total = 0
    for term in _terms(index):
        if counter in ir.walk(term):
            before, after = value_at(term, counter, i), value_at(term, counter, i + 1)
            if before is None or after is None:
                return None
            total += after - before
    return total


def gives_each_turn_its_own(load: ir.Load, loop: ir.For) -> bool:
    """Whether each turn's elements lie past the last one's. Names in the index must not change with the turn."""
    steps = (advance(load.index, loop.var, turn) for turn in range((turns(loop) or 0) - 1))
    return all(step is not None and step >= load.dtype.lanes for step in steps)


def value_at(node: ir.Node, counter: ir.Var, i: int) -> int | None:
    """For an expression that depends on the counter alone."""
    match node:
        case ir.Const() if node.dtype.is_integer:
            return int(node.value)
        case ir.Cast() if node.dtype.is_integer and node.dtype.bits >= 32:
            return _fitting(value_at(node.value, counter, i), node)
        case ir.Binary() if node.op in _OPERATORS:
            a, b = value_at(node.a, counter, i), value_at(node.b, counter, i)
            if a is None or b is None or (node.op in ("<<", ">>") and not 0 <= b < node.dtype.bits):
                return None
            return _fitting(_OPERATORS[node.op](a, b), node)
    return i if node is counter else None


def _fitting(value: int | None, node: ir.Expr) -> int | None:
    low, high = range_of_type(node.dtype)
    return value if value is not None and low <= value <= high else None


def _terms(value: ir.Expr) -> Iterator[ir.Expr]:
    if isinstance(value, ir.Binary) and value.op == "+":
        yield from _terms(value.a)
        yield from _terms(value.b)
    else:
        yield value
