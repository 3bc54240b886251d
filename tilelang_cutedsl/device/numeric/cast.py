"""Conversions between element types. They round to nearest even; float to integer truncates."""

from __future__ import annotations

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.trace import op
from tilelang_cutedsl.device.core.values import (
    Operand,
    Type,
    Value,
    as_value,
    bf16,
    boolean,
    e8m0,
    f16,
    f32,
    i8,
    i32,
    implements,
    tf32,
    u8,
    u16,
    u32,
)
from tilelang_cutedsl.device.core.vectors import map_lanes, reinterpret, select, split, vector, words_of
from tilelang_cutedsl.device.numeric import int4, narrow_floats, unflushed
from tilelang_cutedsl.device.numeric.unflushed import would_flush

__all__ = ["cast_lanes"]


@implements("convert")
def convert(value: Value, to: Type) -> Value:
    source = value.type
    if to is boolean:
        return (f32(value) if source is e8m0 else value) != 0  # UE8M0 has no zero to compare with
    if source.is_integer and source.bits == 4:
        return to(narrow_floats.in_pieces(lambda piece: int4.widen(piece, to), value, 8))
    if to.is_integer and to.bits == 4:
        low_bytes = u8(i8(value) if to.kind == "int" else value)
        return narrow_floats.in_pieces(lambda piece: int4.narrow(piece, to), low_bytes, 8)
    if source.is_packed:
        return to(narrow_floats.decode(value, to))
    if to.is_packed:
        return narrow_floats.encode(value, to)
    if source is tf32:
        return to(reinterpret(reinterpret(value, u32) & 0xFFFFE000, f32))
    if to is tf32:
        return _to_tf32(value)
    if source.kind == "float":
        return _from_float(value, to)
    return _to_float(value, to) if to.kind == "float" else _resize(value, to)


def cast_lanes(word: Value, to: Type, first: Operand, lanes: int) -> Value:
    """`lanes` lanes of `to(word)`, from lane `first`. Calls that take other lanes of the word share its conversion."""
    result, *others = split(to(word), lanes)
    for index, piece in enumerate(others, 1):
        result = select(as_value(first) == index * lanes, piece, result)
    return result


def _apply(name: str, value: Value, to: Type) -> Value:
    if would_flush(value.type) or would_flush(to):
        return unflushed.convert(value)
    return Value(op(name, to.mlir(value.lanes), value.raw), to, value.lanes)


def _to_tf32(value: Value) -> Value:
    """As in CUTLASS, half a step is added, and whatever reads a scalar ignores the low bits. A NaN stays one."""
    bits = reinterpret(f32(value), u32)
    if value.type in (f16, bf16):  # they fit exactly
        return reinterpret(bits, tf32)
    magnitude = bits & 0x7FFFFFFF
    special = select(magnitude > 0x7F800000, bits | 0x400000, bits)
    rounded = select(magnitude < 0x7F800000, bits + 0x1000, special)
    return reinterpret(rounded & 0xFFFFE000 if value.lanes > 1 else rounded, tf32)  # vector arithmetic reads them all


def _resize(value: Value, to: Type) -> Value:
    if value.type is not boolean and value.type.bits >= to.bits:
        return _apply("llvm.trunc", value, to) if value.type.bits > to.bits else Value(value.raw, to, value.lanes)
    if value.type.kind != "int":
        return _apply("llvm.zext", value, to)
    widened = _apply("llvm.sext", value, to)
    widened.terms = (value,) if to.kind == "int" else ()
    return widened


def _to_float(value: Value, to: Type) -> Value:
    if to.bits == 16:
        return to(f32(value))
    return _apply("llvm.sitofp" if value.type.kind == "int" else "llvm.uitofp", value, to)


def _from_float(value: Value, to: Type) -> Value:
    if value.type is bf16:
        return to(_widen_bf16(value))
    if value.type is f16 or (value.type is not f32 and to.bits == 16 and to.kind == "float"):
        return to(_apply("llvm.fpext" if value.type is f16 else "llvm.fptrunc", value, f32))
    if to is bf16 and not trace.current().sm:
        return _round_to_bf16(value)
    if to.kind == "float":
        return _apply("llvm.fpext" if to.bits > value.type.bits else "llvm.fptrunc", value, to)
    if to.bits < 32:
        return to((i32 if to.kind == "int" else u32)(value))  # as nvcc does: saturate to 32 bits, then wrap
    return map_lanes(lambda lane: _truncate(lane, to), value)


def _truncate(value: Value, to: Type) -> Value:
    """PTX's `cvt.rzi`, which saturates where LLVM's own conversion gives poison."""
    if trace.current().sm:
        name = f"{'f' if value.type is f32 else 'd'}2{'u' * (to.kind == 'uint')}{'i' if to.bits == 32 else 'll'}"
        return Value(trace.intrinsic(f"llvm.nvvm.{name}.rz", to.mlir(), value.raw), to)
    saturated = trace.intrinsic(f"llvm.fpto{'s' if to.kind == 'int' else 'u'}i.sat", to.mlir(), value.raw)
    return select(value != value, nan_as_integer(value.type, to), Value(saturated, to))


def nan_as_integer(source: Type, to: Type) -> int:
    return 1 << to.bits - 1 if 64 in (source.bits, to.bits) else 0


def _widen_bf16(value: Value) -> Value:
    """A shift or a mask of the packed word takes one instruction, where LLVM's `fpext` takes two."""
    if value.lanes % 2:
        return reinterpret(u32(reinterpret(value, u16)) << 16, f32)
    halves = (half for word in words_of(value) for half in (word << 16, word & 0xFFFF0000))
    return vector(*(reinterpret(half, f32) for half in halves))


def _round_to_bf16(value: Value) -> Value:
    """The host's JIT has no library routine for it."""
    bits = reinterpret(value, u32)
    rounded = select(value != value, 0x7FFF, bits + 0x7FFF + (bits >> 16 & 1) >> 16)
    return reinterpret(u16(rounded), bf16)
