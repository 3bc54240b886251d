"""Keep `a // b` and `a % b` whole where `b` is not a constant.

TileLang would expand each into a truncating division and several tests of signs, with the operands repeated in all.
"""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl.compat.tvm import tirx


def keep_floor_divisions(func: Any) -> Any:
    """They become calls of the functions `//` and `%`, which TileLang's passes leave alone."""

    def hide(node: Any) -> Any:
        divisor = node.b.value if isinstance(node.b, tirx.Broadcast) else node.b
        if isinstance(divisor, tirx.IntImm) or not node.dtype.startswith("int"):
            return None
        return tirx.call_pure_extern(node.dtype, "//" if isinstance(node, tirx.FloorDiv) else "%", node.a, node.b)

    body = tirx.stmt_functor.ir_transform(func.body, None, hide, ["tirx.FloorDiv", "tirx.FloorMod"])
    return func.with_body(body, func.span)
