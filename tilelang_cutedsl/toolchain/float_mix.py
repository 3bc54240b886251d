"""Whether two builds of a program have made different products and sums into FMAs, by their machine code."""

from __future__ import annotations

import struct
from collections import Counter

from tilelang_cutedsl.artifact import Binary
from tilelang_cutedsl.toolchain.cubin import machine_code

OPERATIONS = {"FFMA": 0x23, "FMUL": 0x20, "FADD": 0x21, "DFMA": 0x2B, "DMUL": 0x28, "DADD": 0x29}
"""The lowest 9 of an instruction's 128 bits, on sm_80 to sm_120."""
_PACKED = {0x49: "FFMA", 0x4A: "FMUL", 0x4B: "FADD"}
"""sm_100's, for two lanes."""
_HFMA2, _HMUL2, _HFMA2_MMA = 0x31, 0x32, 0x35
_LAST_SM_WITH_HFMA2_MMA = 90
_NAMES = {code: name for name, code in OPERATIONS.items()} | _PACKED
_TRADES = (("FFMA", "FMUL"), ("FFMA", "FADD"), ("DFMA", "DMUL"), ("DFMA", "DADD"))
_FLUSHES = 1 << 16
"""In the upper 64 bits of a 32-bit operation. These are counted apart, since `tl.quotients` adds some."""


def fuse_differently(one: Binary, other: Binary) -> bool:
    """One has more FMAs, and fewer products or sums. Unrolling further, or sharing a value, moves all the same way."""
    for first, second in zip(one.kernels, other.kernels, strict=True):
        gained = operations(one.cubin, first.symbol)
        gained.subtract(operations(other.cubin, second.symbol))
        if any(gained[fused + mode] * gained[plain + mode] < 0 for fused, plain in _TRADES for mode in ("", ".FTZ")):
            return True
    return False


def compute_alike(one: Binary, other: Binary) -> bool:
    """They have as many of each operation, apart from those that flush."""
    pairs = zip(one.kernels, other.kernels, strict=True)
    counts = ((operations(one.cubin, a.symbol), operations(other.cubin, b.symbol)) for a, b in pairs)
    return all(first[name] == second[name] for first, second in counts for name in OPERATIONS)


def operations(cubin: bytes, symbol: str) -> Counter[str]:
    return operations_in(machine_code(cubin, symbol))


def operations_in(code: bytes) -> Counter[str]:
    """A packed instruction counts as two."""
    counts = Counter[str]()
    for lower, upper in struct.iter_unpack("<QQ", code):
        if name := _NAMES.get(opcode := lower & 0x1FF):
            counts[name + ".FTZ" * bool(upper & _FLUSHES and name.startswith("F"))] += 1 + (opcode in _PACKED)
    return counts


def half_products_in(code: bytes, sm: int) -> int:
    """Fused or not, since ptxas also uses a 16-bit FMA for a plain product, and to load a constant."""
    opcodes = (_HFMA2, _HMUL2, *[_HFMA2_MMA] * (sm <= _LAST_SM_WITH_HFMA2_MMA))
    return sum(lower & 0x1FF in opcodes for lower, _ in struct.iter_unpack("<QQ", code))
