"""Typed values and their operators.

The DSL's own numbers do not keep signedness or C's division, so a `Value` picks each operation from its element type.
Operands of an operator have the same type; a Python number takes the type of the other operand.
Operators and conversions are themselves written with values, so `numeric` supplies them, through `implements`.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from tilelang_cutedsl.compat import cutedsl
from tilelang_cutedsl.device.core import float_formats, trace
from tilelang_cutedsl.device.core.trace import op
from tilelang_cutedsl.support import dtypes

_Rule = TypeVar("_Rule", bound=Callable[..., "Value"])
_rules: dict[str, Callable[..., Value]] = {}


def implements(operator: str) -> Callable[[_Rule], _Rule]:
    """Register the function behind an operator's symbol, "negate" or "convert"."""

    def register(rule: _Rule) -> _Rule:
        _rules[operator] = rule
        return rule

    return register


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
        return _rules["convert"](value, self)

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
        return _mlir_type(u16 if is_emulated(self) else self, lanes)


@functools.cache
def _mlir_type(type: Type, lanes: int) -> str:
    if type.is_packed:
        bits = max(8, -(-type.bits * lanes // 8) * 8)
        return f"vector<{bits // 32}xi32>" if bits > 32 and bits % 32 == 0 else f"i{bits}"
    element = {"boolean": "i1", "tf32": "f32"}.get(type.name, type.name if type.kind == "float" else f"i{type.bits}")
    return element if lanes == 1 else f"vector<{lanes}x{element}>"


TYPES = {s.name: Type(s.name, s.kind, s.bits) for s in dtypes.SCALARS if s.kind not in ("handle", "void")}
boolean = TYPES["boolean"]
i4, i8, i16, i32, i64 = (TYPES[f"i{bits}"] for bits in (4, 8, 16, 32, 64))
u4, u8, u16, u32, u64 = (TYPES[f"u{bits}"] for bits in (4, 8, 16, 32, 64))
f16, bf16, tf32, f32, f64 = (TYPES[name] for name in ("f16", "bf16", "tf32", "f32", "f64"))
e4m3, e5m2, e8m0, e2m3, e3m2, e2m1 = (TYPES[name] for name in ("e4m3", "e5m2", "e8m0", "e2m3", "e3m2", "e2m1"))


DSL_NAMES = {
    **{f"i{bits}": f"Int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"Uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"Float{bits}" for bits in (16, 32, 64)},
    "bf16": "BFloat16",
    "boolean": "Boolean",
}
"""The types that the DSL has numbers for."""
TYPES_BY_DSL_NAME = {dsl_name: TYPES[name] for name, dsl_name in DSL_NAMES.items()}


def is_emulated(kind: Type) -> bool:
    """On some CPUs, LLVM flushes a subnormal bf16 even when it only moves it. So there it is held as an integer."""
    return kind is bf16 and trace.is_for_cpu()


def unsigned(bits: int) -> Type:
    return TYPES[f"u{bits}"]


def _operator(symbol: str, *, swap: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        if not isinstance(other, (Value, int, float)):
            return NotImplemented
        return _rules[symbol](*(unify(other, self) if swap else unify(self, other)))

    return method


class Value(cutedsl.Traced):
    """A scalar or a vector in registers."""

    __slots__ = ("lanes", "number", "raw", "terms", "type")

    def __init__(self, raw: Any, type: Type, lanes: int = 1) -> None:
        self.raw, self.type, self.lanes = raw, type, lanes
        self.terms: tuple[Value, ...] = ()
        """The operands, if this is a signed sum, product or widening that an index may declare free of overflow."""
        self.number: int | float | None = None
        """What it was made from, if this is a constant."""

    @property
    def mlir(self) -> str:
        return self.type.mlir(self.lanes)

    __add__, __radd__ = _operator("+"), _operator("+", swap=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", swap=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", swap=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", swap=True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", swap=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", swap=True)
    __and__, __rand__ = _operator("&"), _operator("&", swap=True)
    __or__, __ror__ = _operator("|"), _operator("|", swap=True)
    __xor__, __rxor__ = _operator("^"), _operator("^", swap=True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", swap=True)
    __rshift__, __rrshift__ = _operator(">>"), _operator(">>", swap=True)
    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]
    __lt__, __le__ = _operator("<"), _operator("<=")
    __gt__, __ge__ = _operator(">"), _operator(">=")

    def __neg__(self) -> Value:
        return _rules["negate"](self)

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

    def with_raw(self, raw: Any) -> Value:
        return Value(raw, self.type, self.lanes)


Operand: TypeAlias = "Value | int | float"


def raw_constant(literal: str, mlir_type: str) -> Any:
    kernel = trace.current()
    if literal not in kernel.state:
        with kernel.in_prologue():
            kernel.state[literal] = op("llvm.mlir.constant", mlir_type, value=literal)
    return kernel.state[literal]


def _packed_constant(value: int | float, type: Type, lanes: int) -> Value:
    if type.kind == "float":
        single = struct.unpack("f", struct.pack("I", float_formats.bits_of(float(value), "f32")))[0]
        code = float_formats.narrow_code(single, type.name)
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
        number = f"0x{float_formats.bits_of(float(value), type.name):X}"
    else:
        half = 1 << type.bits - 1
        number = str((int(value) + half) % (2 * half) - half)
    mlir = type.mlir(lanes)
    literal = f"dense<{number}> : {mlir}" if lanes > 1 else number if type is boolean else f"{number} : {mlir}"
    result = Value(raw_constant(literal, mlir), type, lanes)
    result.number = value
    return result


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
    if type(operand).__name__ not in TYPES_BY_DSL_NAME:
        raise TypeError(f"expected a number, not {operand!r}")
    return Value(cutedsl.value_of(operand), TYPES_BY_DSL_NAME[type(operand).__name__])


def unify(a: Operand, b: Operand) -> tuple[Value, Value]:
    if not isinstance(a, Value):
        b = as_value(b)
        return constant(a, b.type, b.lanes), b
    if not isinstance(b, Value):
        return a, constant(b, a.type, a.lanes)
    if a.type is not b.type or a.lanes != b.lanes:
        raise TypeError(f"operands have different types: {a!r} and {b!r}")
    return a, b
