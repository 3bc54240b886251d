"""Typed values and their operators.

The DSL's own numbers do not keep signedness or C's division, so a `Value` picks each operation from its element type.
Operands of an operator have the same type; a Python number takes the type of the other operand.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.trace import op
from tilelang_cutedsl.support import dtypes

_NATIVE_FLOATS = ("f16", "bf16", "f32", "f64")


@dataclass(frozen=True, eq=False)
class Type:
    """An element type. Calling it converts a value, lane by lane, or makes a constant."""

    name: str
    kind: str
    bits: int

    def __call__(self, value: Operand) -> Value:
        if not isinstance(value, Value):
            return constant(value, self) if isinstance(value, (int, float)) else self(as_value(value))
        if value.type is self:
            return value
        from tilelang_cutedsl.device.numeric.cast import convert  # conversions are built on the operators below

        return convert(value, self)

    def __repr__(self) -> str:
        return self.name

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_packed(self) -> bool:
        """LLVM has no arithmetic on it: a scalar is the low bits of an i8, and a vector is packed into words."""
        return self.bits < 8 or (self.kind == "float" and self.bits == 8)

    def mlir(self, lanes: int = 1) -> str:
        """The MLIR type of `lanes` elements in registers."""
        return (u16 if _is_emulated(self) else self)._mlir(lanes)

    @functools.cache  # noqa: B019 - types live for ever
    def _mlir(self, lanes: int) -> str:
        if self.is_packed:
            bits = max(8, -(-self.bits * lanes // 8) * 8)
            return f"vector<{bits // 32}xi32>" if bits > 32 and bits % 32 == 0 else f"i{bits}"
        element = {"boolean": "i1", "tf32": "f32"}.get(
            self.name, self.name if self.kind == "float" else f"i{self.bits}"
        )
        return element if lanes == 1 else f"vector<{lanes}x{element}>"


TYPES = {s.name: Type(s.name, s.kind, s.bits) for s in dtypes.SCALARS if s.kind not in ("handle", "void")}
boolean = TYPES["boolean"]
i4, i8, i16, i32, i64 = (TYPES[f"i{bits}"] for bits in (4, 8, 16, 32, 64))
u4, u8, u16, u32, u64 = (TYPES[f"u{bits}"] for bits in (4, 8, 16, 32, 64))
f16, bf16, tf32, f32, f64 = (TYPES[name] for name in ("f16", "bf16", "tf32", "f32", "f64"))
e4m3, e5m2, e8m0, e2m3, e3m2, e2m1 = (TYPES[name] for name in ("e4m3", "e5m2", "e8m0", "e2m3", "e3m2", "e2m1"))


def _is_emulated(kind: Type) -> bool:
    """On some CPUs, LLVM flushes a subnormal bf16 even when it only moves it. So there it is held as an integer."""
    return kind is bf16 and trace.is_for_cpu()


def unsigned(bits: int) -> Type:
    return TYPES[f"u{bits}"]


def _operator(function: Callable[[Value, Value], Value], *, swap: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        if not isinstance(other, (Value, int, float)):
            return NotImplemented
        return function(*(unify(other, self) if swap else unify(self, other)))

    return method


def would_flush(kind: Type) -> bool:
    """Whether LLVM's own arithmetic would wrongly flush subnormals of this type; see `unflushed`."""
    return kind is f16 and trace.current().target.flush_subnormals and trace.current().sm > 0


def _unflushed() -> Any:
    from tilelang_cutedsl.device.numeric import unflushed  # it is built on the values here

    return unflushed


def _binary(signed: str, unsigned: str, floating: str | None, a: Value, b: Value) -> Value:
    kind = a.type
    if kind is tf32 and a.lanes > 1:  # CUDA C has no vector of them, and computes on the whole floats
        return Value(
            _binary(signed, unsigned, floating, *(Value(x.raw, f32, x.lanes) for x in (a, b))).raw, tf32, a.lanes
        )
    if kind.is_packed or kind is tf32 or _is_emulated(kind):
        wide = f32 if kind.kind == "float" else i32
        return kind(_binary(signed, unsigned, floating, wide(a), wide(b)))
    name = floating if kind.kind == "float" else signed if kind.kind == "int" else unsigned
    if name is None:
        raise TypeError(f"this operator needs integers, not {kind}")
    if would_flush(kind):
        return _unflushed().instruction(name.removeprefix("llvm.f"), a, b)
    result = Value(op(name, a.mlir, a.raw, b.raw), kind, a.lanes)
    if kind.kind == "int" and name.startswith("arith."):
        result.terms = (a, b)
    return result


