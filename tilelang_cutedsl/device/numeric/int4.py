"""4-bit integers, converted on whole words."""

from __future__ import annotations

from tilelang_cutedsl.device.core.values import Type, Value, bf16, f16, i8, u8
from tilelang_cutedsl.device.core.vectors import from_words, map_lanes, reinterpret, vector, words_of
from tilelang_cutedsl.device.numeric.word_instructions import mask_and_flip, permute_bytes

_LOW_NIBBLES = 0x0F0F0F0F
_UNIT_SPACING = {f16: (1024, 0x6400), bf16: (128, 0x4300)}
"""The number from which consecutive floats are 1 apart, and its bits."""


def widen(value: Value, wanted: Type) -> Value:
    """1, 2, 4 or 8 lanes, exactly, as `wanted` if that is a 16-bit float and otherwise as bytes."""
    is_signed = value.type.kind == "int"
    if value.lanes > 1 and wanted in _UNIT_SPACING:
        return _to_half_floats(value, wanted, 8 * is_signed)
    if value.lanes < 4 or wanted.bits > 8:
        return map_lanes(lambda lane: Value(lane.raw, i8) << 4 >> 4 if is_signed else Value(lane.raw, u8), value)
    (word,) = words_of(value)
    even, odd = word & _LOW_NIBBLES, word >> 4 & _LOW_NIBBLES
    if is_signed:
        even, odd = (nibbles + (nibbles & 0x08080808) * (0xF0 // 8) for nibbles in (even, odd))
    interleaved = [permute_bytes(even, odd, order) for order in (0x5140, 0x7362)[: value.lanes // 4]]
    return from_words(interleaved, i8 if is_signed else u8, value.lanes)


def _to_half_floats(value: Value, to: Type, bias: int) -> Value:
    """Each biased integer becomes the low bits of a float, and a subtraction takes the rest away."""
    (word,), (base, base_bits) = words_of(value), _UNIT_SPACING[to]
    pairs = (permute_bytes(word, word >> 4, 0x0400 + 0x0101 * byte) for byte in range(value.lanes // 2))
    floats = (reinterpret(mask_and_flip(pair, 0xF000F, (base_bits | bias) * 0x10001), to) for pair in pairs)
    return vector(*(pair - (base + bias) for pair in floats))


def narrow(low_bytes: Value, to: Type) -> Value:
    """The low nibbles of 1, 2, 4 or 8 bytes."""
    if low_bytes.lanes < 4:
        return map_lanes(lambda lane: Value((lane & 15).raw, to), low_bytes)
    merged = [word & 0x000F000F | word >> 4 & 0x00F000F0 for word in words_of(low_bytes)]
    return from_words([permute_bytes(merged[0], merged[-1], 0x6420)], to, low_bytes.lanes)
