"""The runner's handle on a process that may crash or hang at any moment."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import subprocess
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from multiprocessing import reduction
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from benchmarks.backends import python_command

_POLL_S = 0.2
_FORK_LIMIT_S = 60


class Stopped(Exception):
    """The run is ending: its time is up, or it was interrupted."""


class Lost(Exception):
    """The process crashed or hung, and is gone."""

    def __init__(self, outcome: str, error: str, output: str) -> None:
        super().__init__(f"{error}\n{output}")
        self.result = {"outcome": outcome, "error": error, "output": output}


class Process:
    def __init__(
        self, connection: Connection, pid: int, log: Path, stop: threading.Event, reap: Callable[[], int | None]
    ) -> None:
        self._connection, self._pid, self._log, self._stop, self._reap = connection, pid, log, stop, reap
        self._lock = threading.RLock()
        self.kernels: dict[str, dict[str, Any]] = {}
        """What the recorder has noted since the last request began."""

    @classmethod
    def spawn(cls, environment: Mapping[str, str], logs: Path, stop: threading.Event) -> Process:
        near, far = multiprocessing.Pipe()
        log = logs / uuid.uuid4().hex
        with far, log.open("ab") as file:
            child = subprocess.Popen(
                python_command("benchmarks.suite.server", str(far.fileno())),
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                pass_fds=[far.fileno()],
                start_new_session=True,
            )
        return cls(near, child.pid, log, stop, child.poll)

    def fork(self) -> Process:
        near, far = multiprocessing.Pipe()
        log = self._log.with_name(uuid.uuid4().hex)
        log.touch()
        with self._lock, far:
            pid = self._exchange("fork", (log,), _FORK_LIMIT_S, far.fileno())
        child = Process(near, pid, log, self._stop, lambda: self.ask("reap", pid, limit_s=_FORK_LIMIT_S))
        child._exchange(None, (), _FORK_LIMIT_S)
        return child

    def ask(self, request: str, *arguments: Any, limit_s: float) -> Any:
        """Call a method of `server.Server` in the process."""
        with self._lock:
            self.kernels = {}
            os.truncate(self._log, 0)
            return self._exchange(request, arguments, limit_s)

    def output(self) -> str:
        """The end of what the process has printed since the last request began."""
        with self._log.open("rb") as file:
            file.seek(max(0, self._log.stat().st_size - 200_000))
            text = file.read().decode(errors="replace")
        # A stack dump lists the innermost frame first.
        dump = max(text.rfind("Fatal Python error"), text.find("Current thread 0x"), -1)
        return text[-2000:] if dump < 0 else text[max(0, dump - 800) : dump + 1600]

    def kill(self) -> None:
        """End the process and the compilers that it started."""
        if not self._connection.closed:
            self._connection.close()
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)

    def _exchange(self, request: str | None, arguments: tuple[Any, ...], limit_s: float, handle: int = -1) -> Any:
        deadline = time.monotonic() + limit_s
        try:
            if request is not None:
                self._connection.send((request, arguments))
            if handle >= 0:
                reduction.send_handle(self._connection, handle, self._pid)
            while time.monotonic() < deadline:
                if self._stop.is_set():
                    raise Stopped
                if self._connection.poll(_POLL_S):
                    kind, content = self._connection.recv()
                    if kind == "reply":
                        return content
                    self.kernels[content["key"]] = {**self.kernels.get(content["key"], {}), **content}
                elif psutil.Process(self._pid).status() == psutil.STATUS_ZOMBIE:  # its children hold the connection
                    raise EOFError
        except (EOFError, OSError, psutil.NoSuchProcess):
            ending = self._ending()
            self.kill()
            raise Lost("crashed", f"the process {ending}", self.output()) from None
        os.kill(self._pid, signal.SIGUSR1)  # makes it print where it is
        time.sleep(_POLL_S)
        self.kill()
        raise Lost("timeout", f"no result after {limit_s:g} s", self.output())

    def _ending(self) -> str:
        with contextlib.suppress(Lost):
            for _ in range(0 if self._connection.closed else 20):
                if (status := self._reap()) is not None:
                    return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with {status}"
                time.sleep(0.02)
        return "ended"
