"""What the two processes say to each other.

Tensors travel in pieces through a mailbox: device memory shared by CUDA IPC or, failing that, shared host memory. The
caller's own memory is never mapped into the process that runs candidates.
"""

from __future__ import annotations

import ctypes
import mmap
from typing import NamedTuple

MAILBOX_BYTES = 64 << 20
ALIGNMENT = 256
"""A copy of a tensor has the same address as the original, modulo this."""

DONE, REFUSED, NO_MEMORY, FAULT = "done", "refused", "no memory", "fault"
"""The first part of a reply. After FAULT the process's context is lost."""


class Region(NamedTuple):
    """Memory of the caller's that holds one tensor, or several that overlap."""

    address: int
    size: int
    on_host: bool
    version: int
    """Changes when torch writes to the memory."""


class View(NamedTuple):
    """A tensor argument. Its offset is in bytes, from the start of the region."""

    region: Region
    offset: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Output(NamedTuple):
    """A contiguous tensor in the measuring process."""

    address: int
    dtype: str
    shape: tuple[int, ...]


class HostMailbox:
    def __init__(self, descriptor: int) -> None:
        self._mapping = mmap.mmap(descriptor, 0)
        self.size = len(self._mapping)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))

    def close(self) -> None:
        self._mapping.close()
