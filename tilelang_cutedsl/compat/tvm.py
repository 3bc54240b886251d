"""TileLang's copy of TVM."""

from __future__ import annotations

from typing import Any

from tilelang import ir, tvm

from tilelang_cutedsl.compat.tilelang import package

tirx = tvm.tirx

__all__ = ["key_of", "tirx", "tvm"]


_HAS_LINES = not package.is_before("0.1.13")


def get_stmt_span(stmt: Any) -> Any:
    """Where it stands in the user's source, or None."""
    return ir.get_stmt_span(stmt) if _HAS_LINES else None


def key_of(node: Any) -> int:
    """A TIR node's identity; its own `==` builds an expression."""
    return node.__chandle__()
