"""FP8, FP6 and FP4 conversions: the choice between the card's instructions and software."""

from __future__ import annotations

import re
from collections.abc import Callable

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.ptx import ptx_value
from tilelang_cutedsl.device.core.values import Type, Value, bf16, e2m1, e4m3, e5m2, e8m0, f16, f32, f64, u64
from tilelang_cutedsl.device.core.vectors import lanes_of, select, split, vector
from tilelang_cutedsl.device.numeric import fp4, minifloat, ue8m0


def _has_instruction(type: Type) -> bool:
    kernel = trace.current()
    if type in (e4m3, e5m2):
        return kernel.sm >= 89
    return re.fullmatch(r"sm_1\d\d[af]", kernel.target.arch) is not None


def _has_word_instructions() -> bool:
    """Hopper's instructions on pairs of 16-bit integers and of bf16, or their stand-ins on the CPU."""
    return not 0 < trace.current().sm < 90


def in_pieces(function: Callable[[Value], Value], value: Value, widest: int) -> Value:
    """Apply `function` to pieces whose width is a power of two, at most `widest`."""
    return vector(*map(function, split(value, min(widest, value.lanes & -value.lanes))))


def decode(value: Value, wanted: Type) -> Value:
    """`value`, exactly, as `wanted` or as a wider float that is a cheap way to it."""
    source = value.type
    if source is e2m1 and (wanted in (e4m3, e5m2, bf16) or not _has_instruction(source)):
        return in_pieces(lambda piece: fp4.decode(piece, wanted if wanted in (e4m3, e5m2, bf16) else f16), value, 8)
    if _has_instruction(source):
        return in_pieces(_decode_pair, value, 2)
    if source is e8m0 and _has_word_instructions():
        return in_pieces(ue8m0.decode, value, 4)
    return minifloat.decode(value)


def _decode_pair(pair: Value) -> Value:
    if pair.type is e2m1:
        code = "{ .reg .b8 low, high; mov.b16 {low, high}, $1; cvt.rn.f16x2.e2m1x2 $0, low; }"
        decoded = ptx_value(code, (f16, 2), Value(pair.raw, e2m1, 2))
    elif pair.type is e8m0:
        decoded = ptx_value("cvt.rn.bf16x2.ue8m0x2 $0, $1;", (bf16, 2), pair)
    else:
        decoded = ptx_value(f"cvt.rn.f16x2.{pair.type}x2 $0, $1;", (f16, 2), pair)
    return decoded if pair.lanes == 2 else decoded[0]


def encode(value: Value, to: Type) -> Value:
    if value.type is f64:
        value = minifloat.round_to_odd(value)
    elif value.type.is_integer and to is e8m0:
        value = minifloat.round_to_odd(_magnitude_rounded_to_odd(value))
    elif value.type not in (f16, bf16):
        value = f32(value)  # an integer that f32 has to round is far past the largest value
    if _has_instruction(to):
        if value.type is f16 and to in (e4m3, e5m2):
            return in_pieces(lambda pair: _encode_f16_pair(pair, to), value, 2)
        return in_pieces(lambda piece: _encode_f32(piece, to), f32(value), 32 // to.bits)
    if to is e2m1 and _has_word_instructions():
        return in_pieces(fp4.encode, value, 8)
    if to is e8m0 and value.lanes > 1 and _has_word_instructions():
        return in_pieces(ue8m0.encode, value if value.type is bf16 else f32(value), 4)
    return minifloat.encode(f32(value), to)


def _magnitude_rounded_to_odd(integer: Value) -> Value:
    if integer.type.bits < 64:
        return f64(integer)
    magnitude = u64(select(integer < 0, -integer, integer))
    return f64(select(magnitude < 1 << 53, magnitude, (magnitude | (magnitude & 0x7FF) + 0x7FF) & ~0x7FF))


def _encode_f16_pair(pair: Value, to: Type) -> Value:
    padded = pair if pair.lanes == 2 else vector(pair, f16(0))
    return ptx_value(f"cvt.rn.satfinite.{to}x2.f16x2 $0, $1;", (to, pair.lanes), padded)


def _encode_f32(piece: Value, to: Type) -> Value:
    """Up to a word of results. Joined by `mov`, the pairs are merged by the conversions themselves."""
    convert = "cvt.rp.satfinite.ue8m0x2.f32" if to is e8m0 else f"cvt.rn.satfinite.{to}x2.f32"
    operands = lanes_of(piece) if piece.lanes > 1 else [piece, f32(0)]
    pairs = [f"pair{index}" for index in range(len(operands) // 2)]
    steps = " ".join(f"{convert} {pair}, ${2 * index + 2}, ${2 * index + 1};" for index, pair in enumerate(pairs))
    bits = len(operands) * to.bits
    if len(pairs) > 1:
        join = f"mov.b{bits} $0, {{{', '.join(pairs)}}};"
    else:
        join = "cvt.u16.u8 $0, pair0;" if to is e2m1 else "mov.b16 $0, pair0;"
    encoded = ptx_value(
        f"{{ .reg .b{2 * to.bits} {', '.join(pairs)}; {steps} {join} }}", (to, len(operands)), *operands
    )
    return encoded if piece.lanes > 1 else encoded[0]
