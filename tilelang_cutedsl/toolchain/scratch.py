"""The system's temporary folder. Tools that cannot write there crash, or fail in ways that do not say so."""

from __future__ import annotations

import contextlib
import os
import tempfile
from typing import IO

from tilelang_cutedsl.errors import attempting

_ROOM_FOR_A_COMPILE = 8 << 20


def file() -> IO[bytes]:
    with _naming_the_folder():
        return tempfile.TemporaryFile(buffering=0)


def folder() -> tempfile.TemporaryDirectory[str]:
    with _naming_the_folder():
        return tempfile.TemporaryDirectory(prefix="tilelang-cutedsl-")


def require_room(place: str | None = None) -> None:
    """Raise SetupError if a compile may have failed for want of space."""
    with _naming_the_folder(place), tempfile.TemporaryFile(dir=place) as probe:
        probe.write(os.urandom(_ROOM_FOR_A_COMPILE))  # Zeros take no room on a disk that compresses.


def _naming_the_folder(place: str | None = None) -> contextlib.AbstractContextManager[None]:
    with attempting("find a temporary folder; set TMPDIR"):
        return attempting(f"write to the temporary folder {place or tempfile.gettempdir()} (TMPDIR can name another)")
