"""TileLang's copy of TVM."""

from __future__ import annotations

from typing import Any

from tilelang import tvm
from tilelang.ir import get_stmt_span

tirx = tvm.tirx

__all__ = ["get_stmt_span", "key_of", "tirx", "tvm"]


def key_of(node: Any) -> int:
    """A TIR node's identity; its own `==` builds an expression."""
    return node.__chandle__()
