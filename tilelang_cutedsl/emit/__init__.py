"""Legal kernels -> a CuTeDSL module."""

from tilelang_cutedsl.emit.expressions import UnsupportedCall
from tilelang_cutedsl.emit.module import emit_module

__all__ = ["UnsupportedCall", "emit_module"]
