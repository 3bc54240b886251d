"""The files that a compiler read, each with a digest, so that a stored kernel can be checked against them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class FileDigest(NamedTuple):
    path: str
    digest: str
    """Empty for a file that cannot be read."""

    @classmethod
    def of(cls, path: str) -> FileDigest:
        try:
            return cls(path, of_bytes(Path(path).read_bytes()) if Path(path).is_file() else "")
        except (OSError, ValueError):
            return cls(path, "")


def of_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def changed(files: Iterable[FileDigest] | None) -> list[FileDigest]:
    """Those that differ, as they are now."""
    return [now for then in files or () if (now := FileDigest.of(then.path)) != then]
