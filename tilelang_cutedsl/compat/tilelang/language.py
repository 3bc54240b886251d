"""The language that kernels are written in."""

import tilelang.language as T

__all__ = ["T"]
