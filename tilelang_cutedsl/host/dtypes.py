"""How TIR dtypes appear at the boundary with torch."""

from __future__ import annotations

from typing import Any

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
    **{name: name for name in ("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")},
    "float8_e4m3": "float8_e4m3fn",
    "custom[tfloat32]": "float32",
}


def bits_of(dtype: Any) -> int:
    return int(dtype.bits) * int(dtype.lanes)


def elements_per_byte(dtype: Any) -> int:
    """How many elements each element of the torch tensor holds."""
    return max(1, 8 // bits_of(dtype))


def accepted_torch_dtypes(dtype: Any) -> list[str]:
    name = str(dtype)
    if bits_of(dtype) >= 8 or name == "bool":
        return list(_ACCEPTED.get(name, ()))
    usual = "float4_e2m1fn_x2" if name == "float4_e2m1fn" else "int8" if name.startswith("int") else "uint8"
    return [usual, *(other for other in _BYTES if other != usual)]


def float_format(dtype: Any) -> str | None:
    """The launcher's name for a floating-point scalar type."""
    return _FLOAT_FORMATS.get(str(dtype))


def is_integer(dtype: Any) -> bool:
    return str(dtype).startswith(("int", "uint")) and dtype.lanes == 1


def is_unsigned(dtype: Any) -> bool:
    return str(dtype).startswith(("uint", "handle"))
