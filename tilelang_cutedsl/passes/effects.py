"""What evaluating an expression can do besides giving a value."""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.support import maths

PURE_CALLS = maths.PURE_CALLS | frozenset(
    (
        "launch_index",
        "swizzled_block_index",
        "pointer_at",
        "generic_address",
        "select",
        "tirx.address_of",
        "tirx.handle_add_byte_offset",
        "tirx.reinterpret",
    )
)


def has_effect(value: ir.Expr) -> bool:
    """Any call that is not known to be pure counts."""
    return any(isinstance(node, ir.Call) and node.op not in PURE_CALLS for node in ir.walk(value))


def is_safe_to_speculate(value: ir.Expr) -> bool:
    """It touches no memory and cannot divide by zero."""
    loads = any(isinstance(node, ir.Load) for node in ir.walk(value))
    return not (loads or has_effect(value) or may_divide_by_zero(value))


def may_divide_by_zero(value: ir.Expr) -> bool:
    return any(
        isinstance(node, ir.Binary) and node.op in ("div", "rem", "//", "%") and node.dtype.is_integer
        for node in ir.walk(value)
    )


def lazy_fields(node: ir.Node) -> tuple[str, ...]:
    """The children that are not always evaluated, or are evaluated many times."""
    match node:
        case ir.Select() if node.condition.dtype.lanes == 1:
            return ("then", "otherwise")
        case ir.Binary(op="and" | "or") if node.dtype.lanes == 1:
            return ("b",)
        case ir.While():
            return ("condition",)
    return ()
