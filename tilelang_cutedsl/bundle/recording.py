"""The folder that TILELANG_CUTEDSL_RECORD names: every process adds a file for each kernel and record that it uses.

Nothing waits for the process to end, so a server that is killed has still recorded its kernels.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from tilelang_cutedsl import options
from tilelang_cutedsl.artifact import Artifact
from tilelang_cutedsl.bundle.choice import Choice
from tilelang_cutedsl.bundle.file import MAX_BYTES, Item
from tilelang_cutedsl.errors import SetupError, attempting
from tilelang_cutedsl.support import container

T = TypeVar("T")

_FORMAT_VERSION = 1


def note_kernel(item: Item, program: str) -> None:
    """`program` is what the kernel was compiled from, as JSON."""
    header = {"key": item.key, "signature": item.signature, "program": program}
    _note("used", item.key, header, item.artifact.to_bytes(item.key))


def note_record(name: str, document: Any) -> None:
    """Put a JSON document in the bundle being recorded, if there is one."""
    _note("record", hashlib.sha256(ascii(name).encode()).hexdigest(), {"name": name, "document": document}, b"")


def note_choice(choice: Choice) -> None:
    _note("choice", hashlib.sha256(choice.problem.encode()).hexdigest(), vars(choice), b"")


def _note(kind: str, stem: str, header: Any, data: bytes) -> None:
    if folder := options.record_folder():
        with attempting(f"write to {folder}, which TILELANG_CUTEDSL_RECORD names"):
            container.write_atomically(folder / f"{stem}.{kind}", container.pack(kind, _FORMAT_VERSION, header, data))


class Recording:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def kernels(self) -> list[tuple[Item, str]]:
        """Each kernel with its program, in the order of use."""

        def parse(header: Any, data: memoryview) -> tuple[Item, str]:
            return Item(header["key"], header["signature"], Artifact.from_bytes(header["key"], data)), header["program"]

        return list(self._read("used", parse))

    def records(self) -> dict[str, Any]:
        return dict(self._read("record", lambda header, _: (header["name"], header["document"])))

    def choices(self) -> list[Choice]:
        return list(self._read("choice", lambda header, _: Choice.from_json(header)))

    def _read(self, kind: str, parse: Callable[[Any, memoryview], T]) -> Iterator[T]:
        with attempting(f"list the recording in {self._folder}"):
            # Not hidden files: macOS leaves a `._name` beside each file that it copies.
            paths = [path for path in self._folder.iterdir() if path.match(f"[!.]*.{kind}")]
            paths.sort(key=lambda path: path.stat().st_mtime_ns)
        for path in paths:
            try:
                with attempting(f"read the recorded file {path}"):
                    content = container.read(path, kind, _FORMAT_VERSION, MAX_BYTES)
                yield parse(*container.unpack(kind, _FORMAT_VERSION, content))
            except container.FormatError as error:
                raise SetupError(f"the recorded file {path} {error}") from None
            except (LookupError, TypeError) as error:
                raise SetupError(f"the recorded file {path} is damaged: {error!r}") from None
