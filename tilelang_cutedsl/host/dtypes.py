"""How TIR dtypes appear at the boundary with torch."""

from __future__ import annotations

from tilelang_cutedsl.support.dtypes import DType

_FLOAT8 = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu")
_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_BYTES = ("int8", "uint8", "float4_e2m1fn_x2", "bool", *_FLOAT8)

# The torch dtypes that a tensor may have, as on the CUDA backend. Outputs get the first.
_ACCEPTED: dict[str, tuple[str, ...]] = {
    **{name: (name,) for name in (*_INTEGERS, *_FLOAT8, "float16", "bfloat16", "float32", "float64")},
    "bool": ("bool", "int8", "uint8"),
    "float8_e4m3": ("float8_e4m3fn", "float8_e4m3fnuz"),
    "float8_e5m2": ("float8_e5m2", "float8_e5m2fnuz"),
    "float4_e2m1fnx2": ("float4_e2m1fn_x2",),
    "custom[tfloat32]": ("float32",),
}

_FLOAT_FORMATS = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "tf32": "float32",
}


def accepted_torch_dtypes(name: str, bits: int) -> list[str]:
    """For TileLang's name of a type, and the size of its elements."""
    if bits >= 8 or name == "bool":
        return list(_ACCEPTED.get(name, ()))
    usual = "float4_e2m1fn_x2" if name == "float4_e2m1fn" else "int8" if name.startswith("int") else "uint8"
    return [usual, *(other for other in _BYTES if other != usual)]


def float_format(dtype: DType) -> str | None:
    """The launcher's name for a floating-point scalar type."""
    return _FLOAT_FORMATS.get(dtype.name) if dtype.lanes == 1 else None


def is_scalar_type(dtype: DType) -> bool:
    return dtype.lanes == 1 and dtype.kind != "void" and (not dtype.is_float or dtype.name in _FLOAT_FORMATS)
