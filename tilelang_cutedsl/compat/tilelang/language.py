"""The language that kernels are written in."""

import tilelang.language as T
from tilelang.layout import make_swizzled_layout

__all__ = ["T", "make_swizzled_layout"]
