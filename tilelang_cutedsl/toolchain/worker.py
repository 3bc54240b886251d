"""The far side of the pool: a server that loads the compiler once, and the workers that it forks.

A request on the server's socket carries three descriptors:

    channel    jobs and their results
    lifeline   the client closes it to have the worker killed; the server writes the worker's exit status to it
    log        takes the worker's standard output and error

The server ends when every process that could send a request has gone, and its workers end with it.
"""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import gc
import importlib.util
import os
import pkgutil
import select
import shutil
import signal
import socket
import sys
import tempfile
import threading
import traceback
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn

from tilelang_cutedsl.errors import BackendWarning, Error

IDLE_SECONDS = 60
"""A worker with no job for this long ends, and so does a server with no worker."""

_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)
inside = False
"""Whether this process is a server or a worker."""
lasting_temp: str | None = None
"""In a server or a worker, the system's temporary folder. Its own is removed when it ends."""


def serve(descriptor: int, preload: str) -> NoReturn:
    global inside, lasting_temp
    inside = True
    leave_process_group()
    faulthandler.enable()
    _hide_the_driver()
    requests = socket.socket(fileno=descriptor)
    lasting_temp = tempfile.gettempdir()
    scratch = tempfile.tempdir = tempfile.mkdtemp(prefix="tilelang-cutedsl-")
    signal.signal(signal.SIGTERM, lambda *_: _exit_server(scratch))
    try:
        with _exit_if_closed(requests, scratch):
            pkgutil.resolve_name(preload)()
    except BaseException:
        traceback.print_exc()
        _exit_server(scratch)
    gc.collect()
    gc.freeze()  # Or each worker's collections would copy the pages that it shares with the server.
    printed()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # Through the clean-up, unlike the default action.
    with contextlib.suppress(ConnectionError, SystemExit):
        requests.send(b"ready")
        Server(requests).run()
    _exit_server(scratch)


def _hide_the_driver() -> None:
    """The library is found as a module would be, since an editable install keeps it apart from the sources."""
    spec = importlib.util.find_spec("tilelang_cutedsl.toolchain.no_driver")
    if spec is None:
        raise ImportError("the native parts of tilelang-cutedsl are not built; install it with pip")
    ctypes.CDLL(spec.origin)


def leave_process_group() -> None:
    """Ctrl-C is the client's to handle. And if its group is killed, the server must live to remove its files."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.setpgid(0, 0)


def _exit_server(scratch: str) -> NoReturn:
    for _ in range(3):  # A warm-up may still be writing there.
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def printed() -> str:
    """What this worker has printed during its job, from C as well as Python."""
    with contextlib.suppress(OSError):  # The disk is full.
        sys.stdout.flush()
        sys.stderr.flush()
    _libc.fflush(None)
    return os.pread(2, os.fstat(2).st_size, 0).decode(errors="replace")


@contextlib.contextmanager
def _exit_if_closed(requests: socket.socket, scratch: str) -> Iterator[None]:
    """Loading takes seconds, and the client may not live that long. The thread is gone before any fork."""
    wake, waker = os.pipe()

    def watch() -> None:
        poller = select.poll()
        poller.register(requests, select.POLLHUP)
        poller.register(wake, select.POLLHUP)
        if wake not in dict(poller.poll()):
            _exit_server(scratch)

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        os.close(waker)
        thread.join()
        os.close(wake)


class Server:
    def __init__(self, requests: socket.socket) -> None:
        self._requests = requests
        self._lifelines: dict[int, int] = {}
        """Process id -> descriptor, for every worker not yet reaped."""
        self._scratch: dict[int, str] = {}
        """Process id -> temporary folder. A killed worker cannot tidy up after itself."""
        self._signals, self._signal_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._signal_writer)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(self) -> None:
        try:
            while self._step():
                pass
        finally:
            for pid in list(self._lifelines):
                self._end(pid)

    def _step(self) -> bool:
        poller = select.poll()
        for descriptor in (self._requests.fileno(), self._signals, *self._lifelines.values()):
            poller.register(descriptor, select.POLLIN)
        events = dict(poller.poll(None if self._lifelines else IDLE_SECONDS * 1000))
        if self._signals in events:
            os.read(self._signals, 4096)
        for pid, lifeline in list(self._lifelines.items()):
            if lifeline in events or os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                self._end(pid)
        if self._requests.fileno() in events:
            message, descriptors, _, _ = socket.recv_fds(self._requests, 1, 3)
            if not message:
                return False
            self._fork(*descriptors)
        return bool(events)

    def _fork(self, channel: int, lifeline: int, log: int) -> None:
        global lasting_temp
        server = os.getpid()
        scratch = tempfile.mkdtemp(prefix="tilelang-cutedsl-")
        pid = os.fork()
        if pid == 0:
            try:
                self._become_worker(server, lifeline, log)
                lasting_temp, tempfile.tempdir = lasting_temp or tempfile.gettempdir(), scratch
                _work(Connection(channel))
            finally:
                os._exit(0)
        self._lifelines[pid], self._scratch[pid] = lifeline, scratch
        os.close(channel)
        os.close(log)

    def _become_worker(self, server: int, lifeline: int, log: int) -> None:
        _libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        if os.getppid() != server:
            os._exit(0)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.dup2(log, 1)
        os.dup2(log, 2)
        self._requests.close()
        for descriptor in (log, lifeline, self._signals, self._signal_writer, *self._lifelines.values()):
            os.close(descriptor)

    def _end(self, pid: int) -> None:
        os.kill(pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        shutil.rmtree(self._scratch.pop(pid), ignore_errors=True)
        lifeline = self._lifelines.pop(pid)
        with contextlib.suppress(OSError):
            os.write(lifeline, str(status).encode())
        os.close(lifeline)


def _work(channel: Connection) -> None:
    while channel.poll(IDLE_SECONDS):
        function, arguments, folder = channel.recv()
        with contextlib.suppress(OSError):
            os.chdir(folder)  # Relative paths must mean what they meant to the client when it made the cache key.
        channel.send(None)  # From here on a death is the job's doing, and the time limit runs.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", BackendWarning)
            value, error = _attempt(function, arguments)
        printed()
        channel.send((value, error, [str(each.message) for each in caught if each.category is BackendWarning]))


def _attempt(function: str, arguments: tuple[Any, ...]) -> tuple[Any, BaseException | None]:
    try:
        return pkgutil.resolve_name(function)(*arguments), None
    except Error as error:
        with contextlib.suppress(Exception):
            ForkingPickler.loads(ForkingPickler.dumps(error))
            return None, error
        return None, RuntimeError(str(error))
    except Exception as error:
        # Rebuilding another library's exception would make the client import that library.
        with contextlib.suppress(OSError):
            traceback.print_exc()
        return None, RuntimeError(f"{type(error).__name__}: {error}")
