"""What the rules for tensor cores and asynchronous copies share: architecture checks, operands and PTX's type names."""

from __future__ import annotations

import re
from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.support.dtypes import HANDLE, U32, U64
from tilelang_cutedsl.support.python_code import Code

_PTX_TYPES = {
    **{f"int{bits}": f"s{bits}" for bits in (4, 8, 32)},
    **{f"uint{bits}": f"u{bits}" for bits in (4, 8)},
    **{f"{prefix}{bits}": f"f{bits}" for prefix in ("float", "fp") for bits in (16, 32, 64)},
    "bfloat16": "bf16",
    "tfloat32": "tf32",
    "custom[tfloat32]": "tf32",
}


def require_sm(emit: Expressions, oldest: int, newest: int | None = None, *, specific: bool = False) -> None:
    """`specific` features exist only in targets such as sm_90a, whose code does not run on later cards."""
    settings, suffix = emit.settings, "a" * specific
    if oldest <= settings.sm <= (newest or settings.sm) and (not specific or settings.arch[-1] in "af"):
        return
    wanted = " or later" if newest is None else "" if newest == oldest else f" to sm_{newest}{suffix}"
    raise emit.unsupported(f"it needs sm_{oldest}{suffix}{wanted}, and the target is {settings.arch}")


def arguments(emit: Expressions, call: ir.Call, fewest: int, most: int | None = None) -> tuple[ir.Expr, ...]:
    if not fewest <= len(call.args) <= (most or fewest):
        raise emit.unsupported(f"it takes {fewest}{f' to {most}' if most else ''} arguments, not {len(call.args)}")
    return call.args


def place(emit: Expressions, value: ir.Expr) -> Code:
    """An argument that must be a pointer."""
    if value.dtype != HANDLE:
        raise emit.unsupported(f"expected an element of a buffer or a pointer, not a value of type {value.dtype}")
    return emit.expr(value)


def element(emit: Expressions, buffer: ir.Expr, offset: ir.Expr, nibbles: bool = False) -> Code:
    """`buffer + offset`. With `nibbles` the offset counts 4-bit elements, even if the buffer's type is wider."""
    if nibbles and emit.pointee(buffer).bits > 4:
        offset = ir.Binary(offset.dtype, "div", offset, ir.Const(offset.dtype, 2))
    return emit.offset(place(emit, buffer), offset)


def descriptor_at(emit: Expressions, descriptor: ir.Expr, offset: ir.Expr) -> Code:
    """A matrix descriptor, moved on. `offset` counts 16 bytes, but single bytes for a tcgen05 descriptor."""
    buffer = descriptor.buffer if isinstance(descriptor, ir.Address) else descriptor
    if buffer.dtype != HANDLE:
        return emit.expr(ir.Binary(U64, "+", ir.Cast(U64, descriptor), ir.Cast(U64, offset)))
    if isinstance(buffer, ir.Var) and buffer.scope == "local.descriptor.tcgen05_smem":
        offset = ir.Binary(U32, ">>", ir.Cast(U32, offset), ir.Const(U32, 4))
    return emit.call("descriptor_at", place(emit, descriptor), offset)


def ptx_type(emit: Expressions, name: ir.Expr) -> str:
    """PTX's name for a type that TileLang spells in any of its ways."""
    text = emit.text(name).lstrip(".")
    narrow = re.search(r"e\dm\d(?!fnuz)", text)
    return narrow[0] if narrow else _PTX_TYPES.get(text, text)


def product_types(emit: Expressions, a: ir.Expr, b: ir.Expr, c: ir.Expr) -> tuple[str, str, str]:
    """The types of the accumulator, A and B. Tensor cores read f32 operands as tf32."""
    a_type, b_type = ({"f32": "tf32"}.get(name, name) for name in (ptx_type(emit, a), ptx_type(emit, b)))
    return ptx_type(emit, c), a_type, b_type


def chosen(**keywords: Any) -> dict[str, Any]:
    """The keywords that differ from their empty defaults."""
    return {key: value for key, value in keywords.items() if isinstance(value, ir.Expr) or value}
