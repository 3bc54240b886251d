"""The float formats, and the bits of constants in them."""

from __future__ import annotations

import math
import struct
from typing import NamedTuple


class Format(NamedTuple):
    exponent_bits: int
    mantissa_bits: int
    largest: float
    nan: int
    """The code that a NaN becomes."""

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def sign_bit(self) -> int:
        return self.exponent_bits + self.mantissa_bits

    @property
    def dropped_bits(self) -> int:
        """How many more mantissa bits f32 has."""
        return 23 - self.mantissa_bits

    @property
    def smallest_normal_bits(self) -> int:
        """As an f32."""
        return 128 - self.bias << 23


FORMATS = {
    "e4m3": Format(4, 3, 448.0, 0x7F),
    "e5m2": Format(5, 2, 57344.0, 0x7F),
    "e2m3": Format(2, 3, 7.5, 0x1F),
    "e3m2": Format(3, 2, 28.0, 0x1F),
    "e2m1": Format(2, 1, 6.0, 0x7),
}
E5M2_INFINITY = 0x7C


def narrow_code(number: float, type_name: str) -> int:
    """The bits of an FP8, FP6 or FP4 constant. Unlike a conversion, it keeps an infinity where the format has one."""
    if type_name == "e8m0":
        return _e8m0_code(abs(number))
    form = FORMATS[type_name]
    if math.isnan(number):
        return form.nan
    sign = (math.copysign(1, number) < 0) << form.sign_bit
    if math.isinf(number) and type_name == "e5m2":
        return sign | E5M2_INFINITY
    magnitude = min(abs(number), form.largest)
    exponent = math.frexp(max(magnitude, 2.0 ** (1 - form.bias)))[1] - 1
    steps = round(math.ldexp(magnitude, form.mantissa_bits - exponent))
    return sign | (exponent + form.bias - 1 << form.mantissa_bits) + steps


def _e8m0_code(magnitude: float) -> int:
    if math.isnan(magnitude):
        return 0xFF
    fraction, exponent = math.frexp(min(max(magnitude, 2.0**-127), 2.0**127))
    return 127 + exponent - (fraction == 0.5)


def bits_of(value: float, type_name: str) -> int:
    """A narrow constant rounds through float32, as it does in CUDA C and in torch."""
    if type_name == "f64":
        return int(struct.unpack("Q", struct.pack("d", value))[0])
    bits = _pack("f", "I", value)
    if type_name == "f16":
        return _pack("e", "H", struct.unpack("f", struct.pack("I", bits))[0])
    if type_name == "tf32":  # a tie goes away from zero, as in a conversion
        return (bits | 0x400000 if value != value else bits + 0x1000) & 0xFFFFE000
    if type_name == "bf16":
        return bits >> 16 | 0x40 if value != value else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return bits


def _pack(float_format: str, bits_format: str, value: float) -> int:
    try:
        return int(struct.unpack(bits_format, struct.pack("=" + float_format, value))[0])
    except OverflowError:
        return _pack(float_format, bits_format, value * float("inf"))
