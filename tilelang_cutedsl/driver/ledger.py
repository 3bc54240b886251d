"""The file that TILELANG_CUTEDSL_REPORT names: every process appends a line of JSON for each kernel that it gets.

Nothing waits for the process to end, so a server that is killed has still listed its kernels.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import socket
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tilelang_cutedsl import options
from tilelang_cutedsl.errors import BackendWarning, SetupError, attempting

_LONGEST_LINE = 1 << 20
_thread = threading.local()


class Entry(NamedTuple):
    kernel: str
    """Its dotted name."""
    signature: str
    key: str
    """Tells apart the variants that have one signature."""
    backend: str
    origin: str
    """One of bundle, cache, compile, edit and refused."""
    seconds: float
    process: str = ""


def is_kept() -> bool:
    return options.report_file() is not None and not getattr(_thread, "is_paused", False)


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """For kernels that the user did not ask for."""
    _thread.is_paused = True
    try:
        yield
    finally:
        _thread.is_paused = False


def note(entry: Entry) -> None:
    if (path := options.report_file()) is None:
        return
    entry = entry._replace(seconds=round(entry.seconds, 4), process=f"{socket.gethostname()}:{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab", buffering=0) as file:
            with contextlib.suppress(OSError):  # Only a network file system needs it, and not all have locks.
                fcntl.lockf(file, fcntl.LOCK_EX)
            file.write(f"{json.dumps(entry._asdict())}\n".encode())
    except OSError as error:
        message = f"cannot write to {path}, which TILELANG_CUTEDSL_REPORT names ({error.strerror})"
        warnings.warn(message, BackendWarning, stacklevel=1)


def read(path: Path) -> tuple[list[Entry], int]:
    """Also gives the number of damaged lines, such as a full disk leaves."""
    entries, damaged = [], 0
    with attempting(f"read the report {path}"), path.open("rb") as file:
        while line := file.readline(_LONGEST_LINE):
            if entry := _parse(line):
                entries.append(entry)
            elif line.strip():
                damaged += 1
                if not entries and not line.startswith(b'{"kernel"'):
                    raise SetupError(f"{path} is not a file that TILELANG_CUTEDSL_REPORT has filled")
    return entries, damaged


def _parse(line: bytes) -> Entry | None:
    with contextlib.suppress(LookupError, RecursionError, TypeError, ValueError):
        fields = json.loads(line)
        return Entry(**{name: (float if name == "seconds" else str)(fields[name]) for name in Entry._fields})  # type: ignore[arg-type]
    return None
