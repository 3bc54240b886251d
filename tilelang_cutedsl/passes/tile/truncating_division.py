"""Hide `T.truncdiv` and `T.truncmod` of negative numbers from a TileLang whose prover would round them down."""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl.compat import markers, meanings
from tilelang_cutedsl.passes.base import Context, Level, required
from tilelang_cutedsl.passes.tile.common.integers import Integers, is_integer
from tilelang_cutedsl.passes.tile.common.syntax import find, in_kernels, replace

_KINDS = ("Div", "Mod")


@required("truncating-division", Level.TILE)
def hide_truncating_division(func: Any, context: Context) -> Any:
    if not meanings.PROVER_ROUNDS_DOWN or not any(map(is_integer, find(func.body, *_KINDS))):
        return func
    integers = Integers(func)

    def hide(old: Any, new: Any) -> Any:
        if not is_integer(old) or min(integers.of(old.a).low, integers.of(old.b).low) >= 0:
            return None
        context.applied("a truncating division whose operands may be negative is hidden from the prover")
        return markers.as_written(new)

    return in_kernels(func, lambda block: replace(block, _KINDS, hide))
