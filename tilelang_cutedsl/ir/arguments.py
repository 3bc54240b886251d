"""Reading the arguments that ops spell in a way of their own: masks of lanes, and shapes of products."""

from __future__ import annotations

import re

from tilelang_cutedsl.ir.nodes import Cast, Const, Expr


def bare_mask(mask: Expr) -> Expr:
    """Without the casts around a constant, which leave its 32 bits as they are."""
    while isinstance(mask, Cast) and mask.dtype.bits >= 32 and isinstance(mask.value, (Cast, Const)):
        mask = mask.value
    return mask


def is_full_mask(mask: Expr) -> bool:
    mask = bare_mask(mask)
    return isinstance(mask, Const) and int(mask.value) & 0xFFFFFFFF == 0xFFFFFFFF


def product_shape(name: str) -> tuple[int, ...]:
    """M, N and K of an instruction such as `m64n128k16`; zeros for anything else."""
    match = re.fullmatch(r"m(\d+)n(\d+)k(\d+)", name)
    return tuple(map(int, match.groups())) if match else (0, 0, 0)
