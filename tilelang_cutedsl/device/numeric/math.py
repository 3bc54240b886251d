"""Exact arithmetic that has no Python operator: extrema, signs, rounding, and operations in a stated rounding mode."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.values import (
    Operand,
    Type,
    Value,
    as_value,
    bf16,
    boolean,
    constant,
    f16,
    f32,
    f64,
    i16,
    i32,
    u16,
    unify,
    unsigned,
)
from tilelang_cutedsl.device.core.vectors import map_lanes, reinterpret, select
from tilelang_cutedsl.device.numeric.unflushed import instruction, would_flush

__all__ = [
    "abs",
    "ceil",
    "clamp_symmetric",
    "copysign",
    "floor",
    "fma",
    "fmod",
    "fused_sum",
    "ieee",
    "isfinite",
    "isinf",
    "isnan",
    "max",
    "max_nan",
    "min",
    "min_nan",
    "nextafter",
    "pow_of_int",
    "rint",
    "signbit",
    "trunc",
]

_INFINITY = float("inf")
_INSTRUCTIONS = {"minnum": "min", "maxnum": "max", "minimum": "min.NaN", "maximum": "max.NaN", "fma": "fma.rn"}


def call_library(function: str, *operands: Value, suffix: str = "f") -> Value:
    """C's `function`, lane by lane, from libdevice or the host's libm. Narrow floats are computed in f32."""
    kind = operands[0].type
    wide = f64 if kind is f64 else f32
    symbol = f"{'__nv_' if trace.current().sm else ''}{function}{suffix if wide is f32 else ''}"

    def one_lane(*lanes: Value) -> Value:
        return Value(trace.call(symbol, wide.name, *(lane.raw for lane in lanes)), wide)

    return kind(map_lanes(one_lane, *(wide(x) if x.type.kind == "float" else x for x in operands)))


def _computed_in(kind: Type) -> Type:
    if kind.is_integer:
        return i32 if kind.is_packed else kind
    return kind if kind is f64 or (kind in (f16, bf16) and trace.current().sm) else f32


def _intrinsic(name: str, *operands: Value) -> Value:
    kind = operands[0].type
    if name in _INSTRUCTIONS and would_flush(kind):
        return instruction(_INSTRUCTIONS[name], *operands)
    wide = [_computed_in(kind)(operand) for operand in operands]
    # By name, since the DSL's pipeline rejects many of the `llvm.intr` ops.
    raw = trace.intrinsic(f"llvm.{name}", wide[0].mlir, *(operand.raw for operand in wide))
    return kind(Value(raw, wide[0].type, wide[0].lanes))


def _extremum(which: str, float_suffix: str, a: Value, b: Value) -> Value:
    if a.type is boolean:
        return a & b if which == "min" else a | b
    if a.type is f64 and float_suffix == "imum":  # PTX has no such instruction
        return select((a != a) | (b != b), a + b, _extremum(which, "num", a, b))
    result = _intrinsic({"float": which + float_suffix, "int": "s" + which, "uint": "u" + which}[a.type.kind], a, b)
    if a.type.kind == "float" and not trace.current().sm:  # only the GPU puts -0 below +0 by itself
        return select(a == b, select(signbit(a) == (which == "min"), a, b), result)
    return result


def min(a: Operand, b: Operand) -> Value:
    """As C's `fmin`: if one operand is a NaN, the other."""
    return _extremum("min", "num", *unify(a, b))


def max(a: Operand, b: Operand) -> Value:
    """As C's `fmax`: if one operand is a NaN, the other."""
    return _extremum("max", "num", *unify(a, b))


def min_nan(a: Operand, b: Operand) -> Value:
    """A NaN if either operand is one."""
    return _extremum("min", "imum", *unify(a, b))


def max_nan(a: Operand, b: Operand) -> Value:
    """A NaN if either operand is one."""
    return _extremum("max", "imum", *unify(a, b))


def clamp_symmetric(value: Operand, limit: Operand) -> Value:
    """`value` held within ±`limit`. NaN propagates, and a negative limit flips the sign."""
    x, bound = unify(value, limit)
    if trace.current().sm >= 86:
        return instruction("min.NaN.xorsign.abs", x, bound)
    magnitude = min_nan(abs(x), abs(bound))
    return select(signbit(x) ^ signbit(bound), -magnitude, magnitude)


def abs(value: Operand) -> Value:
    x = as_value(value)
    if would_flush(x.type):
        return instruction("abs", x)
    if x.type.kind == "float":
        return _intrinsic("copysign", x, constant(1.0, x.type, x.lanes))  # NVVM refuses fabs, yet folds this to it
    return max(x, -x) if x.type.kind == "int" else x


