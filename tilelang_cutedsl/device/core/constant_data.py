"""Read-only data that is stored in the cubin."""

from __future__ import annotations

import hashlib

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.pointers import Pointer, Space
from tilelang_cutedsl.device.core.values import Type, u8


def constant_data(data: bytes, type: Type = u8) -> Pointer:
    """Equal data is stored once in a module."""
    kernel, symbol = trace.current(), f"data_{hashlib.sha256(data).hexdigest()[:16]}"

    def definition() -> str:
        escaped = "".join(f"\\{byte:02X}" for byte in data)
        attributes = f"addr_space = {1 if kernel.sm else 0} : i32, alignment = {type.bits // 8} : i64"
        return f'llvm.mlir.global internal constant @{symbol}("{escaped}") {{{attributes}}}'

    kernel.declare(symbol, definition)
    return Pointer(trace.op("llvm.mlir.addressof", Space.GLOBAL.mlir, global_name=f"@{symbol}"), type, Space.GLOBAL)
