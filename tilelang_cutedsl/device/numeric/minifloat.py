"""Conversions of FP8, FP6 and FP4 that need no special instruction.

Narrowing rounds to nearest even and saturates. A NaN loses its sign; a format without NaN gives its largest value.
"""

from __future__ import annotations

from tilelang_cutedsl.device.core.float_formats import E5M2_INFINITY, FORMATS, Format
from tilelang_cutedsl.device.core.values import Type, Value, bf16, e5m2, e8m0, f32, u8, u16, u32
from tilelang_cutedsl.device.core.vectors import map_lanes, reinterpret, select

MAGNITUDE, INFINITY = 0x7FFFFFFF, 0x7F800000
"""Bit patterns of f32."""


def codes_of(value: Value) -> Value:
    """The bits of each lane, as a u32."""
    return u32(reinterpret(value, u8, value.lanes))


def from_codes(codes: Value, type: Type) -> Value:
    if type.bits == 4:
        return map_lanes(lambda code: Value(code.raw, type), u8(codes))
    return reinterpret(u8(codes), type, codes.lanes)


def clamped_magnitude(bits: Value, form: Format) -> Value:
    """The bits of an f32 without their sign, and no more than the format's largest value."""
    largest, magnitude = reinterpret(f32(form.largest), u32), bits & MAGNITUDE
    return map_lanes(lambda lane: select(lane < largest, lane, largest), magnitude)


def binade(magnitude: Value, form: Format) -> Value:
    """The bits of the power of two that sets the format's spacing around `magnitude`."""
    return select(magnitude < form.smallest_normal_bits, form.smallest_normal_bits, magnitude & INFINITY)


def signed_code(bits: Value, power: Value, steps: Value, form: Format) -> Value:
    """The code that lies `steps` spacings of the binade `power` from zero, with the sign of the f32 `bits`."""
    code = steps + (power - form.smallest_normal_bits >> form.dropped_bits) | bits >> 31 << form.sign_bit
    return select((bits & MAGNITUDE) > INFINITY, form.nan, code)


def encode(value: Value, to: Type) -> Value:
    """From f32."""
    bits = reinterpret(value, u32)
    if to is e8m0:
        return from_codes(_e8m0_codes(bits & MAGNITUDE), to)
    form = FORMATS[to.name]
    magnitude = clamped_magnitude(bits, form)
    power = binade(magnitude, form)
    # Added to a number whose last bit is worth one spacing, the magnitude is rounded by the adder.
    total = reinterpret(magnitude, f32) + reinterpret(power + (form.dropped_bits << 23), f32)
    return from_codes(signed_code(bits, power, reinterpret(total, u32) & 0xFF, form), to)


def _e8m0_codes(magnitude: Value) -> Value:
    """A scale rounds up to a power of two. The smallest, 2^-127, is an f32 subnormal."""
    code = select(magnitude > 0x400000, magnitude + 0x7FFFFF >> 23, 0)
    return select(magnitude > 0x7F000000, u32(magnitude > INFINITY) + 0xFE, code)


def decode(value: Value) -> Value:
    """To f32, or from UE8M0 to bf16."""
    codes = codes_of(value)
    if value.type is e8m0:
        return reinterpret(u16(select(codes == 0, 0x40, select(codes == 0xFF, 0x7FFF, codes << 7))), bf16)
    form = FORMATS[value.type.name]
    magnitude = codes & (1 << form.sign_bit) - 1
    normal = (magnitude << form.dropped_bits) + (127 - form.bias << 23)
    subnormal = reinterpret(f32(magnitude) * 2.0 ** (1 - form.bias - form.mantissa_bits), u32)
    bits = select(magnitude < 1 << form.mantissa_bits, subnormal, normal)
    if value.type is e5m2:
        bits = select(magnitude == E5M2_INFINITY, INFINITY, bits)
    bits |= codes >> form.sign_bit << 31
    if form.sign_bit == 7:
        bits = select(magnitude > (E5M2_INFINITY if value.type is e5m2 else form.nan - 1), MAGNITUDE, bits)
    return reinterpret(bits, f32)


def round_to_odd(value: Value) -> Value:
    """f64 to f32, with the last bit set if anything was lost, so that rounding again is like rounding once."""
    nearest = f32(value)
    widened = value.type(nearest)
    overshot = select(value < 0, widened < value, widened > value)
    return reinterpret(reinterpret(nearest, u32) - u32(overshot) | u32(widened != value), f32)
