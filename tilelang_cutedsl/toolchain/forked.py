"""A pool whose server is a fork of this process, so that its workers have TileLang loaded from the start.

A new interpreter takes longer to import torch and TileLang than a whole tuning should. Like a data loader's, these
workers never touch CUDA. They lower and emit, and leave CuTeDSL to the usual pool, whose server they inherit.
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import logging
import os
import signal
import socket
import stat
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

from tilelang_cutedsl.toolchain import descriptors, jobs, pool, worker


class _ForkedServer(pool.Server):
    def __init__(self) -> None:
        self.requests, theirs = descriptors.socket_pair(socket.SOCK_SEQPACKET)
        self.log = descriptors.log()
        # From a new thread, which is inside none of the caller's scopes: autograd, dispatch modes, TVM's contexts.
        with contextlib.closing(theirs), ThreadPoolExecutor(1) as thread:
            self._pid = thread.submit(self._fork, theirs).result()

    def close(self) -> None:
        self.requests.hang_up()
        self.requests.close()
        self.log.close()
        threading.Thread(target=self._reap, daemon=True).start()

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._pid, 0)

    def _fork(self, theirs: descriptors.Descriptor) -> int:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
            pid = os.fork()
        if pid == 0:
            try:
                self._serve(theirs)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        return pid

    def _serve(self, theirs: descriptors.Descriptor) -> NoReturn:
        gc.freeze()  # The caller's garbage may have CUDA calls in its destructors.
        sys.settrace(None)
        sys.setprofile(None)
        logging.disable()  # The caller's handlers may share locks and files with the caller.
        self.requests.close()
        os.dup2(self.log.fileno(), 1)
        os.dup2(self.log.fileno(), 2)
        _let_go_of_files()
        _inherited_streams.extend((sys.stdout, sys.stderr))
        sys.stdout = sys.stderr = open(2, "w", errors="replace", closefd=False)  # noqa: SIM115
        faulthandler.enable()
        if torch := sys.modules.get("torch"):
            torch.cuda.is_available = lambda: False  # As in the other workers, which see no GPU.
        worker.leave_process_group()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        with contextlib.suppress(ConnectionError, SystemExit):
            worker.Server(socket.socket(fileno=theirs.fileno())).run()
        os._exit(0)


_inherited_streams: list[object] = []
"""Dropping one would flush what the caller has yet to print."""


def _let_go_of_files() -> None:
    """Or a pipe or connection that the caller closes would stay open here. The numbers stay taken for their objects."""
    socket.setdefaulttimeout(None)  # With one, looking at a socket would change its mode for the caller too.
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if descriptor not in (1, 2, null) and not _leads_to_a_pool(descriptor):
                os.dup2(null, descriptor)


def _leads_to_a_pool(descriptor: int) -> bool:
    if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
        return False
    probe = socket.socket(fileno=descriptor)
    probe.detach()
    return probe.type == socket.SOCK_SEQPACKET


class ForkedPool(pool.Pool):
    """Its processes exist only inside `opened`, so they never hold on to an old image of the caller's memory."""

    def __init__(self) -> None:
        super().__init__(preload="")

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        jobs.start()
        with self._lock:
            self._users += 1
        try:
            self.start()
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self.close()

    def _new_worker(self) -> pool.Worker:
        if not self._users:
            raise pool.JobError("was cancelled", "")
        return super()._new_worker()

    def _new_server(self) -> pool.Server:
        return _ForkedServer()

    def _forget_workers(self) -> None:
        super()._forget_workers()
        self._users = 0
        self._server = None
