"""Matrix fragments whose layout in a warp's registers only the hardware knows."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tilelang_cutedsl.device.core.pointers import Pointer, Space, local
from tilelang_cutedsl.device.core.values import TYPES, Operand, Value, f32, u32
from tilelang_cutedsl.device.core.vectors import broadcast, reinterpret
from tilelang_cutedsl.device.tensor_core.fragments import Access, Fragment, ptx_on_fragments

__all__ = ["wmma_fill", "wmma_fragments", "wmma_load", "wmma_multiply", "wmma_store"]

_BITS = {"b1": 1, "s4": 4, "u4": 4, "s8": 8, "u8": 8, "f16": 16, "bf16": 16, "f32": 32, "s32": 32}
_HALF_OPERAND_REGISTERS = 8
"""In every shape: f16 operands are held more than once."""


@dataclass(frozen=True)
class Matrices:
    """An array of fragments. Indexing it gives the array that starts at that fragment."""

    start: Pointer
    length: int
    role: str
    shape: str
    type: str
    layout: str

    def __getitem__(self, index: Operand) -> Matrices:
        return replace(self, start=self.start + index * self.length)

    def registers(self, access: Access = "read") -> Fragment:
        return Fragment(self.start, self.length, access, self.start.type)


def wmma_fragments(role: str, shape: tuple[int, int, int], type: str, count: int, layout: str = "") -> Matrices:
    """`role` is "a", "b" or "c"; `shape` is m, n and k; `type` is PTX's name; `layout` is "row" or "col"."""
    m, n, k = shape
    length = {"a": m * k, "b": k * n, "c": m * n}[role] * _BITS[type] // (32 * 32)
    if type == "f16" and role != "c":
        length = _HALF_OPERAND_REGISTERS
    return Matrices(local(f32 if type == "f32" else u32, count * length), length, role, f"m{m}n{n}k{k}", type, layout)


def wmma_fill(fragment: Matrices, value: Operand) -> None:
    if fragment.type == "b1":
        word = -(u32(value) & 1)
    else:
        element = TYPES[fragment.type.replace("s", "i")]
        word = reinterpret(broadcast(element(value), 32 // element.bits), fragment.start.type)
    for index in range(fragment.length):
        fragment.start[index] = word


def _access(fragment: Matrices, matrix: Pointer, layout: str) -> tuple[str, Value]:
    space = {Space.GLOBAL: ".global", Space.SHARED: ".shared"}.get(matrix.space, "")
    return f"sync.aligned.{layout}.{fragment.shape}{space}.{fragment.type}", matrix.address()


def wmma_load(fragment: Matrices, matrix: Pointer, stride: Operand, layout: str) -> None:
    modifiers, address = _access(fragment, matrix, layout)
    code = f"wmma.load.{fragment.role}.{modifiers} {{}}, [{{}}], {{}};"
    ptx_on_fragments(code, fragment.registers("write"), address, u32(stride))


def wmma_store(fragment: Matrices, matrix: Pointer, stride: Operand, layout: str) -> None:
    modifiers, address = _access(fragment, matrix, layout)
    ptx_on_fragments(f"wmma.store.d.{modifiers} [{{}}], {{}}, {{}};", address, fragment.registers(), u32(stride))


def wmma_multiply(d: Matrices, a: Matrices, b: Matrices, c: Matrices) -> None:
    """d = a @ b + c. For single bits, a product is an exclusive or."""
    types = [d.type, c.type] if a.type == "f16" else [d.type, a.type, b.type, c.type]
    name = f"wmma.mma{'.xor.popc' * (a.type == 'b1')}.sync.aligned.{a.layout}.{b.layout}.{d.shape}.{'.'.join(types)}"
    ptx_on_fragments(name + " {}, {}, {}, {};", d.registers("write"), a.registers(), b.registers(), c.registers())