def _compare(signed: int, unsigned: int, floating: int, a: Value, b: Value) -> Value:
    if a.type.is_packed or a.type is tf32 or _is_emulated(a.type):
        wide = f32 if a.type.kind == "float" else i32
        a, b = wide(a), wide(b)
    if would_flush(f16 if a.type is bf16 and trace.current().sm >= 90 else a.type):
        return _unflushed().compare(floating, a, b)
    name = "llvm.fcmp" if a.type.kind == "float" else "llvm.icmp"
    predicate = floating if a.type.kind == "float" else signed if a.type.kind == "int" else unsigned
    return Value(op(name, boolean.mlir(a.lanes), a.raw, b.raw, predicate=f"{predicate} : i64"), boolean, a.lanes)


def _rule(function: Callable[..., Value], *names: Any) -> Callable[[Value, Value], Value]:
    return functools.partial(function, *names)


_subtract = _rule(_binary, "arith.subi", "llvm.sub", "llvm.fsub")
_multiply = _rule(_binary, "arith.muli", "llvm.mul", "llvm.fmul")
_xor = _rule(_binary, "llvm.xor", "llvm.xor", None)
_shift_left = _rule(_binary, "llvm.shl", "llvm.shl", None)
_shift_right = _rule(_binary, "llvm.ashr", "llvm.lshr", None)


def _add(a: Value, b: Value) -> Value:
    """A sum of booleans is true if either is, where one bit would wrap."""
    return _binary("arith.addi", "llvm.or" if a.type is boolean else "llvm.add", "llvm.fadd", a, b)


def _and(a: Value, b: Value) -> Value:
    """Where a boolean `a` decides, `b` may be undefined, as with `and`."""
    return select(a, b, False) if a.mlir == "i1" else _binary("llvm.and", "llvm.and", None, a, b)


def _or(a: Value, b: Value) -> Value:
    return select(a, True, b) if a.mlir == "i1" else _binary("llvm.or", "llvm.or", None, a, b)


def _divide(a: Value, b: Value) -> Value:
    from tilelang_cutedsl.device.numeric import wide_division  # it is built on the operators here

    if a.type.is_integer and wide_division.suits(a, b):
        return wide_division.quotient(a, b)
    return _binary("llvm.sdiv", "llvm.udiv", "llvm.fdiv", a, b)


def _remainder(a: Value, b: Value, quotient: Value | None = None) -> Value:
    if a.type.is_integer and a.type.bits == 64:
        return a - (_divide(a, b) if quotient is None else quotient) * b
    return _binary("llvm.srem", "llvm.urem", None, a, b)


def _true_divide(a: Value, b: Value) -> Value:
    if a.type.kind != "float":
        raise TypeError("`/` needs floats; for integers use `//`, or `tl.div` to truncate")
    from tilelang_cutedsl.device.numeric.elementary import divide  # it is built on the operators here

    return divide(a, b)


def _floor_divide(a: Value, b: Value) -> Value:
    quotient = _divide(a, b)
    return quotient - a.type(_rounded_up(_remainder(a, b, quotient), b)) if a.type.kind == "int" else quotient


def _floor_modulo(a: Value, b: Value) -> Value:
    remainder = _remainder(a, b)
    return select(_rounded_up(remainder, b), remainder + b, remainder) if a.type.kind == "int" else remainder


def _rounded_up(remainder: Value, b: Value) -> Value:
    """Whether a truncating division by `b` gave more than flooring would."""
    return (remainder != 0) & ((remainder ^ b) < 0)


