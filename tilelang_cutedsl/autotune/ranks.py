"""How the ranks of a process group tell each other what they found.

Messages go through the group's key-value store. A collective would hang on a lost rank, and could cross with the
program's own collectives.
"""

from __future__ import annotations

import contextlib
import json
import threading
import time
from collections.abc import Iterator
from typing import Any

from tilelang_cutedsl.autotune.trial import TuningError

_POLL_SECONDS = 0.02
_STORE_ERRORS = (RuntimeError, OSError)
"""torch's DistStoreError and DistNetworkError are RuntimeErrors."""


class Alone:
    rank, size = 0, 1

    def exchange(self, message: Any) -> list[Any]:
        """Every rank's message, which is JSON data, in the order of ranks."""
        return [message]


class _Group(Alone):
    def __init__(self, group: Any, timeout: float) -> None:
        import torch.distributed as dist

        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
        if self.rank < 0:
            raise ValueError("this process is not a member of the group that it was asked to tune with")
        self._store = dist.distributed_c10d._get_process_group_store(group)
        self._timeout = timeout
        self._round = 0
        with self._store_errors():
            tuning = self._store.add(f"tilelang-cutedsl/tunings/{self.rank}", 1)
        self._prefix = f"tilelang-cutedsl/{tuning}"

    def exchange(self, message: Any) -> list[Any]:
        self._round += 1
        with self._store_errors():
            self._store.set(self._key(self._round, self.rank), json.dumps(message))
            return [self._receive(rank) for rank in range(self.size)]

    def beat(self, stop: threading.Event) -> None:
        """A rank may tune for as long as it needs, provided that it shows signs of life."""
        with contextlib.suppress(*_STORE_ERRORS):
            while not stop.wait(min(self._timeout / 5, 1)):
                self._store.add(self._key("beats", self.rank), 1)

    def give_up(self, error: BaseException) -> None:
        with contextlib.suppress(*_STORE_ERRORS):
            self._store.set(self._key("error", self.rank), f"{type(error).__name__}: {error}"[:2000])

    def _key(self, kind: object, rank: int) -> str:
        return f"{self._prefix}/{kind}/{rank}"

    def _receive(self, rank: int) -> Any:
        key, error = self._key(self._round, rank), self._key("error", rank)
        beats, last_seen = 0, time.monotonic()
        while True:
            has_failed = self._store.check([error])
            if self._store.check([key]):
                return json.loads(self._store.get(key))
            if has_failed:
                raise TuningError(f"rank {rank} stopped tuning: {self._store.get(error).decode(errors='replace')}")
            if (count := self._store.add(self._key("beats", rank), 0)) != beats:
                beats, last_seen = count, time.monotonic()
            elif time.monotonic() - last_seen > self._timeout:
                raise TuningError(
                    f"rank {rank} has shown no sign of life for {self._timeout:g} s. It has died, or is not tuning: "
                    "every rank of the group must tune the same kernels in the same order."
                )
            time.sleep(_POLL_SECONDS * (1 + self.size // 16))

    @contextlib.contextmanager
    def _store_errors(self) -> Iterator[None]:
        try:
            yield
        except TuningError:
            raise
        except _STORE_ERRORS as error:
            raise TuningError(
                f"lost the process group's store, and so probably the rank that hosts it: {error}"
            ) from error


@contextlib.contextmanager
def joined(group: Any, timeout: float) -> Iterator[Alone]:
    if group is None:
        yield Alone()
        return
    team, stop = _Group(group, timeout), threading.Event()
    heart = threading.Thread(target=team.beat, args=(stop,), daemon=True)
    heart.start()
    try:
        yield team
    except BaseException as error:
        team.give_up(error)
        raise
    finally:
        stop.set()
