"""The generators of random words, seeded as cuRAND seeds them. Their state is in local arrays, hence in registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tilelang_cutedsl.device.core.constant_data import constant_data
from tilelang_cutedsl.device.core.control import loop, repeat_while, when
from tilelang_cutedsl.device.core.pointers import variable
from tilelang_cutedsl.device.core.values import Operand, Value, u32, u64
from tilelang_cutedsl.device.core.vectors import select
from tilelang_cutedsl.device.numeric.random_jumps import XORWOW_WORDS, recurrence_jumps, xorshift_jumps, xorshift_step


class _Words:
    """A few mutable u32 values."""

    def __init__(self, initial: Sequence[Operand]) -> None:
        self._variables = [variable(u32(word)) for word in initial]

    def get(self) -> list[Value]:
        return [word[0] for word in self._variables]

    def set(self, words: Sequence[Operand]) -> None:
        for word, value in zip(self._variables, words, strict=True):
            word[0] = value


def _halves(value: Value) -> tuple[Value, Value]:
    return u32(value), u32(value >> 32)


def _set_bits(count: Value) -> Iterator[Value]:
    """A device loop over the positions of the ones in a u64."""
    remaining, position = variable(count), variable(0)
    with repeat_while(lambda: remaining[0] != 0):
        with when(remaining[0] & 1 != 0):
            yield position[0]
        remaining[0], position[0] = remaining[0] >> 1, position[0] + 1


class Engine:
    def seed(self, seed: Value, subsequence: Value, offset: Value) -> None:
        """All three are u64."""
        raise NotImplementedError

    def word(self) -> Value:
        raise NotImplementedError

    def words(self, count: int) -> list[Value]:
        return [self.word() for _ in range(count)]


class Philox(Engine):
    """Philox4x32-10 (Salmon et al., 2011). A block of four words is computed when its first is needed."""

    def __init__(self) -> None:
        self._key, self._subsequence, self._block = _Words([0] * 2), _Words([0] * 2), _Words([0] * 4)
        self._next_block, self._last_used = variable(u64(0)), variable(u32(3))

    def seed(self, seed: Value, subsequence: Value, offset: Value) -> None:
        self._key.set(_halves(seed))
        self._subsequence.set(_halves(subsequence))
        self._next_block[0], self._last_used[0] = offset >> 2, u32(offset) - 1 & 3
        with when(offset & 3 != 0):
            self._refill()

    def _refill(self) -> None:
        counter, key = self._next_block[0], self._key.get()
        self._next_block[0] = counter + 1
        self._block.set([*_halves(counter), *self._subsequence.get()])
        for round in loop(u32(10), unroll=True):
            a, b, c, d = self._block.get()
            (a_low, a_high), (c_low, c_high) = _halves(u64(a) * 0xD2511F53), _halves(u64(c) * 0xCD9E8D57)
            first_key, second_key = key[0] + round * 0x9E3779B9, key[1] + round * 0xBB67AE85
            self._block.set([c_high ^ b ^ first_key, c_low, a_high ^ d ^ second_key, a_low])

    def word(self) -> Value:
        self._last_used[0] = index = self._last_used[0] + 1 & 3
        with when(index == 0):
            self._refill()
        return _window(self._block.get(), index)[0]

    def words(self, count: int) -> list[Value]:
        if count != 4:
            return super().words(count)
        before = self._block.get()
        self._refill()
        return _window([*before[1:], *self._block.get()], self._last_used[0])


def _window(words: list[Value], start: Value) -> list[Value]:
    """All but three of `words`, from `start` (0 to 3) on. Indexing an array instead would put it in memory."""
    for distance in (2, 1):
        is_shifted = start & distance != 0
        words = [select(is_shifted, far, near) for near, far in zip(words, words[distance:], strict=False)]
    return words


class Xorwow(Engine):
    """Marsaglia's xorshift plus a Weyl sequence. Subsequences are 2^67 steps apart."""

    _WEYL_STEP = 362437

    def __init__(self) -> None:
        self._state, self._weyl = _Words([0] * XORWOW_WORDS), variable(u32(0))

    def seed(self, seed: Value, subsequence: Value, offset: Value) -> None:
        low, high = _halves(seed)
        low, high = (low ^ 0xAAD26B49) * 1099087573, (high ^ 0xF7DCEFDD) * 2591861531
        self._state.set([low + 123456789, low ^ 362436069, high + 521288629, high ^ 88675123, low + 5783321])
        self._weyl[0] = low + high + 6615241 + u32(offset) * self._WEYL_STEP
        self._skip(subsequence, 67)
        self._skip(offset, 0)

    def _skip(self, count: Value, log2_steps: int) -> None:
        polynomials = constant_data(xorshift_jumps(log2_steps), u32)
        for entry in _set_bits(count):
            total = _Words([0] * XORWOW_WORDS)
            for part in loop(XORWOW_WORDS, unroll=1):
                coefficients = polynomials[entry * XORWOW_WORDS + part]
                for bit in loop(u32(32), unroll=True):
                    state, mask = self._state.get(), -(coefficients >> bit & 1)
                    total.set([old ^ word & mask for old, word in zip(total.get(), state, strict=True)])
                    self._state.set(xorshift_step(state))
            self._state.set(total.get())

    def word(self) -> Value:
        state = xorshift_step(self._state.get())
        self._state.set(state)
        self._weyl[0] = weyl = self._weyl[0] + self._WEYL_STEP
        return state[-1] + weyl


