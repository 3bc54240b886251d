"""Random numbers: cuRAND's streams, bit for bit.

Drawing several lanes at once follows cuRAND's vector functions, which do not always give what single draws would.
"""

from __future__ import annotations

import math

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.control import when
from tilelang_cutedsl.device.core.pointers import local, variable
from tilelang_cutedsl.device.core.values import Operand, Type, Value, f32, f64, u32, u64
from tilelang_cutedsl.device.core.vectors import select, vector
from tilelang_cutedsl.device.numeric import random_engines

__all__ = ["Mrg32k3a", "Philox", "Xorwow"]


class _Generator:
    def __init__(self, engine: random_engines.Engine) -> None:
        self._engine = engine
        self._spares = {type: (variable(False), variable(type(0))) for type in (f32, f64)}

    def seed(self, seed: Operand, subsequence: Operand, offset: Operand) -> None:
        self._engine.seed(u64(seed), u64(subsequence), u64(offset))
        for has_spare, _ in self._spares.values():
            has_spare[0] = False

    def bits(self, lanes: int = 1) -> Value:
        """32 random bits in each lane."""
        return vector(*self._engine.words(lanes))

    def uniform(self, type: Type, lanes: int = 1) -> Value:
        """In (0, 1]."""
        return vector(*self._uniforms(type, lanes))

    def normal(self, type: Type, lanes: int = 1) -> Value:
        """Normal numbers are made in pairs. A single draw keeps the second for the next single draw."""
        if lanes > 1:
            return vector(*(number for pair in self._polar(type, lanes // 2) for number in _box_muller(*pair)))
        (has_spare, spare), result = self._spares[type], local(type)
        result[0], had_spare = spare[0], has_spare[0]
        has_spare[0] = ~had_spare
        with when(~had_spare):
            result[0], spare[0] = _box_muller(*self._polar(type, 1)[0])
        return result[0]

    def _uniforms(self, type: Type, count: int) -> list[Value]:
        if type is f32:
            return [f32(word) * 2.0**-32 + 2.0**-33 for word in self._engine.words(count)]
        return [f64(u64(low) ^ u64(high) << 21) * 2.0**-53 + 2.0**-54 for low, high in self._word_pairs(count)]

    def _word_pairs(self, count: int) -> list[tuple[Value, Value]]:
        words = self._engine.words(2 * count)
        return list(zip(words[::2], words[1::2], strict=True))

    def _polar(self, type: Type, count: int) -> list[tuple[Value, Value]]:
        """Pairs of a uniform number and an angle: in radians for f32, in half turns for f64."""
        if type is f64:
            uniforms = self._uniforms(f64, 2 * count)
            return [(uniforms[i], uniforms[i + 1] * 2) for i in range(0, 2 * count, 2)]
        step = math.tau * 2.0**-32
        return [(f32(a) * 2.0**-32 + 2.0**-33, _fma(f32(b), step, step / 2)) for a, b in self._word_pairs(count)]


class Philox(_Generator):
    def __init__(self) -> None:
        super().__init__(random_engines.Philox())

    def uniform(self, type: Type, lanes: int = 1) -> Value:
        if type is f64 and lanes == 1:  # a single draw has only 32 random bits
            return f64(self._engine.word()) * 2.0**-32 + 2.0**-32
        return super().uniform(type, lanes)


class Xorwow(_Generator):
    def __init__(self) -> None:
        super().__init__(random_engines.Xorwow())


class Mrg32k3a(_Generator):
    _TO_UNIT, _TO_WORD = 2.3283065498378288e-10, 1.000000048662

    def __init__(self) -> None:
        super().__init__(random_engines.Mrg32k3a())

    def bits(self, lanes: int = 1) -> Value:
        largest, words = random_engines.Mrg32k3a.LARGEST, self._engine.words(lanes)
        return vector(*(select(word == largest, 0xFFFFFFFF, u32(f64(word) * self._TO_WORD)) for word in words))

    def _uniforms(self, type: Type, count: int) -> list[Value]:
        return [type(f64(word) * self._TO_UNIT) for word in self._engine.words(count)]

    def _polar(self, type: Type, count: int) -> list[tuple[Value, Value]]:
        pairs = (self._uniforms(type, 2) for _ in range(count))
        return [(uniform, turns * (math.tau if type is f32 else 2)) for uniform, turns in pairs]


def _fma(x: Value, scale: float, shift: float) -> Value:
    if not trace.current().target.fuse_multiply_add:
        return x * scale + shift
    return Value(trace.op("llvm.intr.fma", "f32", x.raw, f32(scale).raw, f32(shift).raw), f32)


def _call(symbol: str, x: Value) -> Value:
    return Value(trace.call(symbol, x.mlir, x.raw), x.type)


def _box_muller(uniform: Value, angle: Value) -> tuple[Value, Value]:
    kernel, is_single = trace.current(), uniform.type is f32
    if not kernel.sm:
        log, sqrt, sin, cos = (name + "f" * is_single for name in ("log", "sqrt", "sin", "cos"))
        sine, cosine = (_call(name, angle if is_single else angle * math.pi) for name in (sin, cos))
    elif is_single:
        log, sqrt = "__nv_fast_logf" if kernel.target.fast_math else "__nv_logf", "__nv_sqrtf"
        sine, cosine = _call("__nv_fast_sinf", angle), _call("__nv_fast_cosf", angle)
    else:
        log, sqrt, results = "__nv_log", "__nv_sqrt", local(f64, 2)
        trace.call("__nv_sincospi", None, angle.raw, results.raw, (results + 1).raw)
        sine, cosine = results[0], results[1]
    radius = _call(sqrt, _call(log, uniform) * -2)
    return sine * radius, cosine * radius
