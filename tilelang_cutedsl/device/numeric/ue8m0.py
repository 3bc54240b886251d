"""UE8M0 scales on whole words, for Hopper, which has no instruction for them."""

from __future__ import annotations

from tilelang_cutedsl.device.core.values import Value, bf16, e8m0
from tilelang_cutedsl.device.core.vectors import from_words, words_of
from tilelang_cutedsl.device.numeric import word_instructions as words
from tilelang_cutedsl.device.numeric.word_instructions import both_halves, permute_bytes

# Bit patterns of bf16, whose exponent field is the code. The smallest scale, 2^-127, is a subnormal.
_SMALLEST, _LARGEST, _INFINITY, _MANTISSA = 0x0040, 0x7F00, 0x7F80, 0x007F


def encode(value: Value) -> Value:
    """From 1, 2 or 4 lanes of f32 or bf16. A magnitude rounds up to a power of two."""
    codes = [_codes_in_high_bytes(pair) for pair in words.bf16_pairs_rounded_to_odd(value)]
    return from_words([permute_bytes(codes[0], codes[-1], 0x7531)], e8m0, value.lanes)


def _codes_in_high_bytes(pair: Value) -> Value:
    power = words.smaller_halves(words.add_halves(pair & 0x7FFF7FFF, both_halves(_MANTISSA)), both_halves(_LARGEST))
    is_tiny = words.magnitude_at_most(bf16, pair, both_halves(_SMALLEST))
    is_number = words.magnitude_at_most(bf16, pair, both_halves(_INFINITY))
    return power << 1 & ~is_tiny | ~is_number


def decode(value: Value) -> Value:
    """1, 2 or 4 lanes to bf16."""
    (word,) = words_of(value)
    exponents = [permute_bytes(word, 0, order) << 7 for order in (0x4140, 0x4342)[: -(-value.lanes // 2)]]
    pairs = [words.infinity_to_nan(bf16, words.larger_halves(pair, both_halves(_SMALLEST))) for pair in exponents]
    return from_words(pairs, bf16, value.lanes)
