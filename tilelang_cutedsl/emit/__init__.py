"""Legal kernels -> a CuTeDSL module."""

from tilelang_cutedsl.emit.expressions import UnsupportedCall
from tilelang_cutedsl.emit.module import PLAN, emit_module, function_names

__all__ = ["PLAN", "UnsupportedCall", "emit_module", "function_names"]
