"""Pointers, the memory that they point into, and plain loads and stores."""

from __future__ import annotations

import enum
from typing import Any

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.nibble_offsets import exact_half
from tilelang_cutedsl.device.core.overflow import promise_exact
from tilelang_cutedsl.device.core.trace import op
from tilelang_cutedsl.device.core.values import (
    Operand,
    Type,
    Value,
    as_value,
    boolean,
    constant,
    i32,
    i64,
    u8,
    u32,
    u64,
)
from tilelang_cutedsl.device.core.vectors import lanes_of, reinterpret, select, vector

_INBOUNDS = "3 : i32"  # LLVM::GEPNoWrapFlags::inbounds
_DYNAMIC_INDEX = "array<i32: -2147483648>"


class Space(enum.Enum):
    GENERIC = enum.auto()
    GLOBAL = enum.auto()
    SHARED = enum.auto()
    LOCAL = enum.auto()
    """One thread's own; it stays in registers when every index is known after unrolling."""

    @property
    def mlir(self) -> str:
        number = {Space.GLOBAL: 1, Space.SHARED: 3}.get(self) if trace.current().sm else None
        return f"!llvm.ptr<{number}>" if number else "!llvm.ptr"


class Pointer:
    """`p[i]` is an element, `p.load(i, n)` is n adjacent ones, and `p + i` points at element i."""

    __slots__ = ("raw", "space", "type")

    def __init__(self, raw: Any, type: Type, space: Space) -> None:
        self.raw, self.type, self.space = raw, type, space

    def view(self, type: Type) -> Pointer:
        return Pointer(self.raw, type, self.space)

    def __add__(self, index: Operand) -> Pointer:
        if isinstance(index, int) and index == 0:
            return self
        half = exact_half(as_value(index)) if self.type.bits < 8 else None
        offset = _as_index(as_value(index) if half is None else half)
        if self.type.bits < 8 and half is None:
            offset = offset >> 1
        raw = op(
            "llvm.getelementptr",
            self.space.mlir,
            self.raw,
            offset.raw,
            elem_type=f"i{max(8, self.type.bits)}",
            rawConstantIndices=_DYNAMIC_INDEX,
            noWrapFlags=_INBOUNDS,
        )
        return Pointer(raw, self.type, self.space)

    def __getitem__(self, index: Operand) -> Value:
        if isinstance(index, Value) and index.lanes > 1:
            return vector(*(self[lane] for lane in lanes_of(index)))
        return self.load(index)

    def __setitem__(self, index: Operand, value: Operand) -> None:
        if isinstance(index, Value) and index.lanes > 1:
            for position, lane in zip(lanes_of(index), lanes_of(as_value(value)), strict=True):
                self.store(position, lane)
        else:
            self.store(index, value)

    def load(self, index: Operand, lanes: int = 1) -> Value:
        """A vector must start at a multiple of its own size."""
        if self.type is boolean:
            return self.view(u8).load(index, lanes) != 0
        if self.type.bits * lanes % 8:
            return vector(*(self._load_nibble(index + lane if lane else index) for lane in range(lanes)))
        raw = op("llvm.load", self.type.mlir(lanes), (self + index).raw, alignment=self._alignment(lanes))
        return Value(raw, self.type, lanes)

    def store(self, index: Operand, value: Operand) -> None:
        value = constant(value, self.type) if isinstance(value, (int, float)) else as_value(value)
        if value.type is not self.type:
            raise TypeError(f"cannot store {value!r} through a pointer to {self.type}")
        if self.type is boolean:
            self.view(u8).store(index, u8(value))
            return
        if (predicate := trace.current().predicate) is not None:
            if self.space is not Space.LOCAL or self.type.bits < 8:
                raise TypeError("under tl.predicated, only whole bytes of local arrays can be stored to")
            value = select(predicate, value, self.load(index, value.lanes))
        if self.type.bits * value.lanes % 8:
            for lane, nibble in enumerate(lanes_of(value)):
                self._store_nibble(index + lane if lane else index, nibble)
        else:
            op("llvm.store", None, value.raw, (self + index).raw, alignment=self._alignment(value.lanes))

    def _alignment(self, lanes: int) -> str:
        size = self.type.bits * lanes // 8
        widest = 32 if self.space is Space.GLOBAL and trace.current().sm >= 100 else 16
        return f"{min(size & -size, widest)} : i64"

    def _load_nibble(self, index: Operand) -> Value:
        byte = u32((self + index).view(u8)[0])
        return Value(u8(byte >> (u32(index) & 1) * 4 & 15).raw, self.type)

    def _store_nibble(self, index: Operand, value: Value) -> None:
        byte, nibble, shift = (self + index).view(u8), u32(Value(value.raw, u8)), (u32(index) & 1) * 4
        if self.space is Space.LOCAL:
            byte[0] = u8(u32(byte[0]) & ~(15 << shift) | nibble << shift)
            return
        # Another thread may own the other half of the byte, so each half changes atomically, within its word.
        misalignment = u32(byte.address()) & 3
        word, shift = byte + -i32(misalignment), shift + misalignment * 8
        for operation, operand in ((3, ~(15 << shift)), (5, nibble << shift)):  # LLVM's atomic `and`, then `or`
            scope = {"syncscope": '"device"'} if trace.current().sm else {}
            op("llvm.atomicrmw", "i32", word.raw, operand.raw, bin_op=f"{operation} : i64", ordering="2 : i64", **scope)

    def address(self) -> Value:
        """The address within its own space, as PTX takes it: a u32 for shared memory, otherwise a u64."""
        type = u32 if self.space is Space.SHARED and trace.current().sm else u64
        return Value(op("llvm.ptrtoint", type.mlir(), self.raw), type)

    def to_space(self, space: Space) -> Pointer:
        """The same place, which must really be in `space`, or `space` must be generic."""
        if space.mlir == self.space.mlir:
            return Pointer(self.raw, self.type, space)
        source = self if Space.GENERIC in (space, self.space) else self.to_space(Space.GENERIC)
        raw = source.raw if source.space.mlir == space.mlir else op("llvm.addrspacecast", space.mlir, source.raw)
        return Pointer(raw, self.type, space)

    def __repr__(self) -> str:
        return f"{self.type}_pointer"


