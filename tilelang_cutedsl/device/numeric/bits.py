"""CUDA's integer built-ins: counting, finding and moving bits, high products and byte dot products."""

from __future__ import annotations

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.pointers import Pointer
from tilelang_cutedsl.device.core.ptx import ptx_value
from tilelang_cutedsl.device.core.values import Operand, Value, as_value, i8, i32, i64, u8, u32, u64
from tilelang_cutedsl.device.core.vectors import lanes_of, map_lanes, reinterpret, select
from tilelang_cutedsl.device.numeric.math import min

__all__ = [
    "brev",
    "byte_perm",
    "clz",
    "dp4a",
    "dp4a_accumulate",
    "ffs",
    "fns",
    "funnel_shift_left",
    "funnel_shift_right",
    "mul24",
    "mulhi",
    "popc",
]


def _count(name: str, x: Value, **attributes: str) -> Value:
    return i32(Value(trace.op(f"llvm.intr.{name}", x.mlir, x.raw, **attributes), x.type, x.lanes))


def popc(value: Operand) -> Value:
    return _count("ctpop", as_value(value))


def clz(value: Operand) -> Value:
    return _count("ctlz", as_value(value), is_zero_poison="false")


def ffs(value: Operand) -> Value:
    """The position of the lowest set bit, counted from 1; 0 if there is none."""
    x = as_value(value)
    if not trace.current().sm:
        return select(x == 0, 0, _count("cttz", x, is_zero_poison="false") + 1)
    code = f"bfind.shiftamt.u{x.type.bits} $0, $1;"  # gives -1 for zero, which saves the test
    return map_lanes(lambda lane: ptx_value(code, i32, brev(lane)), x) + 1


def brev(value: Operand) -> Value:
    x = as_value(value)
    return Value(trace.op("llvm.intr.bitreverse", x.mlir, x.raw), x.type, x.lanes)


def fns(mask: Operand, base: Operand, offset: Operand) -> Value:
    """The position of the `offset`th set bit, looking up from `base`, or down if negative; all ones if none."""
    return map_lanes(lambda *x: ptx_value("fns.b32 $0, $1, $2, $3;", u32, *x), u32(mask), u32(base), i32(offset))


def byte_perm(low: Operand, high: Operand, selector: Operand) -> Value:
    """Each of the selector's four low nibbles picks one of the eight bytes."""
    return map_lanes(_permute, u32(low), u32(high), u32(selector) & 0x7777)


def _permute(low: Value, high: Value, selector: Value) -> Value:
    if trace.current().sm:
        return Value(trace.intrinsic("llvm.nvvm.prmt", "i32", low.raw, high.raw, selector.raw), u32)
    pool = u64(high) << 32 | u64(low)
    return sum(((u32(pool >> u64(selector >> 4 * byte & 7) * 8) & 255) << 8 * byte for byte in range(4)), u32(0))


def _funnel_shift(name: str, low: Value, high: Value, shift: Value) -> Value:
    return Value(trace.op(f"llvm.intr.{name}", low.mlir, high.raw, low.raw, shift.raw), u32, low.lanes)


def funnel_shift_left(low: Operand, high: Operand, shift: Operand, clamp: bool = False) -> Value:
    """The upper word of high:low, shifted. The shift is taken modulo 32, or with `clamp` limited to 32."""
    shifted = _funnel_shift("fshl", u32(low), u32(high), u32(shift))
    return select(min(u32(shift), 32) == 32, u32(low), shifted) if clamp else shifted


def funnel_shift_right(low: Operand, high: Operand, shift: Operand, clamp: bool = False) -> Value:
    """The lower word of high:low, shifted."""
    shifted = _funnel_shift("fshr", u32(low), u32(high), u32(shift))
    return select(min(u32(shift), 32) == 32, u32(high), shifted) if clamp else shifted


def mulhi(a: Operand, b: Operand) -> Value:
    """The upper half of the full product."""
    return map_lanes(_high_product, as_value(a), as_value(b))


def _high_product(a: Value, b: Value) -> Value:
    kind, is_signed = a.type, a.type.kind == "int"
    if trace.current().sm:
        return ptx_value(f"mul.hi.{'s' if is_signed else 'u'}{kind.bits} $0, $1, $2;", kind, a, b)
    if kind.bits == 32:
        wide = i64 if is_signed else u64
        return kind(wide(a) * wide(b) >> 32)
    operands = (trace.op("llvm.sext" if is_signed else "llvm.zext", "i128", x.raw) for x in (a, b))
    return Value(trace.op("llvm.bitcast", kind.mlir(2), trace.op("llvm.mul", "i128", *operands)), kind, 2)[1]


def mul24(a: Operand, b: Operand) -> Value:
    """The product of the operands' low 24 bits."""
    return (as_value(a) << 8 >> 8) * (as_value(b) << 8 >> 8)


def dp4a(a: Operand, b: Operand, addend: Operand) -> Value:
    """`addend` plus the dot product of the bytes of two words, which are signed if the words are."""
    return map_lanes(_byte_dot_product, as_value(a), as_value(b), as_value(addend))


def _byte_dot_product(a: Value, b: Value, addend: Value) -> Value:
    is_signed = a.type.kind == "int"
    if trace.current().sm:
        return ptx_value(f"dp4a.{'s32.s32' if is_signed else 'u32.u32'} $0, $1, $2, $3;", addend.type, a, b, addend)
    x, y = (addend.type(reinterpret(word, i8 if is_signed else u8)) for word in (a, b))
    return sum(lanes_of(x * y), addend)


def dp4a_accumulate(a: Pointer, b: Pointer, total: Pointer) -> None:
    """Add the dot product of the four signed bytes at `a` and at `b` to `total[0]`."""
    total[0] = total.type(dp4a(a.view(i32)[0], b.view(i32)[0], total.view(i32)[0]))
