"""What a card can do. The figures are those of the CUDA programming guide's table of compute capabilities."""

from __future__ import annotations

import re
from dataclasses import dataclass

WARP = 32
WARPGROUP = 128

_SHARED_KIB_PER_SM = {80: 164, 87: 164, 90: 228, 100: 228, 103: 228, 110: 228}
_LEAST_SHARED_KIB = 100


@dataclass(frozen=True)
class Target:
    arch: str
    """Such as `sm_90a`; or `cpu`, for tests."""
    sms: int = 132
    """Of an H100 SXM or an H200. A kernel is compiled for an architecture, so this only guides choices."""
    registers_per_sm: int = 65536
    static_shared_bytes: int = 48 << 10
    """What a block may have without asking the driver for more."""
    reserved_shared_bytes: int = 1 << 10
    """The driver's, in each block."""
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
