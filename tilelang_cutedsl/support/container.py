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
MAX_HEADER_BYTES = 64 << 20
_LONGEST_FIRST_LINE = 64
_FIRST_LINE = re.compile(rb"tilelang-cutedsl ([a-z]+) (\d{1,6})\n")


class FormatError(ValueError):
    """The bytes cannot be used. The message completes the sentence "The file ..."."""


def pack(kind: str, version: int, header: Any, data: bytes) -> bytes:
    first_line = f"tilelang-cutedsl {kind} {version}\n".encode()
    text = json.dumps(header, separators=(",", ":")).encode()
    body = len(text).to_bytes(8, "little") + text + data
    return first_line + _checksum(first_line, body) + body


def read(path: Path, kind: str, version: int, limit: int) -> bytearray:
    """The content of a file of at most `limit` bytes, or FormatError. Another kind of file is refused unread."""
    with path.open("rb") as file:
        content = bytearray(file.read(_LONGEST_FIRST_LINE))
        _first_line(kind, version, content)
        size = os.fstat(file.fileno()).st_size  # Of a pipe, 0.
        while max(size, len(content)) <= limit and (chunk := file.read(1 << 20)):
            content += chunk
    require_within(max(size, len(content)), limit)
    return content


def require_within(size: int, limit: int, what: str = "is") -> None:
    if size > limit:
        raise FormatError(f"{what} larger than the limit of {limit >> 20:,} MiB")


def unpack(kind: str, version: int, content: bytes | bytearray | memoryview) -> tuple[Any, memoryview]:
    """The header and data that were packed, or FormatError."""
    first_line = _first_line(kind, version, content)
    start = len(first_line) + 32
    body = memoryview(content)[start:]
    if content[len(first_line) : start] != _checksum(first_line, body):
        raise FormatError("is damaged: its checksum does not match")
    end = 8 + int.from_bytes(body[:8], "little")
    require_within(end - 8, MAX_HEADER_BYTES, "has a header")
    try:
        return json.loads(bytes(body[8:end])), body[end:]
    except RecursionError:
        raise FormatError("is damaged: its header is nested too deeply") from None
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


def _first_line(kind: str, version: int, content: bytes | bytearray | memoryview) -> bytes:
    first_line = _FIRST_LINE.match(bytes(content[:_LONGEST_FIRST_LINE]))
    if first_line is None or first_line[1].decode() != kind:
        raise FormatError(f"is damaged, or is not a {kind} file")
    found = int(first_line[2])
    if found != version:
        age = "newer" if found > version else "older"
        raise FormatError(f"has format version {found}, {age} than version {version} that this release reads")
    return first_line[0]


def _checksum(first_line: bytes, body: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(first_line)
    digest.update(body)
    return digest.digest()
