"""Hands cases to workers round-robin over test functions, so that a run that is cut short still covers them all."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from benchmarks.results import function_of
from benchmarks.suite.catalog import Group

# In rounds. Another function means kernels to load again; another group or backend means a new CUDA context too.
_NEW_FUNCTION_COST = 2
_NEW_PROCESS_COST = 3


@dataclass(frozen=True)
class Job:
    backend: str
    group: Group
    case: str
    round: int
    """The case's place in its function's sample."""

    @property
    def home(self) -> tuple[str, Group]:
        return self.backend, self.group

    @property
    def follows(self) -> bool:
        """Whether it compares with kernels that its twin under the CUDA backend should be the one to compile."""
        return self.group.suite.compared and self.backend == "ours"

    @property
    def function(self) -> str:
        return function_of(self.case)


class Schedule:
    def __init__(self, producers: int = 0) -> None:
        """`take` waits for more jobs until `producer_done` has been called `producers` times."""
        self._producers = producers
        self._queues: list[deque[Job]] = []
        self._changed = threading.Condition()

    def add(self, jobs: Sequence[Job]) -> None:
        """Add the jobs of one function, in their order."""
        with self._changed:
            if jobs:
                self._queues.append(deque(jobs))
            self._changed.notify_all()

    def producer_done(self) -> None:
        with self._changed:
            self._producers -= 1
            self._changed.notify_all()

    def take(self, home: tuple[str, Group] | None, familiar: Collection[str]) -> Job | None:
        """The next job for a worker that lives in `home` and has run the functions `familiar`."""

        def cost(queue: deque[Job]) -> tuple[bool, float]:
            job = queue[0]
            if job.group.suite.compared:  # in the order of their files, which put long compiles first
                return job.follows, job.home != home
            moving = _NEW_FUNCTION_COST + _NEW_PROCESS_COST if job.home != home else 0
            # Larger samples tolerate more lead, or long runs would spend their time changing processes.
            lead = (moving or _NEW_FUNCTION_COST * (job.function not in familiar)) * (1 + job.round / 8)
            return job.round > 0, job.round + lead

        with self._changed:
            self._changed.wait_for(lambda: not self._producers or any(not queue[0].follows for queue in self._queues))
            if not self._queues:
                return None
            index = min(range(len(self._queues)), key=lambda index: cost(self._queues[index]))
            job = self._queues[index].popleft()
            if not self._queues[index]:
                del self._queues[index]
            return job
