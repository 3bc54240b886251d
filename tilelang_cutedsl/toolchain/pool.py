"""Worker processes for compiles.

CuTeDSL holds the GIL, leaks memory and threads, and can crash or hang, so it never runs in the user's process.
`multiprocessing` does not fit: it imports the user's main module again, and cannot kill one job.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import warnings
import weakref
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

from tilelang_cutedsl import options
from tilelang_cutedsl.errors import BackendWarning, SetupError, attempting
from tilelang_cutedsl.toolchain import descriptors, scratch
from tilelang_cutedsl.toolchain.descriptors import Descriptor

JOBS_PER_WORKER = 40
_START_SECONDS = 600
_BOOTSTRAP = (
    "import sys; descriptor, preload, *sys.path[:] = sys.argv[1:]; "
    "from tilelang_cutedsl.toolchain.worker import serve; serve(int(descriptor), preload)"
)


class JobError(Exception):
    """A job raised `error`, or, where that is None, its worker crashed or ran out of time."""

    def __init__(self, reason: str, output: str, error: BaseException | None = None) -> None:
        super().__init__(reason)
        self.output = output
        self.error = error


class _WorkerGoneError(Exception):
    """The worker ended before it took the job."""


def _working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        return os.sep


def _readable(*sources: Any, seconds: float | None) -> bool:
    poller = select.poll()
    for source in sources:
        poller.register(source, select.POLLIN)
    return bool(poller.poll(None if seconds is None else min(seconds * 1000, 2**31 - 1)))


class Server:
    """A forked child of the user's process keeps its parent's server, and asks it for workers of its own."""

    def __init__(self, preload: str) -> None:
        self.requests, theirs = descriptors.socket_pair(socket.SOCK_SEQPACKET)
        self.log = descriptors.log()
        path = [os.path.normpath(os.path.join(_working_folder(), entry)) for entry in sys.path]
        with contextlib.closing(theirs):
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, str(theirs.fileno()), preload, *path],
                pass_fds=[theirs.fileno()],
                env=options.worker_environment(),
                stdin=subprocess.DEVNULL,
                stdout=self.log.fileno(),
                stderr=self.log.fileno(),
            )

    def is_alive(self) -> bool:
        if not self.requests.is_ours():
            return False
        poller = select.poll()
        poller.register(self.requests, select.POLLHUP)
        return not poller.poll(0)

    def is_ready(self) -> bool:
        # Nobody reads the server's one message, so every forked child sees it too.
        return self.is_alive() and _readable(self.requests, seconds=0)

    def close(self) -> None:
        self.requests.close()
        self.log.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0.5)


class Worker:
    def __init__(self, server: Server) -> None:
        self.jobs = 0
        self._log = descriptors.log()
        self._channel, channel = descriptors.socket_pair()
        self._lifeline, lifeline = descriptors.socket_pair()
        with (
            contextlib.closing(channel),
            contextlib.closing(lifeline),
            contextlib.suppress(OSError),  # A dead server shows when the job is sent.
            server.requests.as_socket() as requests,
        ):
            socket.send_fds(requests, [b"w"], [channel.fileno(), lifeline.fileno(), self._log.fileno()])

    def run(self, function: str, arguments: tuple[Any, ...], time_limit: float | None, stop: Descriptor | None) -> Any:
        if not all(each.is_ours() for each in (self._channel, self._lifeline, self._log)):
            raise _WorkerGoneError
        with Connection(os.dup(self._channel.fileno())) as channel:
            self._hand_over(channel, function, arguments)
            if not _readable(channel, self._lifeline, *filter(None, [stop]), seconds=time_limit):
                raise JobError(f"did not finish within {time_limit:g} s", self._log.text())
            if stop and _readable(stop, seconds=0):
                raise JobError("was stopped", "")
            try:
                if not _readable(channel, seconds=0):
                    raise EOFError
                value, error, notices = channel.recv()
            except (EOFError, OSError):
                raise JobError(self._cause_of_death(), self._log.text()) from None
        output = self._log.text()
        self._log.clear()
        for notice in notices:
            warnings.warn(notice, BackendWarning, stacklevel=1)
        if error is not None:
            raise JobError(f"failed: {error}", output, error)
        if output:
            with contextlib.suppress(OSError):
                print(output, end="", file=sys.stderr)
        return value

    def kill(self) -> None:
        self._lifeline.hang_up()
        self.release()

    def release(self) -> None:
        """Let go of the process without ending it, as a forked child must."""
        for resource in (self._channel, self._lifeline, self._log):
            resource.close()

    def _hand_over(self, channel: Connection, function: str, arguments: tuple[Any, ...]) -> None:
        self.jobs += 1
        try:
            channel.send((function, arguments, _working_folder()))
            if not _readable(channel, seconds=_START_SECONDS):
                raise SetupError(f"the compile worker did not start within {_START_SECONDS} s")
            channel.recv()
        except (EOFError, OSError):
            raise _WorkerGoneError from None

    def _cause_of_death(self) -> str:
        status = 0
        with contextlib.suppress(OSError, ValueError):
            status = int(os.read(self._lifeline.fileno(), 16)) if _readable(self._lifeline, seconds=5) else 0
        if status < 0:
            return f"crashed ({signal.strsignal(-status)})"
        return f"crashed (exit status {status})" if status else "crashed"


class Pool:
    """Runs functions, named "module:function", in processes forked from a server that has called `preload`."""

    def __init__(self, preload: str) -> None:
        self._preload = preload
        self._server: Server | None = None
        self._workers: weakref.WeakSet[Worker] = weakref.WeakSet()
        self._forget_workers()
        os.register_at_fork(after_in_child=self._forget_workers)
        atexit.register(self.close)

    def start(self) -> None:
        """Have a worker ready soon. Returns at once."""
        with self._lock:
            if self._server is None or not self._server.is_alive():
                self._idle.append(self._new_worker())

    def is_ready(self) -> bool:
        """Whether a job would start without waiting for the server to load."""
        with self._lock:
            return self._server is not None and self._server.is_ready()

    def run(
        self, function: str, *arguments: Any, time_limit: float | None = None, stop: Descriptor | None = None
    ) -> Any:
        """The function's result, or JobError. Safe from any thread; waits while every worker is busy.

        The job is killed once `stop` can be read.
        """
        with self._slot():
            # An idle worker, and after it an idle server, may end just as the job is sent.
            for fresh in (False, True, True):
                with contextlib.suppress(_WorkerGoneError), self._borrow(fresh) as worker:
                    return worker.run(function, arguments, time_limit, stop)
        with self._lock:
            output = self._server.log.text() if self._server else ""
        scratch.require_room()
        raise SetupError(f"the compile worker could not start. Run `tilelang-cutedsl doctor`. It printed:\n{output}")

    def close(self) -> None:
        """End the idle workers and the server. The next job starts them again."""
        with self._lock:
            self._drop_server()

    @contextlib.contextmanager
    def _slot(self) -> Iterator[None]:
        limit = options.worker_count()
        with self._lock:
            self._lock.wait_for(lambda: self._busy < limit)
            self._busy += 1
        try:
            yield
        finally:
            with self._lock:
                self._busy -= 1
                self._lock.notify()

    @contextlib.contextmanager
    def _borrow(self, fresh: bool) -> Iterator[Worker]:
        with self._lock:
            worker = self._idle.pop() if self._idle and not fresh else self._new_worker()
        try:
            yield worker
        except BaseException:
            worker.kill()  # After a failure its state is unknown, and after Ctrl-C it is still busy.
            raise
        with self._lock:
            if worker.jobs >= JOBS_PER_WORKER:
                worker.kill()
                worker = self._new_worker()
            self._idle.append(worker)

    def _new_worker(self) -> Worker:
        with attempting("start a compile worker"):
            if self._server is None or not self._server.is_alive():
                self._drop_server()
                self._server = self._new_server()
            worker = Worker(self._server)
        self._workers.add(worker)
        return worker

    def _new_server(self) -> Server:
        return Server(self._preload)

    def _drop_server(self) -> None:
        while self._idle:
            self._idle.pop().kill()
        if self._server is not None:
            self._server.close()
            self._server = None

    def _forget_workers(self) -> None:
        for worker in list(self._workers):
            worker.release()
        self._lock = threading.Condition()
        self._idle: list[Worker] = []
        self._busy = 0
