"""File descriptors that the user's program may close behind our back, as a daemon does after it forks."""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
from typing import IO, Any

from tilelang_cutedsl.toolchain import scratch


class Descriptor:
    """Once closed, its number may belong to one of the user's files, which must be neither written nor closed."""

    _number = -1

    def __init__(self, file: socket.socket | IO[bytes]) -> None:
        """Takes `file` over. The number is never that of a standard stream, which a child's own would replace."""
        with file:
            self._status = os.fstat(file.fileno())
            self._number = fcntl.fcntl(file.fileno(), fcntl.F_DUPFD_CLOEXEC, 3)

    def fileno(self) -> int:
        return self._number

    def is_ours(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._number), self._status)
        except OSError:
            return False

    def as_socket(self) -> socket.socket:
        """A copy, for the caller to close."""
        copy = socket.socket(fileno=os.dup(self._number))
        copy.setblocking(True)  # Whatever socket.setdefaulttimeout says.
        return copy

    def hang_up(self) -> None:
        """Unlike `close`, this does not wait for every fork that has the socket."""
        with contextlib.suppress(OSError):
            if self.is_ours():
                with self.as_socket() as copy:
                    copy.shutdown(socket.SHUT_RDWR)

    def text(self) -> str:
        size = os.fstat(self._number).st_size if self.is_ours() else 0
        return os.pread(self._number, size, 0).decode(errors="replace") if size else ""

    def clear(self) -> None:
        os.lseek(self._number, 0, os.SEEK_SET)
        os.ftruncate(self._number, 0)

    def close(self) -> None:
        if self.is_ours():
            os.close(self._number)
        self._number = -1

    def __del__(self, suppress: Any = contextlib.suppress) -> None:
        with suppress(AttributeError, TypeError):  # Modules may be gone when the interpreter exits.
            self.close()


def socket_pair(kind: int = socket.SOCK_STREAM) -> tuple[Descriptor, Descriptor]:
    ours, theirs = socket.socketpair(socket.AF_UNIX, kind)
    for end in (ours, theirs):
        end.setblocking(True)
    return Descriptor(ours), Descriptor(theirs)


def log() -> Descriptor:
    return Descriptor(scratch.file())
