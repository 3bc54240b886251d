"""The folder that TILELANG_CUTEDSL_RECORD names: every process adds a file for each kernel and record that it uses.

Nothing waits for the process to end, so a server that is killed has still recorded its kernels.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tilelang_cutedsl import options
from tilelang_cutedsl.artifact import Artifact
from tilelang_cutedsl.bundle.file import Item
from tilelang_cutedsl.errors import SetupError
from tilelang_cutedsl.support import container

_FORMAT_VERSION = 1


def note_kernel(item: Item, program: str) -> None:
    """`program` is what the kernel was compiled from, as JSON."""
    header = {"key": item.key, "signature": item.signature, "program": program}
    _note("used", item.key, header, item.artifact.to_bytes(item.key))


def note_record(name: str, document: Any) -> None:
    """Put a JSON document in the bundle being recorded, if there is one."""
    _note("record", hashlib.sha256(ascii(name).encode()).hexdigest(), {"name": name, "document": document}, b"")


def _note(kind: str, stem: str, header: Any, data: bytes) -> None:
    if folder := options.record_folder():
        container.write_atomically(folder / f"{stem}.{kind}", container.pack(kind, _FORMAT_VERSION, header, data))


class Recording:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def kernels(self) -> list[tuple[Item, str]]:
        """Each kernel with its program, in the order of use."""
        return [
            (Item(header["key"], header["signature"], Artifact.from_bytes(header["key"], data)), header["program"])
            for header, data in self._read("used")
        ]

    def records(self) -> dict[str, Any]:
        return {header["name"]: header["document"] for header, _ in self._read("record")}

    def _read(self, kind: str) -> Iterator[tuple[Any, bytes]]:
        for path in sorted(self._folder.glob(f"*.{kind}"), key=lambda path: path.stat().st_mtime_ns):
            try:
                yield container.unpack(kind, _FORMAT_VERSION, path.read_bytes())
            except container.FormatError as error:
                raise SetupError(f"the recorded file {path} {error}") from None
