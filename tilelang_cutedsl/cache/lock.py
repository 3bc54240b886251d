"""A lock between threads and processes that a dead holder cannot keep.

POSIX record locks end with their process and, unlike flock, do not pass to forked children. They do not separate the
threads of one process, so a thread lock comes first.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import logging
import os
import threading
import time
import weakref
from collections.abc import Iterator
from pathlib import Path

_POLL_SECONDS = 0.01
_QUIET_SECONDS = 3

# Under TileLang's logger, so that `tilelang.set_log_level` applies.
_log = logging.getLogger("tilelang.cutedsl")


class _ThreadLocks:
    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self._guard = threading.Lock()
        self._locks: weakref.WeakValueDictionary[str, threading.Semaphore] = weakref.WeakValueDictionary()

    def of(self, path: Path) -> threading.Semaphore:
        with self._guard:
            return self._locks.setdefault(os.path.abspath(path), threading.Semaphore())


_thread_locks = _ThreadLocks()


@contextlib.contextmanager
def locked(path: Path, patience: float | None = None) -> Iterator[bool]:
    """Hold the lock file `path`, and yield whether that worked.

    The lock only saves repeated work. So where the disk offers none, or another process keeps it for more than
    `patience` seconds, the body runs without it.
    """
    with _thread_locks.of(path):
        try:
            descriptor = _acquire(path, patience)
        except OSError:
            descriptor = None
        try:
            yield descriptor is not None
        finally:
            if descriptor is not None:
                with contextlib.suppress(OSError):
                    path.unlink()
                os.close(descriptor)


def _acquire(path: Path, patience: float | None) -> int | None:
    # Polls, because the kernel's deadlock detection takes two threads' waits for one process's.
    started, has_said = time.monotonic(), False
    path.parent.mkdir(parents=True, exist_ok=True)
    while (descriptor := _try_acquire(path)) is None:
        waited = time.monotonic() - started
        if patience is not None and waited > patience:
            _log.warning("Going on without the lock %s, which %s still holds", path, _holder(path))
            return None
        if waited > _QUIET_SECONDS and not has_said:
            has_said = True
            _log.warning(
                "Waiting for %s, which is working on the same kernel and holds the lock %s", _holder(path), path
            )
        time.sleep(max(_POLL_SECONDS, min(waited / 10, 0.5)))
    with contextlib.suppress(OSError):
        os.ftruncate(descriptor, 0)
        os.write(descriptor, f"process {os.getpid()} on {os.uname().nodename}".encode(errors="replace"))
    return descriptor


def _holder(path: Path) -> str:
    with contextlib.suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
        return file.readline(100) or "another process"
    return "another process"


def _try_acquire(path: Path) -> int | None:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder removes the file, and a lock on a removed file excludes nobody.
        if os.path.samestat(os.fstat(descriptor), path.stat()):
            return descriptor
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EAGAIN, errno.ENOENT, errno.ESTALE):
            os.close(descriptor)
            raise
    os.close(descriptor)
    return None
