"""The masks that name a warp's lanes."""

from __future__ import annotations

from tilelang_cutedsl.ir.nodes import Cast, Const, Expr


def bare_mask(mask: Expr) -> Expr:
    """Without the casts around a constant, which leave its 32 bits as they are."""
    while isinstance(mask, Cast) and mask.dtype.bits >= 32 and isinstance(mask.value, (Cast, Const)):
        mask = mask.value
    return mask


def is_full_mask(mask: Expr) -> bool:
    mask = bare_mask(mask)
    return isinstance(mask, Const) and int(mask.value) & 0xFFFFFFFF == 0xFFFFFFFF
