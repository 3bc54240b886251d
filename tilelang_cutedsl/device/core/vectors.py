"""Building vectors, taking them apart, choosing between their lanes and viewing their bits."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilelang_cutedsl.device.core.trace import current, op
from tilelang_cutedsl.device.core.values import (
    Operand,
    Type,
    Value,
    as_value,
    boolean,
    i32,
    raw_constant,
    u8,
    u32,
    unify,
    unsigned,
)


def lanes_of(value: Value) -> list[Value]:
    return [value[lane] for lane in range(value.lanes)]


def vector(*parts: Operand) -> Value:
    """The lanes of `parts`, joined."""
    values = [as_value(part) for part in parts]
    first, lanes = values[0], sum(value.lanes for value in values)
    if len(values) == 1:
        return first
    if first.type.is_packed:
        return Value(_pack_bits(values, first.type.mlir(lanes)), first.type, lanes)
    mlir = first.type.mlir(lanes)
    raw = op("llvm.mlir.poison", mlir)
    for index, lane in enumerate(lane for value in values for lane in lanes_of(value)):
        raw = op("llvm.insertelement", mlir, raw, lane.raw, i32(index).raw)
    return Value(raw, first.type, lanes)


def _pack_bits(values: Sequence[Value], mlir: str) -> object:
    if mlir.startswith("vector"):
        part_bits = values[0].lanes * values[0].type.bits
        if any(value.lanes != values[0].lanes for value in values) or (part_bits % 32 and 32 % part_bits):
            return _pack_bits([lane for value in values for lane in lanes_of(value)], mlir)
        if part_bits >= 32:
            return vector(*(word for value in values for word in words_of(value))).raw
        step = 32 // part_bits
        return vector(*(Value(_pack_bits(values[i : i + step], "i32"), u32) for i in range(0, len(values), step))).raw
    packed, offset = None, 0
    for value in values:
        part = value.raw if value.mlir == mlir else op("llvm.zext", mlir, value.raw)
        if offset:
            part = op("llvm.or", mlir, packed, op("llvm.shl", mlir, part, raw_constant(f"{offset} : {mlir}", mlir)))
        packed, offset = part, offset + value.lanes * value.type.bits
    return packed


def broadcast(value: Operand, lanes: int) -> Value:
    """`value` repeated to fill `lanes` lanes."""
    value = as_value(value)
    if value.lanes == lanes:
        return value
    if value.type.is_packed or value.lanes > 1:
        return vector(*[value] * (lanes // value.lanes))
    mlir = value.type.mlir(lanes)
    first = op("llvm.insertelement", mlir, op("llvm.mlir.poison", mlir), value.raw, i32(0).raw)
    mask = f"array<i32: {', '.join('0' * lanes)}>"
    return Value(op("llvm.shufflevector", mlir, first, first, mask=mask), value.type, lanes)


def shuffle(value: Value, *lanes: int) -> Value:
    """The given lanes of `value`."""
    if len(lanes) == 1 or value.lanes == 1 or value.type.is_packed:
        return vector(*(value[lane] for lane in lanes))
    mask = f"array<i32: {', '.join(map(str, lanes))}>"
    raw = op("llvm.shufflevector", value.type.mlir(len(lanes)), value.raw, value.raw, mask=mask)
    return Value(raw, value.type, len(lanes))


def split(value: Value, lanes: int) -> list[Value]:
    """Consecutive pieces of `lanes` lanes each; the last may be shorter."""
    if value.lanes <= lanes:
        return [value]
    bits = lanes * value.type.bits
    if value.type.is_packed and bits in (8, 16, 32) and value.lanes % lanes == 0:
        pieces = reinterpret(value, unsigned(bits), value.lanes // lanes)
        return [Value(piece.raw, value.type, lanes) for piece in lanes_of(pieces)]
    return [shuffle(value, *range(i, min(i + lanes, value.lanes))) for i in range(0, value.lanes, lanes)]


def ramp(base: Operand, stride: Operand, lanes: int) -> Value:
    """base, base + stride, base + 2 * stride..."""
    first = as_value(base)
    return vector(*(first + stride * lane if lane else first for lane in range(lanes)))


def map_lanes(function: Callable[..., Value], *values: Value) -> Value:
    """Apply a scalar function to each lane."""
    return vector(*(function(*(value[lane] for value in values)) for lane in range(values[0].lanes)))


def select(condition: Value | bool, then: Operand, otherwise: Operand) -> Value:
    """Choose, lane by lane, between values that have both been computed."""
    condition, (a, b) = boolean(condition), unify(then, otherwise)
    if condition.lanes > a.lanes or (condition.lanes > 1 and a.type.is_packed):
        return map_lanes(select, condition, broadcast(a, condition.lanes), broadcast(b, condition.lanes))
    raw = _as_one_condition(condition) if a.type.kind == "float" else condition.raw
    return Value(op("llvm.select", a.mlir, raw, a.raw, b.raw), a.type, a.lanes)


def _as_one_condition(condition: Value) -> object:
    """LLVM would give each part of `a & b & c` a select of its own, where ptxas can chain the comparisons."""
    if condition.lanes > 1 or not current().sm or getattr(condition.raw.owner, "name", None) != "llvm.select":
        return condition.raw
    return op("llvm.inline_asm", "i1", condition.raw, asm_string='"mov.pred $0, $1;"', constraints='"=b,b"')


def reinterpret(value: Operand, type: Type, lanes: int | None = None) -> Value:
    """The same bits as another type. By default there are as many lanes as the bits fill."""
    value = as_value(value)
    if value.type is boolean:
        value = u8(value)
    bits = value.type.bits * value.lanes
    lanes = lanes or max(1, bits // type.bits)
    if type is boolean:
        return reinterpret(value, u8, lanes) != 0
    if bits != type.bits * lanes:
        return _reinterpret_nibbles(value, type, lanes)
    raw = value.raw if value.mlir == type.mlir(lanes) else op("llvm.bitcast", type.mlir(lanes), value.raw)
    return Value(raw, type, lanes)


def _reinterpret_nibbles(value: Value, type: Type, lanes: int) -> Value:
    """Between 4-bit and 8-bit lanes, TileLang keeps each element in the low half of its byte."""
    if value.lanes != lanes or {value.type.bits, type.bits} != {4, 8}:
        raise TypeError(f"cannot reinterpret {value!r} as {lanes} of {type}")
    return vector(*(Value((Value(lane.raw, u8) & 15).raw, type) for lane in lanes_of(value)))


def words_of(value: Value) -> list[Value]:
    """The bits of `value` as u32 words, lowest first. Less than a word is padded with zeros."""
    bits = max(8, value.type.bits * value.lanes)
    if bits < 32:
        return [u32(reinterpret(value, unsigned(bits), 1))]
    return lanes_of(reinterpret(value, u32))


def from_words(words: Sequence[Value], type: Type, lanes: int = 1) -> Value:
    """The inverse of `words_of`."""
    bits = max(8, type.bits * lanes)
    return reinterpret(unsigned(bits)(words[0]) if bits < 32 else vector(*words), type, lanes)
