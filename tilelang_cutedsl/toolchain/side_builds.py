"""Builds that are only compared with a program's own, and run beside it."""

from __future__ import annotations

import threading
from collections.abc import Callable

from tilelang_cutedsl import options
from tilelang_cutedsl.artifact import Binary
from tilelang_cutedsl.errors import attempting
from tilelang_cutedsl.support import deep_stack
from tilelang_cutedsl.toolchain import descriptors, jobs, worker

Pending = Callable[[], Binary | None]
"""Waits for a build. None if it failed."""


class SideBuilds:
    """For one compile. They always leave it a worker."""

    def __init__(self) -> None:
        self._spare_workers = 0 if worker.inside else options.worker_count() - 1
        self._turns = threading.Semaphore(self._spare_workers)
        self._built: dict[str, Binary | None] = {}
        self._is_closed = False
        with attempting("start a compile worker"):
            self._line, self._stop = descriptors.socket_pair()

    def start(self, source: Callable[[], str]) -> Pending:
        def build_in_turn() -> Binary | None:
            text = source()
            with self._turns:
                return self._build(text)

        return deep_stack.start(build_in_turn) if self._spare_workers else lambda: self._build(source())

    def close(self) -> None:
        """Stops those that are still running."""
        self._is_closed = True
        self._line.hang_up()

    def _build(self, source: str) -> Binary | None:
        if source not in self._built and not self._is_closed:
            self._built[source] = jobs.try_to_build(source, self._stop)
        return self._built.get(source)