class Value:
    """A scalar or a vector in registers."""

    __slots__ = ("lanes", "raw", "terms", "type")

    def __init__(self, raw: Any, type: Type, lanes: int = 1) -> None:
        self.raw, self.type, self.lanes = raw, type, lanes
        self.terms: tuple[Value, ...] = ()
        """The operands, if this is a signed sum, product or widening that an index may declare free of overflow."""

    @property
    def mlir(self) -> str:
        return self.type.mlir(self.lanes)

    __add__, __radd__ = _operator(_add), _operator(_add, swap=True)
    __sub__, __rsub__ = _operator(_subtract), _operator(_subtract, swap=True)
    __mul__, __rmul__ = _operator(_multiply), _operator(_multiply, swap=True)
    __truediv__, __rtruediv__ = _operator(_true_divide), _operator(_true_divide, swap=True)
    __floordiv__, __rfloordiv__ = _operator(_floor_divide), _operator(_floor_divide, swap=True)
    __mod__, __rmod__ = _operator(_floor_modulo), _operator(_floor_modulo, swap=True)
    __and__, __rand__ = _operator(_and), _operator(_and, swap=True)
    __or__, __ror__ = _operator(_or), _operator(_or, swap=True)
    __xor__, __rxor__ = _operator(_xor), _operator(_xor, swap=True)
    __lshift__, __rlshift__ = _operator(_shift_left), _operator(_shift_left, swap=True)
    __rshift__, __rrshift__ = _operator(_shift_right), _operator(_shift_right, swap=True)
    # The numbers are LLVM's predicates: signed, unsigned, float. Only != holds for a NaN.
    __eq__ = _operator(_rule(_compare, 0, 0, 1))  # type: ignore[assignment]
    __ne__ = _operator(_rule(_compare, 1, 1, 13))  # type: ignore[assignment]
    __lt__ = _operator(_rule(_compare, 2, 6, 4))
    __le__ = _operator(_rule(_compare, 3, 7, 5))
    __gt__ = _operator(_rule(_compare, 4, 8, 2))
    __ge__ = _operator(_rule(_compare, 5, 9, 3))

    def __neg__(self) -> Value:
        if would_flush(self.type):
            return _unflushed().instruction("neg", self)
        if self.type.name in _NATIVE_FLOATS and not _is_emulated(self.type):
            return Value(op("llvm.fneg", self.mlir, self.raw), self.type, self.lanes)
        return self.type(-f32(self)) if self.type.kind == "float" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __getitem__(self, lane: int) -> Value:
        if not 0 <= lane < self.lanes:
            raise IndexError(f"lane {lane} of a vector of {self.lanes}")
        if self.lanes == 1:
            return self
        if not self.type.is_packed:
            return Value(op("llvm.extractelement", self.type.mlir(), self.raw, i32(lane).raw), self.type)
        bits, word, first_bit = self.type.bits, self.raw, lane * self.type.bits
        word_type = self.mlir
        if word_type.startswith("vector"):
            word, word_type, first_bit = (
                op("llvm.extractelement", "i32", word, i32(first_bit // 32).raw),
                "i32",
                first_bit % 32,
            )
        byte = op("llvm.lshr", word_type, word, raw_constant(f"{first_bit} : {word_type}", word_type))
        byte = byte if word_type == "i8" else op("llvm.trunc", "i8", byte)
        return Value((Value(byte, u8) & (1 << bits) - 1).raw if bits < 8 else byte, self.type)

    def __bool__(self) -> bool:
        raise TypeError("a value is only known when the kernel runs; branch on it inside @tl.kernel_body")

    def __repr__(self) -> str:
        return f"{self.type}x{self.lanes}" if self.lanes > 1 else f"{self.type}"

    def __extract_mlir_values__(self) -> list[Any]:
        return [self.raw]

    def __new_from_mlir_values__(self, values: list[Any]) -> Value:
        return Value(values[0], self.type, self.lanes)


Operand: TypeAlias = "Value | int | float"


def raw_constant(literal: str, mlir_type: str) -> Any:
    kernel = trace.current()
    if literal not in kernel.state:
        with kernel.in_prologue():
            kernel.state[literal] = op("llvm.mlir.constant", mlir_type, value=literal)
    return kernel.state[literal]


def _float_bits(value: float, type: Type) -> int:
    """A narrow constant rounds through float32, as it does in CUDA C and in torch."""
    if type is f64:
        return int(struct.unpack("Q", struct.pack("d", value))[0])
    bits = _pack("f", "I", value)
    if type is f16:
        return _pack("e", "H", struct.unpack("f", struct.pack("I", bits))[0])
    if type is tf32:  # a tie goes away from zero, as in a conversion
        return (bits | 0x400000 if value != value else bits + 0x1000) & 0xFFFFE000
    if type is bf16:
        return bits >> 16 | 0x40 if value != value else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return bits


def _pack(float_format: str, bits_format: str, value: float) -> int:
    try:
        return int(struct.unpack(bits_format, struct.pack("=" + float_format, value))[0])
    except OverflowError:
        return _pack(float_format, bits_format, value * float("inf"))


def _packed_constant(value: int | float, type: Type, lanes: int) -> Value:
    from tilelang_cutedsl.device.numeric.minifloat import constant_code

    if type.kind == "float":
        code = constant_code(struct.unpack("f", struct.pack("I", _float_bits(float(value), f32)))[0], type)
    else:
        code = int(value) & 15
    mlir = type.mlir(lanes)
    is_vector = mlir.startswith("vector")
    bits = sum(code << lane * type.bits for lane in range(32 // type.bits if is_vector else lanes))
    return Value(raw_constant(f"dense<{bits}> : {mlir}" if is_vector else f"{bits} : {mlir}", mlir), type, lanes)


def constant(value: int | float, type: Type, lanes: int = 1) -> Value:
    """`value` in every lane. Integers wrap, as they do when C converts them."""
    if type.is_packed:
        return _packed_constant(value, type, lanes)
    if type is boolean:
        number = "true" if value else "false"
    elif type.kind == "float":
        number = f"0x{_float_bits(float(value), type):X}"
    else:
        half = 1 << type.bits - 1
        number = str((int(value) + half) % (2 * half) - half)
    mlir = type.mlir(lanes)
    literal = f"dense<{number}> : {mlir}" if lanes > 1 else number if type is boolean else f"{number} : {mlir}"
    return Value(raw_constant(literal, mlir), type, lanes)


def as_value(operand: Any) -> Value:
    """A bare bool is a boolean, an int an i32 (an i64 if it must be), a float an f32. DSL numbers keep their type."""
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, bool):
        return constant(operand, boolean)
    if isinstance(operand, int):
        return constant(operand, i32 if -(2**31) <= operand < 2**31 else i64)
    if isinstance(operand, float):
        return constant(operand, f32)
    from tilelang_cutedsl.device.core.interop import from_dsl

    return from_dsl(operand)


def unify(a: Operand, b: Operand) -> tuple[Value, Value]:
    if not isinstance(a, Value):
        b = as_value(b)
        return constant(a, b.type, b.lanes), b
    if not isinstance(b, Value):
        return a, constant(b, a.type, a.lanes)
    if a.type is not b.type or a.lanes != b.lanes:
        raise TypeError(f"operands have different types: {a!r} and {b!r}")
    return a, b


def div(a: Operand, b: Operand) -> Value:
    """Integer division that rounds toward zero, as in C."""
    return _divide(*unify(a, b))


def rem(a: Operand, b: Operand) -> Value:
    """The remainder of `div`; it has the sign of `a`."""
    return _remainder(*unify(a, b))


def select(condition: Value | bool, then: Operand, otherwise: Operand) -> Value:
    """Choose, lane by lane, between values that have both been computed."""
    condition, (a, b) = boolean(condition), unify(then, otherwise)
    if condition.lanes > a.lanes or (condition.lanes > 1 and a.type.is_packed):
        from tilelang_cutedsl.device.core.vectors import broadcast, map_lanes

        return map_lanes(select, condition, broadcast(a, condition.lanes), broadcast(b, condition.lanes))
    return Value(op("llvm.select", a.mlir, condition.raw, a.raw, b.raw), a.type, a.lanes)
