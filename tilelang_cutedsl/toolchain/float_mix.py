"""Whether two builds of a program have made different products and sums into FMAs, by their machine code."""

from __future__ import annotations

import struct
from collections import Counter

from tilelang_cutedsl.artifact import Binary
from tilelang_cutedsl.toolchain.cubin import machine_code

OPERATIONS = {"FFMA": 0x23, "FMUL": 0x20, "FADD": 0x21, "DFMA": 0x2B, "DMUL": 0x28, "DADD": 0x29}
"""The lowest 9 of an instruction's 128 bits, on sm_80 to sm_120."""
_TRADES = (("FFMA", "FMUL"), ("FFMA", "FADD"), ("DFMA", "DMUL"), ("DFMA", "DADD"))


def fuse_differently(one: Binary, other: Binary) -> bool:
    """One has more FMAs, and fewer products or sums. Unrolling further, or sharing a value, moves all the same way."""
    for first, second in zip(one.kernels, other.kernels, strict=True):
        gained = operations(one.cubin, first.symbol)
        gained.subtract(operations(other.cubin, second.symbol))
        if any(gained[fused] * gained[plain] < 0 for fused, plain in _TRADES):
            return True
    return False


def operations(cubin: bytes, symbol: str) -> Counter[str]:
    codes = Counter(start & 0x1FF for (start,) in struct.iter_unpack("<H14x", machine_code(cubin, symbol)))
    return Counter({name: codes[code] for name, code in OPERATIONS.items()})
