"""The one file format of cache entries and bundles, and how files are written.

tilelang-cutedsl <kind> <version>\\n
SHA-256 of everything else            32 bytes
length of the header                  8 bytes, little-endian
header                                JSON
data                                  bytes that the header describes
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

TEMPORARY_SUFFIX = ".tmp"
_FIRST_LINE = re.compile(rb"tilelang-cutedsl ([a-z]+) (\d{1,6})\n")


class FormatError(ValueError):
    """The bytes cannot be used. The message completes the sentence "The file ..."."""


def pack(kind: str, version: int, header: Any, data: bytes) -> bytes:
    first_line = f"tilelang-cutedsl {kind} {version}\n".encode()
    text = json.dumps(header, separators=(",", ":")).encode()
    body = len(text).to_bytes(8, "little") + text + data
    return first_line + _checksum(first_line, body) + body


def unpack(kind: str, version: int, content: bytes) -> tuple[Any, bytes]:
    """The header and data that were packed, or FormatError."""
    first_line = _FIRST_LINE.match(content)
    if first_line is None or first_line[1].decode() != kind:
        raise FormatError(f"is damaged, or is not a {kind} file")
    found = int(first_line[2])
    if found != version:
        age = "newer" if found > version else "older"
        raise FormatError(f"has format version {found}, {age} than version {version} that this release reads")
    start = first_line.end() + 32
    body = content[start:]
    if content[first_line.end() : start] != _checksum(first_line[0], body):
        raise FormatError("is damaged: its checksum does not match")
    end = 8 + int.from_bytes(body[:8], "little")
    try:
        return json.loads(body[8:end]), body[end:]
    except ValueError as error:
        raise FormatError(f"is damaged: {error}") from None


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one. There is no fsync: checksums catch what a power cut leaves."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(12).hex()}{TEMPORARY_SUFFIX}")
    try:
        temporary.write_bytes(content)
        temporary.replace(path)
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise


def file_stem(name: str, key: str) -> str:
    """A file name for a kernel, whatever characters its own name has."""
    return f"{re.sub(r'[^A-Za-z0-9_]', '_', name)[:80]}-{key[:12]}"


def _checksum(first_line: bytes, body: bytes) -> bytes:
    digest = hashlib.sha256(first_line)
    digest.update(body)
    return digest.digest()
