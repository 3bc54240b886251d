"""Instructions that work on a 32-bit word: on its bytes, on its halves, or on an f32 that may be subnormal.

Each is spelt out for the CPU too, so that tests there run the algorithms built on them. They are inline PTX because
LLVM would flush their subnormals in a fast-math build.
"""

from __future__ import annotations

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.ptx import ptx_value
from tilelang_cutedsl.device.core.values import Operand, Type, Value, bf16, f32, f64, i16, u8, u16, u32, u64
from tilelang_cutedsl.device.core.vectors import lanes_of, reinterpret, select, split, vector, words_of
from tilelang_cutedsl.device.numeric.minifloat import round_to_odd


def both_halves(bits: int) -> Value:
    return u32(bits * 0x10001)


def permute_bytes(low: Operand, high: Operand, selector: Operand) -> Value:
    """Each of the selector's four low nibbles picks a byte of `high:low`; its top bit asks for that byte's sign."""
    low, high, selector = u32(low), u32(high), u32(selector)
    if trace.current().sm:
        return Value(trace.intrinsic("llvm.nvvm.prmt", "i32", low.raw, high.raw, selector.raw), u32)
    pool, picked = u64(high) << 32 | u64(low), []
    for nibble in (selector >> shift for shift in (0, 4, 8, 12)):
        byte = u8(pool >> u64(nibble & 7) * 8)
        picked.append(select((nibble & 8) != 0, (byte >> 7) * 0xFF, byte))
    return reinterpret(vector(*picked), u32)


def mask_and_flip(word: Value, mask: int, flipped: int) -> Value:
    """word & mask ^ flipped. Left to itself, ptxas spends an instruction on each constant."""
    if trace.current().sm:
        return ptx_value("lop3.b32 $0, $1, $2, $3, 0x6A;", u32, word, u32(mask), u32(flipped))
    return word & mask ^ flipped


def _halves(word: Value, type: Type) -> Value:
    return reinterpret(word, type)


def _rounded_word(exact: Value, type: Type) -> Value:
    rounded = reinterpret(type(round_to_odd(exact)), u16)
    return reinterpret(select(exact != exact, 0x7FFF, rounded), u32)


def multiply(type: Type, a: Value, b: Value) -> Value:
    """a * b. Every NaN comes out positive."""
    if trace.current().sm:
        return ptx_value(f"mul.rn.{type}x2 $0, $1, $2;", u32, a, b)
    return _rounded_word(f64(_halves(a, type)) * f64(_halves(b, type)), type)


def multiply_magnitude_add(type: Type, a: Value, b: Value, c: Value) -> Value:
    """|a| * b + c, rounded once."""
    if trace.current().sm:
        return ptx_value(f"{{ .reg .b32 t; abs.{type}x2 t, $1; fma.rn.{type}x2 $0, t, $2, $3; }}", u32, a, b, c)
    x, y, z = (f64(_halves(word, type)) for word in (a & 0x7FFF7FFF, b, c))
    return _rounded_word(x * y + z, type)


def magnitude_at_most(type: Type, a: Value, b: Value) -> Value:
    """-1 in each half where |a| <= b, otherwise 0."""
    if trace.current().sm:
        return ptx_value(f"{{ .reg .b32 t; abs.{type}x2 t, $1; set.le.u32.{type}x2 $0, t, $2; }}", u32, a, b)
    return reinterpret(-i16(f32(_halves(a & 0x7FFF7FFF, type)) <= f32(_halves(b, type))), u32)


def limit_magnitude(type: Type, a: Value, limit: Value) -> Value:
    """The smaller of |a| and a `limit` that is a positive number, with the sign of a. A NaN counts as larger."""
    if trace.current().sm:
        return ptx_value(f"min.xorsign.abs.{type}x2 $0, $1, $2;", u32, a, limit)
    return smaller_halves(a & 0x7FFF7FFF, limit) | a & 0x80008000


def add_halves(a: Value, b: Value) -> Value:
    if trace.current().sm:
        return ptx_value("add.u16x2 $0, $1, $2;", u32, a, b)
    return reinterpret(_halves(a, u16) + _halves(b, u16), u32)


def smaller_halves(a: Value, b: Value) -> Value:
    """As unsigned integers."""
    if trace.current().sm:
        return ptx_value("min.u16x2 $0, $1, $2;", u32, a, b)
    x, y = _halves(a, u16), _halves(b, u16)
    return reinterpret(select(x < y, x, y), u32)


def larger_halves(a: Value, b: Value) -> Value:
    """As unsigned integers."""
    if trace.current().sm:
        return ptx_value("max.u16x2 $0, $1, $2;", u32, a, b)
    return ~smaller_halves(~a, ~b)


def infinity_to_nan(type: Type, a: Value) -> Value:
    if trace.current().sm:
        return ptx_value(f"fma.rn.{type}x2 $0, $1, $2, $1;", u32, a, u32(0))
    x = f64(_halves(a, type))
    return _rounded_word(x * 0.0 + x, type)


def bf16_pairs_rounded_to_odd(value: Value) -> list[Value]:
    """From bf16 or f32. An inexact result is odd, so that rounding it to fewer bits is like rounding once."""
    if value.type is bf16:
        return words_of(value)
    pairs = []
    for pair in split(reinterpret(value, u32), 2):
        first, second, *_ = *lanes_of(pair), u32(0)
        inexact = smaller_halves(permute_bytes(first, second, 0x5410), both_halves(1))
        pairs.append(permute_bytes(first, second, 0x7632) | inexact)
    return pairs


def scale_toward_zero(x: Value, power_of_two: float) -> Value:
    """An f32 product, whose lost bits are dropped if it is subnormal."""
    if trace.current().sm:
        return ptx_value("mul.rz.f32 $0, $1, $2;", f32, x, f32(power_of_two))
    exact = f64(x) * power_of_two
    nearest = f32(exact)
    overshot = select(exact < 0, f64(nearest) < exact, f64(nearest) > exact)
    return reinterpret(reinterpret(nearest, u32) - u32(overshot), f32)


def multiply_add(x: Value, power_of_two: float, addend: Value) -> Value:
    """In f32, rounded once."""
    if trace.current().sm:
        return ptx_value("fma.rn.f32 $0, $1, $2, $3;", f32, x, f32(power_of_two), addend)
    return f32(f64(x) * power_of_two + f64(addend))