class _Recurrence:
    """Each term is a combination of the last three, modulo a prime just under 2^32."""

    def __init__(self, coefficients: tuple[int, int, int], modulus: int) -> None:
        self._coefficients, self._modulus, self._terms = coefficients, modulus, _Words([0] * 3)

    def start(self, factors: Sequence[Value]) -> None:
        self._terms.set([self._reduce(u64(factor) * 12345) for factor in factors])

    def _fold(self, value: Value) -> Value:
        low, high = _halves(value)
        return u64(high) * (2**32 - self._modulus) + u64(low)

    def _reduce(self, value: Value, bits: int = 54) -> Value:
        """A u64 of at most `bits` bits, modulo the prime."""
        limit = 1 << bits
        while limit >= 2 * self._modulus:
            value, limit = self._fold(value), (limit >> 32) * (2**32 - self._modulus) + 2**32
        return u32(select(value >= self._modulus, value - self._modulus, value))

    def skip(self, count: Value, log2_steps: int) -> None:
        matrices = constant_data(recurrence_jumps(log2_steps, self._coefficients, self._modulus), u32)
        for entry in _set_bits(count):
            matrix, terms = matrices + entry * 9, self._terms.get()
            rows = [[self._fold(u64(matrix[3 * i + j]) * u64(terms[j])) for j in range(3)] for i in range(3)]
            self._terms.set([self._reduce(a + b + c) for a, b, c in rows])

    def step(self) -> Value:
        terms = self._terms.get()
        pairs = zip(self._coefficients, terms, strict=True)
        first, second = (u64(term if c > 0 else self._modulus - term) * abs(c) for c, term in pairs if c)
        self._terms.set([*terms[1:], following := self._reduce(first + second)])
        return following


class Mrg32k3a(Engine):
    """L'Ecuyer's combined recurrence; its words run from 1 to `LARGEST`. Subsequences are 2^76 steps apart."""

    LARGEST = 2**32 - 209

    def __init__(self) -> None:
        self._first = _Recurrence((-810728, 1403580, 0), self.LARGEST)
        self._second = _Recurrence((-1370589, 0, 527612), 2**32 - 22853)

    def seed(self, seed: Value, subsequence: Value, offset: Value) -> None:
        low, high = (select(seed == 0, 1, half) for half in _halves(seed ^ 0xAAAAAAAA_55555555))
        for recurrence, factors in ((self._first, (low, high, low)), (self._second, (high, low, high))):
            recurrence.start(factors)
            recurrence.skip(subsequence, 76)
            recurrence.skip(offset, 0)

    def word(self) -> Value:
        first, second = self._first.step(), self._second.step()
        return select(first > second, first - second, first - second + self.LARGEST)
