"""What Python's operators do to values. `/` is in `elementary`, and conversions are in `cast`."""

from __future__ import annotations

import functools

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.trace import op
from tilelang_cutedsl.device.core.values import (
    Operand,
    Value,
    bf16,
    boolean,
    f16,
    f32,
    i32,
    implements,
    is_emulated,
    tf32,
    unify,
)
from tilelang_cutedsl.device.core.vectors import from_words, select, words_of
from tilelang_cutedsl.device.numeric import unflushed, wide_division
from tilelang_cutedsl.device.numeric.unflushed import would_flush

_NATIVE_FLOATS = ("f16", "bf16", "f32", "f64")
_SHIFTS = ("llvm.shl", "llvm.lshr", "llvm.ashr")


def _binary(signed: str, unsigned: str, floating: str | None, a: Value, b: Value) -> Value:
    kind = a.type
    if kind is tf32 and a.lanes > 1:  # CUDA C has no vector of them, and computes on the whole floats
        return Value(
            _binary(signed, unsigned, floating, *(Value(x.raw, f32, x.lanes) for x in (a, b))).raw, tf32, a.lanes
        )
    if kind.is_packed or kind is tf32 or is_emulated(kind):
        wide = f32 if kind.kind == "float" else i32
        return kind(_binary(signed, unsigned, floating, wide(a), wide(b)))
    name = floating if kind.kind == "float" else signed if kind.kind == "int" else unsigned
    if name is None:
        raise TypeError(f"this operator needs integers, not {kind}")
    if would_flush(kind):
        return unflushed.instruction(name.removeprefix("llvm.f"), a, b)
    if (
        kind.bits == 8
        and a.lanes in (2, 4, 8, 16)
        and name in _SHIFTS
        and isinstance(b.number, int)
        and 0 <= b.number < 8
    ):
        return _shift_bytes(name, a, b.number)
    result = Value(op(name, a.mlir, a.raw, b.raw), kind, a.lanes)
    if kind.kind == "int" and name.startswith("arith."):
        result.terms = (a, b)
    return result


def _shift_bytes(name: str, value: Value, count: int) -> Value:
    """A word at a time. LLVM would take each byte out, widen it and put it back."""
    each = 0x01010101

    def shifted(word: Value) -> Value:
        if name == "llvm.shl":
            return word << count & (0xFF << count & 0xFF) * each
        kept = word >> count & (0xFF >> count) * each
        return kept if name == "llvm.lshr" else kept + (kept & (0x80 >> count) * each) * ((2 << count) - 2)

    return from_words([*map(shifted, words_of(value))], value.type, value.lanes)


def _compare(signed: int, unsigned: int, floating: int, a: Value, b: Value) -> Value:
    if a.type.is_packed or a.type is tf32 or is_emulated(a.type):
        wide = f32 if a.type.kind == "float" else i32
        a, b = wide(a), wide(b)
    if would_flush(f16 if a.type is bf16 and trace.current().sm >= 90 else a.type):
        return unflushed.compare(floating, a, b)
    name = "llvm.fcmp" if a.type.kind == "float" else "llvm.icmp"
    predicate = floating if a.type.kind == "float" else signed if a.type.kind == "int" else unsigned
    return Value(op(name, boolean.mlir(a.lanes), a.raw, b.raw, predicate=f"{predicate} : i64"), boolean, a.lanes)


implements("-")(functools.partial(_binary, "arith.subi", "llvm.sub", "llvm.fsub"))
implements("*")(functools.partial(_binary, "arith.muli", "llvm.mul", "llvm.fmul"))
implements("^")(functools.partial(_binary, "llvm.xor", "llvm.xor", None))
implements("<<")(functools.partial(_binary, "llvm.shl", "llvm.shl", None))
implements(">>")(functools.partial(_binary, "llvm.ashr", "llvm.lshr", None))
# The numbers are LLVM's predicates: signed, unsigned, float. Only != holds for a NaN.
implements("==")(functools.partial(_compare, 0, 0, 1))
implements("!=")(functools.partial(_compare, 1, 1, 13))
implements("<")(functools.partial(_compare, 2, 6, 4))
implements("<=")(functools.partial(_compare, 3, 7, 5))
implements(">")(functools.partial(_compare, 4, 8, 2))
implements(">=")(functools.partial(_compare, 5, 9, 3))


@implements("negate")
def _negate(a: Value) -> Value:
    if would_flush(a.type):
        return unflushed.instruction("neg", a)
    if a.type.name in _NATIVE_FLOATS and not is_emulated(a.type):
        return Value(op("llvm.fneg", a.mlir, a.raw), a.type, a.lanes)
    return a.type(-f32(a)) if a.type.kind == "float" else 0 - a


@implements("+")
def _add(a: Value, b: Value) -> Value:
    """A sum of booleans is true if either is, where one bit would wrap."""
    return _binary("arith.addi", "llvm.or" if a.type is boolean else "llvm.add", "llvm.fadd", a, b)


@implements("&")
def _and(a: Value, b: Value) -> Value:
    """Where a boolean `a` decides, `b` may be undefined, as with `and`."""
    return select(a, b, False) if a.mlir == "i1" else _binary("llvm.and", "llvm.and", None, a, b)


@implements("|")
def _or(a: Value, b: Value) -> Value:
    return select(a, True, b) if a.mlir == "i1" else _binary("llvm.or", "llvm.or", None, a, b)


def _divide(a: Value, b: Value) -> Value:
    if a.type.is_integer and wide_division.suits(a, b):
        return wide_division.quotient(a, b)
    return _binary("llvm.sdiv", "llvm.udiv", "llvm.fdiv", a, b)


def _remainder(a: Value, b: Value, quotient: Value | None = None) -> Value:
    if a.type.is_integer and a.type.bits == 64:
        return a - (_divide(a, b) if quotient is None else quotient) * b
    return _binary("llvm.srem", "llvm.urem", None, a, b)


@implements("//")
def _floor_divide(a: Value, b: Value) -> Value:
    quotient = _divide(a, b)
    return quotient - a.type(_rounded_up(_remainder(a, b, quotient), b)) if a.type.kind == "int" else quotient


@implements("%")
def _floor_modulo(a: Value, b: Value) -> Value:
    remainder = _remainder(a, b)
    return select(_rounded_up(remainder, b), remainder + b, remainder) if a.type.kind == "int" else remainder


def _rounded_up(remainder: Value, b: Value) -> Value:
    """Whether a truncating division by `b` gave more than flooring would."""
    return (remainder != 0) & ((remainder ^ b) < 0)


def div(a: Operand, b: Operand) -> Value:
    """Integer division that rounds toward zero, as in C."""
    return _divide(*unify(a, b))


def rem(a: Operand, b: Operand) -> Value:
    """The remainder of `div`; it has the sign of `a`."""
    return _remainder(*unify(a, b))
