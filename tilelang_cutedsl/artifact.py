"""What a compile produces: plain data, enough to launch without TileLang or CuTeDSL."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from tilelang_cutedsl.support import container
from tilelang_cutedsl.support.file_digests import FileDigest

FORMAT_VERSION = 1
MAX_BYTES = 256 << 20
"""Of the stored form."""
PRODUCTS_FILE = "tilelang-cutedsl-products"
"""In the line table of a build that is made only to be compared, a line of this file is a product's number."""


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
    headers: tuple[FileDigest, ...] | None = None
    """What the compiler of imported CUDA C read, and no key covers. None from a release that did not note this."""


@dataclass(frozen=True)
class Summary:
    """What the compiler found and did, for the tuner and for torch.compile."""

    applied_passes: tuple[str, ...]
    """The optional ones that changed something."""
    most_threads: int
    """The largest block that ptxas plans for."""
    reads_constant_tensors: bool
    trades_registers: bool
    asked_knobs: tuple[str, ...] = ()
    """As `pass.knob`."""
    follows_addresses: bool = False
    """A kernel makes pointers from numbers, as one with a pointer table does."""
    stores_to_tensors: bool = False
    """With plain stores, and not only by TMA or atomics."""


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
    summary: Summary | None = None
    """The first release stored none; see `autotune/released.py`."""

    def to_bytes(self, key: str) -> bytes:
        """The stored form. It names its key, so that a file cannot stand in for another."""
        header = {
            "key": key,
            "name": self.name,
            "arch": self.arch,
            "source": self.source,
            "ptx": self.binary.ptx,
            "kernels": [asdict(kernel) for kernel in self.binary.kernels],
            "headers": self.binary.headers,
            "plan": self.plan,
            "summary": self.summary and asdict(self.summary),
        }
        return container.pack("kernel", FORMAT_VERSION, header, self.binary.cubin)

    @classmethod
    def from_bytes(cls, key: str, content: bytes | bytearray | memoryview) -> Artifact:
        """The artifact stored under `key`, or container.FormatError."""
        header, cubin = container.unpack("kernel", FORMAT_VERSION, content)
        try:
            if header["key"] != key:
                raise container.FormatError("holds another kernel than its name says")
            kernels = tuple(KernelInfo(**{**k, "param_sizes": tuple(k["param_sizes"])}) for k in header["kernels"])
            files = header.get("headers")
            headers = None if files is None else tuple(FileDigest(*map(str, each)) for each in files)
            binary = Binary(header["ptx"], bytes(cubin), kernels, headers)
            fields = header.get("summary")
            names = {name: tuple(fields.get(name, ())) for name in ("applied_passes", "asked_knobs") if fields}
            summary = fields and Summary(**{**fields, **names})
            return cls(header["name"], header["arch"], header["source"], binary, header["plan"], summary)
        except (KeyError, TypeError) as error:
            raise container.FormatError(f"is damaged: {error!r}") from None
