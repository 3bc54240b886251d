"""Stochastic rounding, as the PTX ISA defines `cvt.rs`.

Random bits are added to the leading bits that the conversion discards, and a carry rounds the magnitude up. One random
word serves two 16-bit results or four smaller ones; a wider vector uses it again for each such group.
"""

from __future__ import annotations

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.float_formats import FORMATS
from tilelang_cutedsl.device.core.ptx import ptx_value
from tilelang_cutedsl.device.core.values import Operand, Type, Value, bf16, e2m1, f16, f32, u32
from tilelang_cutedsl.device.core.vectors import lanes_of, map_lanes, reinterpret, shuffle, split, vector
from tilelang_cutedsl.device.numeric import word_instructions as words
from tilelang_cutedsl.device.numeric.bits import brev
from tilelang_cutedsl.device.numeric.rounding import clamp_to_finite, convert_in_pairs

__all__ = ["stochastic_cast"]

_F16_RANDOM_BITS = 0x1FFF1FFF


def stochastic_cast(value: Operand, to: Type, random_bits: Operand) -> Value:
    """From f32 to f16, bf16, FP8, FP6 or FP4. A vector of random words gives each lane its own."""
    x, random = f32(value), u32(random_bits)
    if random.lanes > 1:
        return map_lanes(lambda lane, word: stochastic_cast(lane, to, word), x, random)
    if to is f16:
        random &= _F16_RANDOM_BITS
    group = 2 if to.bits == 16 else 4
    if trace.current().target.arch in ("sm_100a", "sm_103a"):
        return vector(*(_in_hardware(piece, to, random) for piece in split(x, group)))
    noise = _noise(random, to)
    rounded = vector(*(_round(lane, to, noise[index % group]) for index, lane in enumerate(lanes_of(x))))
    if to is e2m1:
        return e2m1(bf16(rounded))  # exact, and FP4 is encoded from bf16
    return _saturated(rounded, to) if to.bits == 16 else to(rounded)


def _in_hardware(piece: Value, to: Type, random: Value) -> Value:
    group, sources = (2, "$2, $1, $3") if to.bits == 16 else (4, "{$4, $3, $2, $1}, $5")
    operands = lanes_of(piece) + [f32(0)] * (group - piece.lanes)
    code = f"cvt.rs.satfinite.{to}x{group}.f32 $0, {sources};"
    result = ptx_value(code, (to, group), *operands, random)
    return result if piece.lanes == group else shuffle(result, *range(piece.lanes))


def _noise(random: Value, to: Type) -> list[Value]:
    """Each lane's random bits. Of two lanes that share sixteen, the second reads them in reverse."""
    if to.bits == 16:
        return [random & 0xFFFF, random >> 16]
    first, second = (0x4420, 0x4431) if to is e2m1 else (0x4410, 0x4432)
    backward = brev(random)
    first_backward, second_backward = (0x4431, 0x4420) if to is e2m1 else (0x4432, 0x4410)
    picks = ((random, first), (backward, first_backward), (random, second), (backward, second_backward))
    return [words.permute_bytes(word, 0, selector) for word, selector in picks]


def _round(x: Value, to: Type, noise: Value) -> Value:
    """An f32 whose nearest value of `to` is the result.

    Scaled so that the format's subnormals are f32's, every value discards the same bit positions. A negligible part of
    the input is added back at the end, to bring through a NaN that the carry has destroyed.
    """
    if to is bf16:
        kept = reinterpret(reinterpret(x, u32) + noise & 0xFFFF0000, f32)
        return words.multiply_add(x, 2.0**-64, kept)
    bias, dropped = (15, 13) if to is f16 else (FORMATS[to.name].bias, FORMATS[to.name].dropped_bits)
    scaled = words.scale_toward_zero(x, 2.0 ** (bias - 127))
    kept = reinterpret(reinterpret(scaled, u32) + (noise << max(0, dropped - 16)) & -1 << dropped, f32)
    return words.multiply_add(kept, 2.0 ** (127 - bias), scaled)


def _saturated(x: Value, to: Type) -> Value:
    return convert_in_pairs(x, to, "rn.satfinite") if trace.current().sm else to(clamp_to_finite(x, to))