def signbit(value: Operand) -> Value:
    x = as_value(value)
    x = f32(x) if x.type.is_packed else x
    return reinterpret(x, unsigned(x.type.bits)) >= 1 << x.type.bits - 1


def copysign(magnitude: Operand, sign: Operand) -> Value:
    """`sign` may have another float type."""
    x, y = as_value(magnitude), as_value(sign)
    if x.type is not y.type:  # On bits, since negating a float may replace a NaN's payload.
        bits = unsigned(x.type.bits)
        sign_bit = 1 << bits.bits - 1
        return reinterpret(reinterpret(x, bits) & sign_bit - 1 | bits(signbit(y)) * sign_bit, x.type)
    if x.type.bits == 16:
        return reinterpret(reinterpret(x, u16) & 0x7FFF | reinterpret(y, u16) & 0x8000, x.type)
    return _intrinsic("copysign", x, y)


def isnan(value: Operand) -> Value:
    x = as_value(value)
    return x != x


def isinf(value: Operand) -> Value:
    return _magnitude(value) == _INFINITY


def isfinite(value: Operand) -> Value:
    return _magnitude(value) < _INFINITY


def _magnitude(value: Operand) -> Value:
    """In a type that has an infinity."""
    x = as_value(value)
    return abs(_computed_in(x.type)(x))


def _rounding(name: str) -> Callable[[Operand], Value]:
    return lambda value: _intrinsic(name, as_value(value))


floor, ceil, trunc, rint = map(_rounding, ("floor", "ceil", "trunc", "roundeven"))


def fmod(a: Operand, b: Operand) -> Value:
    """The exact remainder of a truncating division; it has the sign of `a`."""
    return call_library("fmod", *unify(a, b))


def nextafter(value: Operand, toward: Operand) -> Value:
    """For a 16-bit `value`, `toward` may be a wider float."""
    x, y = as_value(value), as_value(toward)
    if x.type.bits != 16:
        return call_library("nextafter", x, y)
    here = y.type(x)
    away_from_zero = (here < y) ^ signbit(x)
    stepped = reinterpret(x, i16) + i16(away_from_zero) * 2 - 1
    smallest = reinterpret(i16(signbit(y)) << 15 | 1, x.type)
    moved = select(reinterpret(x, u16) << 1 == 0, smallest, reinterpret(stepped, x.type))
    return select((here < y) | (here > y), moved, select(isnan(x), x, x.type(y)))


def pow_of_int(value: Operand, exponent: int) -> Value:
    """x * x * ... * x, rounded after each product."""
    x = as_value(value)
    return functools.reduce(lambda product, _: product * x, range(exponent - 1), x)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """a * b + c, rounded once."""
    operands = [as_value(operand) for operand in (a, b, c)]
    kind = operands[0].type
    if kind.bits == 16 and not trace.current().sm:
        return kind(_fma_rounded_to_odd(*map(f64, operands)))
    return _intrinsic("fma", *operands)


def fused_sum(a: Operand, b: Operand, c: Operand) -> Value:
    """a * b + c, rounded once unless `--fmad=false` forbids that."""
    return fma(a, b, c) if trace.current().target.fuse_multiply_add else as_value(a) * b + c


def _fma_rounded_to_odd(a: Value, b: Value, c: Value) -> Value:
    """An f32 whose last bit is set if it is inexact, so that narrowing it does not round a second time."""
    product = a * b
    rounded = f32(product + c)
    is_larger = abs(product) > abs(c)
    error = select(is_larger, product, c) - f64(rounded) + select(is_larger, c, product)
    bits = reinterpret(rounded, i32)
    return select(abs(error) > 0, reinterpret(bits - i32(signbit(error) ^ signbit(rounded)) | 1, f32), rounded)


_NEAREST: dict[str, Callable[..., Value]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "rcp": lambda a: 1.0 / a,
    "sqrt": lambda a: _intrinsic("sqrt", a),
    "fma": fma,
}


def ieee(operation: str, rounding: str, *operands: Operand) -> Value:
    """One correctly rounded operation that is never fused with another. `rounding` is rn, rz, ru or rd."""
    values, kernel = [as_value(operand) for operand in operands], trace.current()
    kind = values[0].type
    if rounding == "rn" and (operation == "fma" or not kernel.sm):
        return _NEAREST[operation](*values)
    name = f"{operation}.{ {'ru': 'rp', 'rd': 'rm'}.get(rounding, rounding) }"
    if kind.bits == 16 and (operation not in ("add", "sub", "mul") or (kind is bf16 and kernel.sm < 90)):
        return kind(instruction(name, *map(f32, values)))  # f32 has enough bits for two roundings to equal one
    return instruction(name + ".ftz" * (kind is f32 and kernel.target.flush_subnormals), *values)
