"""The counters of loops and threads, and how an index moves with one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator

from tilelang_cutedsl import ir

_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "&": operator.and_,
    "<<": operator.lshift,
    ">>": operator.rshift,
}


def turns(loop: ir.Node) -> int | None:
    """For a loop that counts from 0 to a constant in ones."""
    match loop:
        case ir.For(start=ir.Const(value=0), stop=ir.Const(value=count), step=ir.Const(value=1)):
            return int(count)
    return None


def thread_binding(kernel: ir.Kernel) -> ir.Bind | None:
    """The statement that names `threadIdx.x`."""
    for stmt in kernel.body:
        match stmt:
            case ir.Bind(value=ir.Call(op="launch_index", args=(ir.Text(value="threadIdx.x"), _))):
                return stmt
    return None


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


def value_at(node: ir.Node, counter: ir.Var, i: int) -> int | None:
    """For an expression that depends on the counter alone."""
    match node:
        case ir.Const() if node.dtype.is_integer:
            return int(node.value)
        case ir.Cast() if node.dtype.is_integer and node.dtype.bits >= 32:
            return value_at(node.value, counter, i)
        case ir.Binary() if node.op in _OPERATORS:
            a, b = value_at(node.a, counter, i), value_at(node.b, counter, i)
            if a is None or b is None or (node.op in ("<<", ">>") and not 0 <= b < node.dtype.bits):
                return None
            return _OPERATORS[node.op](a, b)
    return i if node is counter else None


def _terms(value: ir.Expr) -> Iterator[ir.Expr]:
    if isinstance(value, ir.Binary) and value.op == "+":
        yield from _terms(value.a)
        yield from _terms(value.b)
    else:
        yield value
