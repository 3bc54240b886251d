"""Which signed sums and products LLVM may take to be exact.

They wrap, except where they form an index: knowing that lets LLVM fold offsets into accesses. The promise is a flag on
the instruction, so every other use of the value gets it too, and `wrapped` withdraws it for those that need the wrap.
"""

from __future__ import annotations

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.values import Operand, Value, as_value

_FLAGS = "overflowFlags"
_ARITHMETIC = ("arith.addi", "arith.subi", "arith.muli")


def _take_terms(root: Value) -> list[Value]:
    """The sums and products that make up a value and that nothing has decided on yet."""
    found, pending = [], [root]
    while pending:
        value = pending.pop()
        if len(value.terms) == 2:
            found.append(value)
        pending += value.terms
        value.terms = ()
    return found


def promise_exact(index: Value) -> None:
    for value in _take_terms(index):
        value.raw.owner.attributes[_FLAGS] = trace.attribute("#arith.overflow<nsw>")


def wrapped(value: Operand) -> Value:
    """The value, which wraps around even if an index uses it or one of its terms, before or after."""
    value = as_value(value)
    _take_terms(value)
    seen, pending = set(), [value.raw]
    while pending:
        raw = pending.pop()
        if raw not in seen and getattr(raw.owner, "name", None) in _ARITHMETIC:  # a block's argument has no name
            seen.add(raw)
            raw.owner.attributes[_FLAGS] = trace.attribute("#arith.overflow<none>")
            pending += raw.owner.operands
    return value
