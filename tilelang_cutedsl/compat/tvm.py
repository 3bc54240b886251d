"""TileLang's copy of TVM."""

from __future__ import annotations

from typing import Any

from tilelang import ir, tvm
from tilelang.utils.language import side_effect
from tvm_ffi import register_error

from tilelang_cutedsl.compat.tilelang import package

tirx = tvm.tirx

__all__ = ["key_of", "tirx", "tvm"]


REGION = "tl.tileop.region" if package.is_before("0.1.14") else "tl.region"
"""The op that gives a tile op its operand."""
HAS_LINES = not package.is_before("0.1.13")
"""Whether statements know their source lines. If not, calls do: see `call_lines`."""


# An error that passes through TVM keeps its type only if that is registered, and `deep_stack` waits for this one.
register_error("RecursionError", RecursionError)


def get_stmt_span(stmt: Any) -> Any:
    """Where it stands in the user's source, or None."""
    return ir.get_stmt_span(stmt) if HAS_LINES else None


def key_of(node: Any) -> int:
    """A TIR node's identity; its own `==` builds an expression."""
    return node.__chandle__()


def has_effect(op: Any) -> bool:
    """Whether a call of it may do more than read."""
    kind = op.get_attr("TCallEffectKind") if isinstance(op, tvm.ir.Op) else None
    return kind is None or int(kind) > int(tirx.CallEffectKind.ReadState.value)


def is_pure(value: Any) -> bool:
    """Whether it reads no memory and has no effect. TVM replaces a variable that is bound to such a value with it."""
    return int(side_effect(value)) <= int(tirx.CallEffectKind.Pure.value)
