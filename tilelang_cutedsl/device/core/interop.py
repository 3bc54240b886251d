"""Crossing between the DSL's types and ours: kernel parameters, and calls to users' `@cute.jit` functions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilelang_cutedsl.compat import cutedsl
from tilelang_cutedsl.compat.cutedsl import cutlass, ir, llvm, make_fake_compact_tensor
from tilelang_cutedsl.device.core.pointers import Pointer, Space
from tilelang_cutedsl.device.core.values import DSL_NAMES, TYPES_BY_DSL_NAME, Type, Value, boolean, u8, unsigned
from tilelang_cutedsl.device.core.vectors import reinterpret


def dsl_type(type: Type) -> Any:
    """The DSL's type for an element in memory or in a parameter; plain bits where it has no arithmetic for it."""
    stored = type if type.name in DSL_NAMES and type is not boolean else unsigned(max(8, type.bits))
    return getattr(cutlass, DSL_NAMES[stored.name])


def to_dsl(value: Value) -> Any:
    """A scalar as the DSL's number, to pass to `cute` functions."""
    if value.lanes > 1 or value.type.name not in DSL_NAMES:
        raise TypeError(f"CuTeDSL has no number type for {value!r}")
    return getattr(cutlass, DSL_NAMES[value.type.name])(value.raw)


@dataclass(frozen=True, eq=False, repr=False)
class Argument(cutedsl.KernelParameter):
    """One kernel parameter on its way from the launch to the kernel's body."""

    raw: Any
    type: Type
    space: Space | None = None
    attributes: tuple[str, ...] = ()

    def enter(self) -> Value | Pointer:
        if self.space is not None:
            return Pointer(self.raw, self.type, self.space)
        return reinterpret(Value(self.raw, TYPES_BY_DSL_NAME[dsl_type(self.type).__name__]), self.type, 1)

    def with_raw(self, raw: Any) -> Argument:
        return replace(self, raw=raw)

    def __repr__(self) -> str:
        return self.type.name


def tensor_argument(
    tensor: Any, type: Type, *, noalias: bool = False, readonly: bool = False, alignment: int = 1
) -> Argument:
    """A tensor's address. With `noalias` and `readonly`, loads go through the read-only cache.

    `alignment` lets LLVM merge adjacent accesses into one of up to that many bytes.
    """
    attributes = ("llvm.noalias",) * noalias + ("llvm.readonly",) * readonly
    attributes += (f"llvm.align = {alignment} : i64",) * (alignment > 1)
    return Argument(cutedsl.address_of(tensor), type, Space.GLOBAL, attributes)


def scalar_argument(number: Any, type: Type) -> Argument:
    return Argument(cutedsl.value_of(number), type)


def tensor_map_argument() -> Argument:
    """A TMA descriptor, passed by value. The launcher encodes it, so here it is only a place in the signature."""
    by_value = ("llvm.byval = !llvm.array<128 x i8>", "llvm.align = 64 : i64", "cute_nvgpu.grid_constant")
    return Argument(llvm.mlir_zero(ir.Type.parse("!llvm.ptr")), u8, Space.GENERIC, by_value)


def fake_tensor(type: Type, shape: Sequence[int | None] = ()) -> Any:
    """A row-major stand-in to compile against. The DSL refuses empty tensors, so extents are at least 1."""
    extents = tuple(max(1, extent or 1) for extent in shape) or (1,)
    return make_fake_compact_tensor(dsl_type(type), extents, stride_order=tuple(reversed(range(len(extents)))))


def fake_grid() -> tuple[Any, ...]:
    """Extents known only at launch. Given constants, the DSL would fold the block indices into them."""
    return (cutlass.Int32(1),) * 3


def fake_scalar(type: Type) -> Any:
    return dsl_type(type)(0)
