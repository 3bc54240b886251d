"""What a compile produces: plain data, enough to launch without TileLang or CuTeDSL."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class KernelInfo:
    """One entry point of a cubin, as read from the cubin itself."""

    name: str
    """The device function's name in TIR, which the launch plan uses."""
    symbol: str
    """Its name in the cubin."""
    param_sizes: tuple[int, ...]
    """Bytes of each parameter, in the order of the device function's TIR parameters."""
    registers: int
    static_shared_bytes: int
    local_bytes: int
    """Stack frame per thread: spills and arrays that did not fit in registers."""


@dataclass(frozen=True)
class Binary:
    """The device code of one program."""

    ptx: str
    cubin: bytes
    kernels: tuple[KernelInfo, ...]


@dataclass(frozen=True)
class Artifact:
    """A compiled program."""

    name: str
    arch: str
    source: str
    """The emitted CuTeDSL module."""
    binary: Binary
    plan: Mapping[str, Any]
    """The launch plan, as JSON data."""
