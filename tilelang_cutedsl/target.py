"""What a card can do. The figures are those of the CUDA programming guide's table of compute capabilities."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

WARP = 32
WARPGROUP = 128
REGISTERS_PER_SM = 65536
BLOCKS_PER_SM = 32
RESERVED_SHARED_BYTES = 1 << 10
"""The driver's, in each block."""

_REGISTERS_PER_ALLOCATION = 8
_SCHEDULERS = 4
"""Each has its own share of an SM's registers, and a warp lives on one of them."""
_SHARED_KIB_PER_SM = {80: 164, 87: 164, 90: 228, 100: 228, 103: 228, 110: 228}
_LEAST_SHARED_KIB = 100


@dataclass(frozen=True)
class Target:
    arch: str
    """Such as `sm_90a`; or `cpu`, for tests."""
    sms: int = 132
    """Of an H100 SXM or an H200. A kernel is compiled for an architecture, so this only guides choices."""
    static_shared_bytes: int = 48 << 10
    """What a block may have without asking the driver for more."""
    most_blocks: int = 2**31 - 1
    """Along x."""

    @property
    def sm(self) -> int:
        """90 for sm_90a; 0 on the CPU."""
        return int(re.sub(r"\D", "", self.arch) or 0)

    @property
    def shared_bytes_per_sm(self) -> int:
        return _SHARED_KIB_PER_SM.get(self.sm, _LEAST_SHARED_KIB) << 10

    @property
    def threads_per_sm(self) -> int:
        return 2048 if self.sm in (80, 90, 100, 103) else 1536

    @property
    def widest_access(self) -> int:
        """Bytes that one thread's load or store of global memory can need aligned."""
        return 32 if self.sm >= 100 else 16


def warps_of(threads: int) -> int:
    return math.ceil(threads / WARP)


def registers_per_block(registers: int, threads: int) -> int:
    """What is set aside for a block whose threads use `registers` each."""
    return math.ceil(registers / _REGISTERS_PER_ALLOCATION) * _REGISTERS_PER_ALLOCATION * warps_of(threads) * WARP


def blocks_by_registers(registers: int, threads: int) -> int:
    """How many such blocks an SM has the registers for."""
    warps = REGISTERS_PER_SM // _SCHEDULERS // registers_per_block(max(registers, 1), WARP) * _SCHEDULERS
    return warps // warps_of(threads)


def most_registers(blocks: int, threads: int) -> int:
    """For each thread, if that many blocks are to share an SM."""
    each = REGISTERS_PER_SM // _SCHEDULERS // math.ceil(blocks * warps_of(threads) / _SCHEDULERS) // WARP
    return each - each % _REGISTERS_PER_ALLOCATION