def _as_index(index: Value) -> Value:
    promise_exact(index)
    return index if index.type in (i32, i64, u64) else i64(index) if index.type is u32 else i32(index)


def generic_address(pointer: Pointer) -> Value:
    """What C gives for a pointer cast to a 64-bit integer."""
    return pointer.to_space(Space.GENERIC).address()


def shared_address(pointer: Pointer) -> Value:
    return pointer.to_space(Space.SHARED).address()


def pointer_at(address: Operand, type: Type = u8) -> Pointer:
    """The inverse of `generic_address`."""
    bits = reinterpret(address, u64) if isinstance(address, Value) else u64(address)
    return Pointer(op("llvm.inttoptr", "!llvm.ptr", bits.raw), type, Space.GENERIC)


def _bytes(type: Type, size: int) -> int:
    return max(1, -(-type.bits * size // 8))


def local(type: Type, size: int = 1) -> Pointer:
    """An array that belongs to the thread."""
    count, element = i32(_bytes(type, size) // _bytes(type, 1)), "i8" if type.bits <= 8 else type.mlir()
    with trace.current().in_prologue():
        raw = op("llvm.alloca", "!llvm.ptr", count.raw, elem_type=element, alignment="16 : i64")
    return Pointer(raw, type, Space.LOCAL)


def variable(initial: Operand) -> Pointer:
    """A mutable scalar or vector, read and written as element 0."""
    initial = as_value(initial)
    pointer = local(initial.type, initial.lanes)
    pointer.store(0, initial)
    return pointer


def _shared_global(symbol: str, linkage: str, size: int, alignment: int, type: Type) -> Pointer:
    kernel = trace.current()
    attributes = f"{{addr_space = {3 if kernel.sm else 0} : i32, alignment = {alignment} : i64}}"
    kernel.declare(symbol, lambda: f"llvm.mlir.global {linkage} @{symbol}() {attributes} : !llvm.array<{size} x i8>")
    with kernel.in_prologue():
        return Pointer(op("llvm.mlir.addressof", Space.SHARED.mlir, global_name=f"@{symbol}"), type, Space.SHARED)


def shared(type: Type, size: int, alignment: int = 16) -> Pointer:
    """An array in the block's static shared memory."""
    return _shared_global(trace.current().unique_symbol("shared"), "internal", _bytes(type, size), alignment, type)


def dynamic_shared(type: Type) -> Pointer:
    """The shared memory whose size is given at launch. Swizzled TMA tiles need its 1024-byte alignment."""
    if not trace.current().sm:
        return _shared_global("dynamic_shared", "internal", 256 << 10, 1024, type)
    return _shared_global("dynamic_shared", "external", 0, 1024, type)
