"""Tables for skipping ahead in XORWOW and MRG32k3a, worked out from their recurrences.

Entry k of a table advances a generator by 2^(first + k) steps, for each of a count's 64 bits.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from typing import Any

XORWOW_WORDS = 5
_XORWOW_DEGREE = 32 * XORWOW_WORDS
_COUNT_BITS = 64


def xorshift_step(words: Sequence[Any]) -> list[Any]:
    """The linear part of Marsaglia's XORWOW, on Python integers or on u32 values."""
    mixed = words[0] ^ words[0] >> 2
    return [*words[1:], (words[4] ^ words[4] << 4 ^ mixed ^ mixed << 1) & 0xFFFFFFFF]


@functools.cache
def _xorshift_polynomial() -> int:
    """The step's characteristic polynomial over GF(2): the first linear relation between successive states."""
    basis: dict[int, tuple[int, int]] = {}
    words = [1, 0, 0, 0, 0]
    while True:
        state, relation = sum(word << 32 * i for i, word in enumerate(words)), 1 << len(basis)
        while state.bit_length() in basis:
            known_state, known_relation = basis[state.bit_length()]
            state, relation = state ^ known_state, relation ^ known_relation
        if not state:
            return relation
        basis[state.bit_length()], words = (state, relation), xorshift_step(words)


@functools.cache
def xorshift_jumps(first: int) -> bytes:
    """x^n modulo the characteristic polynomial. Its coefficients pick which of the next 160 states sum to the nth."""
    modulus, power, entries = _xorshift_polynomial(), 0b10, []
    for _ in range(first + _COUNT_BITS):
        entries.append(power.to_bytes(4 * XORWOW_WORDS, "little"))
        power = int(f"{power:b}", 4)  # squaring over GF(2) spreads the bits out
        while power.bit_length() > _XORWOW_DEGREE:
            power ^= modulus << power.bit_length() - modulus.bit_length()
    return b"".join(entries[first:])


@functools.cache
def recurrence_jumps(first: int, coefficients: tuple[int, int, int], modulus: int) -> bytes:
    """Powers of the 3x3 matrix that appends the dot product of `coefficients` and the last three terms."""
    matrix, entries = [[0, 1, 0], [0, 0, 1], [c % modulus for c in coefficients]], []
    for _ in range(first + _COUNT_BITS):
        entries.append(struct.pack("<9I", *(element for row in matrix for element in row)))
        matrix = [[sum(row[k] * matrix[k][j] for k in range(3)) % modulus for j in range(3)] for row in matrix]
    return b"".join(entries[first:])
