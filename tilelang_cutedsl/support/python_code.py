"""Pieces of Python source that know when they need brackets."""

from __future__ import annotations

import enum
import math
from typing import NamedTuple


class Precedence(enum.IntEnum):
    CONDITIONAL = enum.auto()
    OR = enum.auto()
    AND = enum.auto()
    NOT = enum.auto()
    COMPARISON = enum.auto()
    BIT_OR = enum.auto()
    BIT_XOR = enum.auto()
    BIT_AND = enum.auto()
    SHIFT = enum.auto()
    SUM = enum.auto()
    PRODUCT = enum.auto()
    UNARY = enum.auto()
    ATOM = enum.auto()


OPERATORS = {
    "or": Precedence.OR,
    "and": Precedence.AND,
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), Precedence.COMPARISON),
    "|": Precedence.BIT_OR,
    "^": Precedence.BIT_XOR,
    "&": Precedence.BIT_AND,
    **dict.fromkeys(("<<", ">>"), Precedence.SHIFT),
    **dict.fromkeys("+-", Precedence.SUM),
    **dict.fromkeys(("*", "/", "//", "%"), Precedence.PRODUCT),
}


class Code(NamedTuple):
    text: str
    precedence: Precedence = Precedence.ATOM

    def __str__(self) -> str:
        return self.text

    def within(self, precedence: int) -> str:
        """The text, bracketed if it binds more loosely than `precedence`."""
        return self.text if self.precedence >= precedence else f"({self.text})"

    @property
    def atom(self) -> str:
        return self.within(Precedence.ATOM)


def infix(a: Code, operator: str, b: Code) -> Code:
    precedence = OPERATORS[operator]
    left, right = precedence + (precedence is Precedence.COMPARISON), precedence + 1
    if Precedence.BIT_OR <= precedence <= Precedence.SHIFT:  # few people know how these bind
        left, right = precedence if a.precedence is precedence else Precedence.UNARY, Precedence.UNARY
    return Code(f"{a.within(left)} {operator} {b.within(right)}", precedence)


def number(value: int | float) -> Code:
    """An exact literal. Large integers that look like masks are written in hexadecimal."""
    if isinstance(value, float) and not math.isfinite(value):
        return Code(f'float("{"-" if math.copysign(1, value) < 0 else ""}{abs(value)}")')
    is_mask = type(value) is int and value > 0xFFFF and (value & (value + 1) == 0 or value >= 1 << 30)
    text = f"0x{value:X}" if is_mask else repr(value)
    return Code(text, Precedence.UNARY if text[0] == "-" else Precedence.ATOM)
