"""One checksummed file per kernel, named by its key. Anything wrong with a file makes it a miss."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tilelang_cutedsl import options
from tilelang_cutedsl.artifact import FORMAT_VERSION, MAX_BYTES, Artifact
from tilelang_cutedsl.cache import forecast
from tilelang_cutedsl.cache.lock import locked
from tilelang_cutedsl.compat import versions
from tilelang_cutedsl.errors import BackendWarning, attempting
from tilelang_cutedsl.support import container, file_digests

_SUFFIX = ".kernel"
_STRAY_SECONDS = {".lock": 86400, container.TEMPORARY_SUFFIX: 3600, ".warm": 30 * 86400}
"""When files that are not entries count as left behind."""


class Entry(NamedTuple):
    last_used: float
    size: int
    path: Path


def get_or_build(identity: str, build: Callable[[], Artifact]) -> Artifact:
    """The artifact that this toolchain makes for `identity`. Of all who ask at once, one builds it."""
    if not options.cache_enabled():
        return build()
    key = hashlib.sha256(f"{versions.stamp()}\0{identity}".encode()).hexdigest()
    paths = [folder / "kernels" / f"{key}{_SUFFIX}" for folder in options.cache_folders()]
    artifact = _read_first(paths, key)
    forecast.note(hit=artifact is not None)
    if artifact is None:
        with locked(paths[0].with_suffix(".lock"), options.compile_time_limit()):
            artifact = _read_first(paths, key)
            if artifact is None:
                artifact = build()
                _write(paths[0], key, artifact)
    return artifact


def entries() -> list[Entry]:
    """The writable folder's kernels, least recently used first."""
    return sorted(entry for entry in _scan() if entry.path.suffix == _SUFFIX)


def prune(limit: int) -> int:
    """Remove the least recently used kernels until `limit` bytes remain, and return how many went."""
    files = sorted(_scan())
    for entry in files:
        if time.time() - entry.last_used > _STRAY_SECONDS.get(entry.path.suffix, float("inf")):
            _remove(entry.path)
    kernels = [entry for entry in files if entry.path.suffix == _SUFFIX]
    excess = sum(entry.size for entry in kernels) - limit
    removed = 0
    while excess > 0:
        _remove(kernels[removed].path)
        excess -= kernels[removed].size
        removed += 1
    return removed


def clear() -> int:
    """Remove every kernel and failure report from the writable folder, and return how many kernels went."""
    count = len(entries())
    for part in ("kernels", "failures"):
        folder = options.cache_folders()[0] / part
        with attempting(f"remove {folder}"), contextlib.suppress(FileNotFoundError):
            shutil.rmtree(folder)
    return count


def _read_first(paths: list[Path], key: str) -> Artifact | None:
    for path in paths:
        with contextlib.suppress(OSError, container.FormatError):
            artifact = Artifact.from_bytes(key, container.read(path, "kernel", FORMAT_VERSION, MAX_BYTES))
            if file_digests.changed(artifact.binary.headers):
                continue
            if path is paths[0]:
                with contextlib.suppress(OSError):
                    os.utime(path)
            return artifact
    return None


def _write(path: Path, key: str, artifact: Artifact) -> None:
    content = artifact.to_bytes(key)
    try:
        container.write_atomically(path, content)
    except OSError as error:
        message = f"cannot write to the kernel cache in {path.parent} ({error.strerror}); later runs will compile again"
        warnings.warn(message, BackendWarning, stacklevel=1)
        return
    # Listing a large cache is slow and processes share no counter. So the key, which is random, picks the writes that
    # list it: on average one per fiftieth of the limit written. Pruning to nine tenths leaves room for the gaps.
    limit = options.cache_limit_bytes()
    if limit and int(key[:8], 16) / 16**8 < 50 * len(content) / limit:
        prune(limit * 9 // 10)


def _scan() -> list[Entry]:
    found = []
    with contextlib.suppress(OSError), os.scandir(options.cache_folders()[0] / "kernels") as listing:
        for file in listing:
            with contextlib.suppress(OSError):
                status = file.stat()
                found.append(Entry(status.st_mtime, status.st_size, Path(file.path)))
    return found


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
