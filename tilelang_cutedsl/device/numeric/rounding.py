"""Conversions in a stated rounding mode: rn (nearest even), rz (toward zero), rp (up) or rm (down)."""

from __future__ import annotations

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.ptx import ptx_value
from tilelang_cutedsl.device.core.values import (
    Operand,
    Type,
    Value,
    as_value,
    bf16,
    boolean,
    f16,
    f32,
    f64,
    i32,
    i64,
    tf32,
    u32,
    unsigned,
)
from tilelang_cutedsl.device.core.vectors import map_lanes, reinterpret, select, split, vector
from tilelang_cutedsl.device.numeric import math, minifloat
from tilelang_cutedsl.device.numeric.cast import nan_as_integer

__all__ = ["rounded_cast"]

LARGEST = {
    f16: 65504.0,
    bf16: (2 - 2.0**-7) * 2.0**127,
    tf32: (2 - 2.0**-10) * 2.0**127,
    f32: (2 - 2.0**-23) * 2.0**127,
    f64: (2 - 2.0**-52) * 2.0**1023,
}
_TO_WHOLE = {"rn": math.rint, "rz": math.trunc, "rp": math.ceil, "rm": math.floor}
_TF32_STEP = 1 << 13


def rounded_cast(value: Operand, to: Type, mode: str, saturate: bool = False) -> Value:
    """`value`, rounded once. With `saturate` a float stays finite; integers always saturate."""
    x = as_value(value)
    if to is boolean or (to.is_integer and x.type.kind != "float"):
        return to(x)
    if x.type.bits < 32 or x.type is tf32:
        x = f32(x)  # exact
    if to.is_integer:
        return map_lanes(lambda lane: _to_integer(lane, to, mode), x)
    if to is not f64:
        x = _to_f32_for_narrowing(x, mode) if to is not f32 else _to_wide(x, f32, mode)
    else:
        x = _to_wide(x, f64, mode)
    if saturate:
        x = clamp_to_finite(x, to)
    return x if x.type is to else _narrow(x, to, mode)


def clamp_to_finite(x: Value, to: Type) -> Value:
    """Within the range of `to`; a NaN stays one."""
    largest = LARGEST[to]
    return select(x > largest, largest, select(x < -largest, -largest, x))


def _ptx_name(type: Type) -> str:
    return f"s{type.bits}" if type.kind == "int" else type.name


def _to_integer(x: Value, to: Type, mode: str) -> Value:
    if trace.current().sm and to.bits >= 16:
        return ptx_value(f"cvt.{mode}i.{_ptx_name(to)}.{x.type} $0, $1;", to, x)
    whole = _TO_WHOLE[mode](x)
    if to.bits >= 32:
        return to(whole)
    lowest = -(1 << to.bits - 1) if to.kind == "int" else 0
    clamped = math.min(math.max(i32(whole), lowest), lowest + (1 << to.bits) - 1)
    return to(select(x != x, nan_as_integer(x.type, to), clamped))


def _to_wide(x: Value, to: Type, mode: str) -> Value:
    """To f32 or f64."""
    if mode == "rn" or x.type is to or x.type.bits < to.bits:
        return to(x)
    if trace.current().sm:
        return map_lanes(lambda lane: ptx_value(f"cvt.{mode}.{to}.{_ptx_name(x.type)} $0, $1;", to, lane), x)
    return _step_from_nearest(x, to, mode)


def _to_f32_for_narrowing(x: Value, mode: str) -> Value:
    """Two roundings in one direction equal one. For rounding to nearest, the first must be to odd."""
    if mode != "rn" or x.type is f32:
        return _to_wide(x, f32, mode)
    truncated = _to_wide(x, f32, "rz")
    return reinterpret(reinterpret(truncated, u32) | u32(x.type(truncated) != x), f32)


def _narrow(x: Value, to: Type, mode: str) -> Value:
    """From f32 to f16, bf16 or tf32."""
    sm = trace.current().sm
    if to is tf32:
        if sm >= 90 and mode in ("rn", "rz"):
            return map_lanes(lambda lane: ptx_value(f"cvt.{mode}.tf32.f32 $0, $1;", tf32, lane), x)
        return _round_to_tf32(x, mode)
    if mode == "rn":
        return to(x)
    if sm and mode == "rz":  # even for one lane: the scalar instruction runs on a slower unit
        return convert_in_pairs(x, to, "rz")
    if sm >= 90 or (sm and to is f16):
        return map_lanes(lambda lane: ptx_value(f"cvt.{mode}.{to}.f32 $0, $1;", to, lane), x)
    return _step_from_nearest(x, to, mode)


def convert_in_pairs(x: Value, to: Type, modifiers: str) -> Value:
    """PTX's packed `cvt` from f32 to a 16-bit float."""

    def convert(piece: Value) -> Value:
        second = piece[1] if piece.lanes == 2 else f32(0)
        pair = ptx_value(f"cvt.{modifiers}.{to}x2.f32 $0, $2, $1;", (to, 2), piece[0], second)
        return pair if piece.lanes == 2 else pair[0]

    return vector(*map(convert, split(x, 2)))


def _rounds_outward(x: Value, mode: str) -> Value:
    is_negative = x < 0
    return {"rp": ~is_negative, "rm": is_negative, "rz": is_negative & False}[mode]


def _round_to_tf32(x: Value, mode: str) -> Value:
    bits = reinterpret(x, u32)
    if mode == "rn":
        bias = (bits // _TF32_STEP & 1) + (_TF32_STEP // 2 - 1)
    else:
        bias = u32(_rounds_outward(x, mode)) * (_TF32_STEP - 1)
    return reinterpret(select(x != x, minifloat.MAGNITUDE, bits + bias) & -_TF32_STEP, tf32)


def _step_from_nearest(x: Value, to: Type, mode: str) -> Value:
    """Neighbouring floats have neighbouring codes, so a result on the wrong side of `x` is one code off."""
    nearest = to(x)
    back = x.type(nearest)
    is_above, is_below = back > x, back < x
    if x.type.is_integer:  # the way back saturates
        is_above |= nearest >= 2.0 ** (x.type.bits - (x.type.kind == "int"))
    is_outside, is_inside = select(x < 0, is_below, is_above), select(x < 0, is_above, is_below)
    outward = _rounds_outward(x, mode)
    step = i64(is_inside & outward) - i64(is_outside & ~outward)
    codes = unsigned(to.bits)
    return reinterpret(reinterpret(nearest, codes) + codes(step), to)
