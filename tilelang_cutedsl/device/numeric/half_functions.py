"""Division and elementary functions of 16-bit floats, from the GPU's approximate f32 instructions.

Those carry 22 bits or so, which is enough to round correctly to 8 or 11, apart from the few inputs listed here.
Results have the bits of CUDA's `hexp`, `hlog`, `__hdiv` and so on.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable

from tilelang_cutedsl.device.core.values import Value, bf16, constant, f16, f32, u16, u32
from tilelang_cutedsl.device.core.vectors import map_lanes, reinterpret, select
from tilelang_cutedsl.device.numeric.math import abs, fma
from tilelang_cutedsl.device.numeric.unflushed import instruction

_LOG2_E, _LOG2_10, _LN_2, _LOG10_2 = math.log2(math.e), math.log2(10), math.log(2), math.log10(2)
_LOG2_E_ROUNDED_UP = _LOG2_E + 2.0**-23
_PI_BELOW = float.fromhex("0x1.921fb4p+1")
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits

# The bits of the inputs whose exact result lies so near a tie that the approximation falls on the other side.
_NEAR_TIES: dict[tuple[str, str], tuple[Callable[[float], float], tuple[int, ...]]] = {
    ("exp", "f16"): (math.exp, (0x1F79, 0x25CF, 0xC13B, 0xC1EF)),
    ("exp10", "f16"): (lambda x: 10**x, (0x34DE, 0x9766, 0x9972, 0xA5C4, 0xBF0A)),
    ("exp10", "bf16"): (lambda x: 10**x, (0xBC95,)),
    ("log", "f16"): (math.log, (0x160D, 0x3BFE, 0x3C0B, 0x6051)),
    ("log2", "f16"): (math.log2, (0x3489, 0x3BED)),
    ("log10", "f16"): (math.log10, (0x338F, 0x33F8, 0x57E1, 0x719D)),
    ("sin", "f16"): (math.sin, (0x32B3, 0xB2B3, 0x51F5, 0xD1F5)),
    ("cos", "f16"): (math.cos, (0x2B7C, 0xAB7C)),
}


def _approximate(name: str, x: Value, kind: object) -> Value:
    """No f16 is subnormal as an f32, so it can take the shorter, flushing form."""
    return instruction(f"{name}.approx{'.ftz' if kind is f16 else ''}", x)


def _exp2(x: Value, kind: object) -> Value:
    power = _approximate("ex2", x, kind)
    if kind is bf16:
        return power
    return fma(power, constant(2.0**-24, f32, x.lanes), power)  # the instruction errs low


def _sine(x: Value, quarter_turn: bool) -> Value:
    """For an f16's range: take away a multiple of pi in two parts, then sum the Taylor series."""

    def number(value: float) -> Value:
        return constant(value, f32, x.lanes)

    if quarter_turn:
        biased = fma(x, number(1 / math.pi), number(0.5)) + _ROUNDER
        half_turns = biased - _ROUNDER - 0.5
    else:
        biased = fma(x, number(1 / math.pi), number(_ROUNDER))
        half_turns = biased - _ROUNDER
    angle = fma(half_turns, number(_PI_BELOW - math.pi), fma(half_turns, number(-_PI_BELOW), x))
    angle = reinterpret(reinterpret(angle, u32) ^ reinterpret(biased, u32) << 31, f32)
    square, (series, *terms) = angle * angle, (number((-1) ** n / math.factorial(2 * n + 1)) for n in range(6, -1, -1))
    for term in terms:
        series = fma(series, square, term)
    return angle * series


_IN_F32: dict[str, Callable[[Value, object], Value]] = {
    "exp": lambda x, kind: _approximate("ex2", x * (_LOG2_E if kind is f16 else _LOG2_E_ROUNDED_UP), kind),
    "exp2": _exp2,
    "exp10": lambda x, kind: _approximate("ex2", x * _LOG2_10, kind),
    "log": lambda x, kind: _approximate("lg2", x, kind) * _LN_2,
    "log2": lambda x, kind: _approximate("lg2", x, kind),
    "log10": lambda x, kind: _approximate("lg2", x, kind) * _LOG10_2,
    "sqrt": lambda x, kind: _approximate("sqrt", x, kind),
    "rsqrt": lambda x, kind: _approximate("rsqrt", x, kind),
    "rcp": lambda x, kind: _approximate("rcp", x, kind),
    "sin": lambda x, _: _sine(x, quarter_turn=False),
    "cos": lambda x, _: _sine(x, quarter_turn=True),
}
FUNCTIONS = frozenset(_IN_F32)


def evaluate(function: str, x: Value) -> Value:
    result = x.type(_IN_F32[function](f32(x), x.type))
    exact, inputs = _NEAR_TIES.get((function, x.type.name), (float, ()))
    for bits in inputs:
        number = struct.unpack("<e", struct.pack("<H", bits)) if x.type is f16 else _bf16_number(bits)
        result = select(reinterpret(x, u16) == bits, _nearest(exact(number[0]), x), result)
    return result


def _bf16_number(bits: int) -> tuple[float, ...]:
    return struct.unpack("<f", struct.pack("<I", bits << 16))


def _nearest(number: float, like: Value) -> float:
    """Rounded here, since a constant's usual path through f32 would round twice."""
    fraction, exponent = math.frexp(number)
    digits = 11 if like.type is f16 else 8
    return math.ldexp(round(math.ldexp(fraction, digits)), exponent - digits)


def divide(a: Value, b: Value) -> Value:
    """Correctly rounded, whatever the compile flags say about f32."""
    if a.type is bf16:
        return bf16(instruction("div.full", f32(a), f32(b)))
    return f16(map_lanes(_refined_quotient, f32(a), f32(b)))


def _refined_quotient(a: Value, b: Value) -> Value:
    """A subnormal quotient can be an exact tie, which only a Newton step lands on."""
    reciprocal = instruction("rcp.approx.ftz", b)
    quotient = a * reciprocal
    residual = fma(-b, quotient, a)
    return select(abs(residual) > 0, fma(reciprocal, residual, quotient), quotient)
