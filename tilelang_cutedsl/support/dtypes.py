"""The element types that kernels may use, shared by the compiler and the device library."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

Kind = Literal["bool", "int", "uint", "float", "handle", "void"]


class Scalar(NamedTuple):
    name: str
    """Its name in emitted code."""
    kind: Kind
    bits: int
    """Bits that one element takes in memory."""
    tir_name: str


SCALARS = (
    Scalar("boolean", "bool", 8, "bool"),
    *(Scalar(f"i{bits}", "int", bits, f"int{bits}") for bits in (4, 8, 16, 32, 64)),
    *(Scalar(f"u{bits}", "uint", bits, f"uint{bits}") for bits in (4, 8, 16, 32, 64)),
    *(Scalar(f"f{bits}", "float", bits, f"float{bits}") for bits in (16, 32, 64)),
    Scalar("bf16", "float", 16, "bfloat16"),
    Scalar("tf32", "float", 32, "custom[tfloat32]"),
    Scalar("e4m3", "float", 8, "float8_e4m3fn"),
    Scalar("e5m2", "float", 8, "float8_e5m2"),
    Scalar("e8m0", "float", 8, "float8_e8m0fnu"),
    Scalar("e2m3", "float", 8, "float6_e2m3fn"),
    Scalar("e3m2", "float", 8, "float6_e3m2fn"),
    Scalar("e2m1", "float", 4, "float4_e2m1fn"),
    Scalar("handle", "handle", 64, "handle"),
    Scalar("void", "void", 0, "void"),
)


@dataclass(frozen=True)
class DType:
    """The type of a TIR expression: a scalar, or a vector of them."""

    name: str
    kind: Kind
    bits: int
    lanes: int = 1

    def with_lanes(self, lanes: int) -> DType:
        return self if lanes == self.lanes else DType(self.name, self.kind, self.bits, lanes)

    @property
    def element(self) -> DType:
        return self.with_lanes(1)

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    def __str__(self) -> str:
        return self.name if self.lanes == 1 else f"{self.name}x{self.lanes}"


BY_NAME = {scalar.name: DType(scalar.name, scalar.kind, scalar.bits) for scalar in SCALARS}
BOOL, HANDLE, VOID = (BY_NAME[name] for name in ("boolean", "handle", "void"))
I8, I16, I32, I64, U8, U16, U32, U64 = (BY_NAME[f"{sign}{bits}"] for sign in "iu" for bits in (8, 16, 32, 64))
F16, BF16, F32, F64 = (BY_NAME[name] for name in ("f16", "bf16", "f32", "f64"))


def named(name: str) -> DType | None:
    """The inverse of `str`."""
    element, _, lanes = name.partition("x")
    return BY_NAME[element].with_lanes(int(lanes or 1)) if element in BY_NAME and (lanes or "1").isdecimal() else None
