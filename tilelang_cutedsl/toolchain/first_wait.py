"""Whether a kernel's machine code waits for earlier kernels before it does anything but arithmetic.

Only then may it start early. The source cannot tell: LLVM and ptxas are free to lift a read-only load over the wait,
and a module may have been edited. An instruction that is not listed here counts as an access to memory.
"""

from __future__ import annotations

import struct

from tilelang_cutedsl.toolchain.cubin import machine_code

# An instruction has 128 bits. The lowest 12 are the operation with the form of its operands; the next 4, its predicate.
_ALWAYS = 0x7000
_WAIT = _ALWAYS | 0x82E
"""ACQBULK."""
HARMLESS = {
    "CS2R": (0x805,),
    "ELECT": (0x82F,),
    "HFMA2": (0x231, 0x431, 0x435, 0x835),
    "IADD": (0x835,),
    "IADD3": (0x210, 0x810, 0xC10),
    "IMAD": (0x224, 0x225, 0x227, 0x424, 0x824, 0x825, 0x827, 0xC24, 0xC25, 0xE24),
    "ISETP": (0x20C, 0x80C, 0xC0C),
    "LDC": (0xB82,),
    "LDCU": (0x7AC,),
    "LEA": (0x211, 0x811, 0xC11),
    "LOP3": (0x212, 0x812, 0xC12),
    "MOV": (0x202, 0x802, 0xC02),
    "PRMT": (0x816,),
    "S2R": (0x919,),
    "S2UR": (0x9C3,),
    "SHF": (0x219, 0x819),
    "UIADD3": (0x290, 0x890),
    "UIMAD": (0x2A4, 0x2A5, 0x8A4, 0x8A5),
    "ULDC": (0xAB9,),
    "ULEA": (0x291, 0x891),
    "ULOP3": (0x892,),
    "UMOV": (0x882, 0xC82),
    "USHF": (0x899,),
    "VIADD": (0x836,),
}
"""What ptxas puts before the wait, on sm_90 to sm_120. The loads are from the constant banks, which hold parameters."""
_HARMLESS = {code for codes in HARMLESS.values() for code in codes}


def waits_first(cubin: bytes, symbol: str) -> bool:
    for (start,) in struct.iter_unpack("<H14x", machine_code(cubin, symbol)):
        if start & 0xFFF not in _HARMLESS:
            return bool(start == _WAIT)
    return False
