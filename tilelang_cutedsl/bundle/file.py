"""The bundle file: an index and the tuning records as JSON, then each kernel's stored form, compressed."""

from __future__ import annotations

import collections
import os
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tilelang_cutedsl.artifact import Artifact
from tilelang_cutedsl.compat import versions
from tilelang_cutedsl.errors import SetupError
from tilelang_cutedsl.support import container

FORMAT_VERSION = 1


class Item(NamedTuple):
    """A kernel on its way into a bundle."""

    key: str
    """The program's key. It leaves out the toolchain, so a bundle outlives upgrades of CuTeDSL and this package."""
    signature: str
    artifact: Artifact


@dataclass(frozen=True)
class Listing:
    """A kernel's line in the index."""

    name: str
    signature: str
    arch: str
    start: int
    end: int


def write(path: Path, items: Iterable[Item], records: Mapping[str, Any]) -> None:
    index, data = {}, bytearray()
    for key, signature, artifact in sorted(items, key=lambda item: item.key):
        start = len(data)
        data += zlib.compress(artifact.to_bytes(key))
        index[key] = vars(Listing(artifact.name, signature, artifact.arch, start, len(data)))
    header = {"toolchain": versions.toolchain(), "kernels": index, "records": dict(sorted(records.items()))}
    container.write_atomically(path, container.pack("bundle", FORMAT_VERSION, header, bytes(data)))


class Bundle:
    """A bundle file, checked as a whole when it is opened."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        try:
            header, self._data = container.unpack("bundle", FORMAT_VERSION, self.path.read_bytes())
            self.toolchain: dict[str, str] = dict(header["toolchain"])
            self.records: dict[str, Any] = dict(header["records"])
            self.kernels = {key: Listing(**fields) for key, fields in header["kernels"].items()}
        except OSError as error:
            raise self._refusal(f"cannot be read: {error.strerror}") from None
        except container.FormatError as error:
            raise self._refusal(str(error)) from None
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise self._refusal(f"is damaged: {error!r}") from None
        self.archs = sorted({listing.arch for listing in self.kernels.values()})

    def artifact(self, key: str) -> Artifact:
        listing = self.kernels[key]
        try:
            return Artifact.from_bytes(key, zlib.decompress(self._data[listing.start : listing.end]))
        except (container.FormatError, zlib.error, TypeError) as error:
            raise self._refusal(f"has an unusable kernel, {listing.name!r}: {error}") from None

    def require_arch(self, arch: str) -> None:
        if self.archs and arch not in self.archs:
            raise self._refusal(f"was built for {', '.join(self.archs)}, not {arch}; build one with --arch {arch}")

    def labels(self, arch: str) -> dict[str, str]:
        """Label -> key. A label is the kernel's name, followed by the start of its key where names repeat."""
        names = {key: listing.name for key, listing in self.kernels.items() if listing.arch == arch}
        uses = collections.Counter(names.values())
        return {name if uses[name] == 1 else f"{name}-{key[:12]}": key for key, name in names.items()}

    def _refusal(self, predicate: str) -> SetupError:
        return SetupError(f"the bundle {self.path} {predicate}")
