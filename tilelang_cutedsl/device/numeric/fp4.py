"""FP4 E2M1 on whole words, for cards that have no instruction for it."""

from __future__ import annotations

from collections.abc import Sequence

from tilelang_cutedsl.device.core.float_formats import narrow_code
from tilelang_cutedsl.device.core.values import Type, Value, bf16, e2m1, e4m3, e5m2, f16
from tilelang_cutedsl.device.core.vectors import from_words, words_of
from tilelang_cutedsl.device.numeric import word_instructions as words
from tilelang_cutedsl.device.numeric.word_instructions import both_halves, permute_bytes

_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_BYTE_TABLES = {type: bytes(narrow_code(number, type.name) for number in _MAGNITUDES) for type in (e4m3, e5m2)}
_BF16_HIGH_BYTES = bytes((0x00, 0x3F, 0x3F, 0x3F, 0x40, 0x40, 0x40, 0x40))
_BF16_LOW_BYTES = bytes((0x00, 0x00, 0x80, 0xC0, 0x00, 0x40, 0x80, 0xC0))
_FIVE = {f16: 0x4500, bf16: 0x40A0}


def encode(value: Value) -> Value:
    """From 1, 2, 4 or 8 lanes of f32, bf16 or f16. Needs sm_90."""
    type, pairs = (f16, words_of(value)) if value.type is f16 else (bf16, words.bf16_pairs_rounded_to_odd(value))
    return from_words([_pack([_round_pair(pair, type) for pair in pairs], value.lanes)], e2m1, value.lanes)


def _round_pair(pair: Value, type: Type) -> Value:
    """Each half gets its sign in bit 15 and its magnitude's code in bits 0 to 2.

    The code of a magnitude m is min(round(2m), round(m + 2), 6 if m <= 5 else 7). The bits of a subnormal are an
    integer, so multiplying by a subnormal does the rounding.
    """
    doubled = words.multiply(type, pair, both_halves(2))
    plus_two = words.multiply_magnitude_add(type, pair, both_halves(1), both_halves(2))
    largest = words.add_halves(words.magnitude_at_most(type, pair, both_halves(_FIVE[type])), both_halves(7))
    return words.limit_magnitude(type, doubled, words.smaller_halves(largest, plus_two))


def _pack(pairs: Sequence[Value], lanes: int) -> Value:
    """One product lines a pair's two codes and two signs up in its top byte."""
    tops = [pair * (1 << 24 | 1 << 12 | 1) for pair in pairs]
    if lanes <= 2:
        return tops[0] >> 24 & (1 << 4 * lanes) - 1
    quads = [permute_bytes(low, high, 0x7373) for low, high in zip(tops[::2], tops[1::2], strict=True)]
    return quads[0] if lanes == 4 else permute_bytes(quads[0], quads[1], 0x5410)


def decode(value: Value, to: Type) -> Value:
    """1, 2, 4 or 8 lanes to e4m3, e5m2, f16 or bf16."""
    (word,) = words_of(value)
    magnitudes, shifted, results = word & 0x77777777, word << 4, []
    for quad in range(-(-value.lanes // 4)):
        selector = permute_bytes(magnitudes, 0, 0x3232) if quad else magnitudes
        signs = permute_bytes(shifted, word, (0xD9C8, 0xFBEA)[quad]) & 0x80808080
        # An E5M2 is the upper byte of the f16 of the same value.
        high = _look_up(_BF16_HIGH_BYTES if to is bf16 else _BYTE_TABLES[e5m2 if to is f16 else to], selector) | signs
        if to.bits == 8:
            results.append(high)
        else:
            low = _look_up(_BF16_LOW_BYTES, selector) if to is bf16 else 0
            results += [permute_bytes(low, high, order) for order in (0x5140, 0x7362)[: -(-value.lanes // 2)]]
    return from_words(results, to, value.lanes)


def _look_up(table: bytes, selector: Value) -> Value:
    return permute_bytes(int.from_bytes(table[:4], "little"), int.from_bytes(table[4:], "little"), selector)
