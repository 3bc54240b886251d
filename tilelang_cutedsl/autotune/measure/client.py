"""The caller's side of the measuring process, which it starts again whenever a candidate takes it down."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import IO, Any

import torch

from tilelang_cutedsl import options
from tilelang_cutedsl.artifact import Artifact
from tilelang_cutedsl.autotune.measure import messages
from tilelang_cutedsl.autotune.measure.arguments import Arguments, Room
from tilelang_cutedsl.autotune.measure.card import Card
from tilelang_cutedsl.autotune.measure.driver import DriverError
from tilelang_cutedsl.autotune.measure.messages import Output, Region, View
from tilelang_cutedsl.autotune.trial import CandidateError
from tilelang_cutedsl.errors import ArgumentError, SetupError
from tilelang_cutedsl.runtime.signature import Parameter, read_parameters
from tilelang_cutedsl.toolchain import scratch

_PATIENCE_SECONDS = 120
"""For anything but a candidate."""
_IPC_SECONDS = 15
_BOOTSTRAP = (
    "import sys; channel, mailbox, library, uuid, *sys.path[:] = sys.argv[1:]; "
    "from tilelang_cutedsl.autotune.measure.server import serve; serve(int(channel), int(mailbox), library, uuid)"
)


class _Process:
    def __init__(self, card: Card, mailbox_file: IO[bytes]) -> None:
        self._log = scratch.file()
        ours, theirs = socket.socketpair()
        for end in (ours, theirs):
            end.setblocking(True)  # Whatever socket.setdefaulttimeout says.
        self._channel = Connection(ours.detach())
        with theirs:
            descriptors = theirs.fileno(), mailbox_file.fileno()
            place = card.device.driver.library, card.device.uuid
            self._child = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, *map(str, descriptors), *place, *map(os.path.abspath, sys.path)],
                pass_fds=descriptors,
                env=options.child_environment(TILELANG_TARGET="", CUDA_LAUNCH_BLOCKING="0"),
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
            )
        self.is_alive = True
        self.is_ready = False
        self.loaded: set[int] = set()
        self.addresses: dict[Region, int] = {}

    def ask(self, *request: Any, limit: float | None = _PATIENCE_SECONDS) -> Any:
        """With no request, wait for the process to start."""
        poller = select.poll()
        poller.register(self._channel, select.POLLIN)
        try:
            if request:
                self._channel.send(request)
            if not poller.poll(None if limit is None else min(limit * 1000, 2**31 - 1)):
                raise self._lost("timeout", f"did not finish within {limit:.3g} s")
            kind, value = self._channel.recv()
        except (EOFError, OSError):
            raise self._lost("execution", self._cause_of_death()) from None
        except BaseException:
            self.kill()  # After Ctrl-C it is still busy.
            raise
        if kind == messages.FAULT:
            raise self._lost("execution", f"faulted with {value}")
        if kind != messages.DONE:
            raise CandidateError("resources" if kind == messages.NO_MEMORY else "execution", value)
        return value

    def kill(self, wait: bool = True) -> None:
        """The driver stops the kernels of a process that is gone."""
        if not self.is_alive:
            return
        self.is_alive = False
        self._child.kill()
        self._channel.close()
        self._log.close()
        reaper = threading.Thread(target=self._child.wait, daemon=True)
        reaper.start()
        reaper.join(_PATIENCE_SECONDS if wait else 0)

    def _cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            status = self._child.wait(5)
            return f"crashed ({signal.strsignal(-status) if status < 0 else f'exit status {status}'})"
        return "crashed"

    def _lost(self, status: str, reason: str) -> CandidateError:
        size = os.fstat(self._log.fileno()).st_size
        printed = os.pread(self._log.fileno(), 2000, max(size - 2000, 0)).decode(errors="replace").strip()
        self.kill()
        return CandidateError(status, "\n".join([reason, *dict.fromkeys(printed.splitlines()[-12:])]))


class Bench:
    """Runs and times candidates, each known by a number. Their own failures are CandidateError."""

    def __init__(self, card: Card, timeout: float | None) -> None:
        self._card, self._device, self._timeout = card, card.device, timeout or None
        self._mailbox_file = _shared_file(messages.MAILBOX_BYTES)
        self._mailbox = 0
        self._host_mailbox: messages.HostMailbox | None = None
        self._is_pinned = False
        self._held: Arguments | None = None
        """While the process has copies of their regions, no other tensor may take those addresses."""
        card.make_room(0)
        self._process = _Process(card, self._mailbox_file)

    @property
    def transport(self) -> str:
        return "CUDA IPC" if self._host_mailbox is None else "host memory"

    def run(self, number: int, artifact: Artifact, arguments: Arguments) -> tuple[list[Output], float]:
        """One run, from the arguments as the caller has them. Returns its outputs and the seconds that it took."""
        written = self._prepare(number, artifact, arguments)
        started = time.monotonic()
        outputs = self._ask("run", number, arguments.views, written, limit=self._timeout)
        return outputs, time.monotonic() - started

    def time(self, number: int, artifact: Artifact, arguments: Arguments, count: int, each: float) -> list[float]:
        """Milliseconds of `count` runs, which are expected to take `each` seconds."""
        if number not in self._process.loaded:
            self.run(number, artifact, arguments)  # The first launch loads the code.
        written = self._prepare(number, artifact, arguments)
        limit = self._timeout and self._timeout + 2 * count * each
        return self._ask("time", number, arguments.views, written, count, limit=limit)

    def fetch_output(self, output: Output) -> Any:
        tensor = torch.empty(output.shape, dtype=getattr(torch, output.dtype), device=self._card.torch_device)
        self._fetch(tensor.data_ptr(), output.address, tensor.nbytes)
        return tensor

    def fetch_argument(self, view: View) -> Any:
        """An argument as the last run left it."""
        room = Room(view.region, self._card)
        self._fetch(room.address, self._process.addresses[view.region], view.region.size)
        return room.tensor(view)

    def drop_arguments(self) -> None:
        """The next run gets new copies, in case a candidate wrote where it should not."""
        if self._process.is_ready:
            self._ask("hold", ())
            self._process.addresses = {}

    def close(self) -> None:
        with contextlib.suppress(CandidateError):
            if self._process.is_alive and self._process.is_ready:
                self._process.ask("release")
        self._process.kill(wait=False)
        with contextlib.suppress(DriverError), self._device.current():
            self._close_mailbox()
        self._mailbox_file.close()
        self._held = None

    def _ask(self, *request: Any, limit: float | None = _PATIENCE_SECONDS) -> Any:
        try:
            return self._process.ask(*request, limit=limit)
        except CandidateError:
            if not self._process.is_alive:
                self._process = _Process(self._card, self._mailbox_file)
            raise

    def _prepare(self, number: int, artifact: Artifact, arguments: Arguments) -> list[Region]:
        """Returns the regions that the candidate writes."""
        written = [view.region for _, view in written_views(artifact, arguments)]
        if not self._process.is_ready:
            with _blaming_the_machine("could not start"):
                self._process.ask()
                self._open_mailbox()
            self._process.is_ready = True
        if self._process.addresses.keys() != set(arguments.regions):
            with _blaming_the_machine("could not take its copies of the kernel's arguments"):
                self._upload(arguments)
        if number not in self._process.loaded:
            self._ask("load", number, dict(artifact.plan), artifact.binary.cubin, artifact.arch)
            self._process.loaded.add(number)
        return written

    def _open_mailbox(self) -> None:
        with self._device.current():
            if self._host_mailbox is None and self._share_device_memory():
                return
            if self._host_mailbox is None:
                self._close_mailbox()
                self._host_mailbox = messages.HostMailbox(self._mailbox_file.fileno())
                self._mailbox = self._host_mailbox.address
                self._is_pinned = self._device.pin(self._mailbox, self._host_mailbox.size)
        self._process.ask("open_host_mailbox")

    def _share_device_memory(self) -> bool:
        greeting = ctypes.create_string_buffer(os.urandom(16), 16)
        try:
            self._mailbox = self._mailbox or self._device.allocate(messages.MAILBOX_BYTES)
            handle = self._device.export_memory(self._mailbox)
        except DriverError:
            return False
        self._device.copy(self._mailbox, ctypes.addressof(greeting), len(greeting))
        self._device.synchronize()
        try:
            return self._process.ask("open_device_mailbox", handle, greeting.raw, limit=_IPC_SECONDS)
        except CandidateError:  # A sandbox may answer by ending the process, or not at all.
            self._process.kill()
            self._process = _Process(self._card, self._mailbox_file)
            self._process.ask()
            return False

    def _close_mailbox(self) -> None:
        if self._host_mailbox is not None:
            if self._is_pinned:
                self._device.unpin(self._mailbox)
            self._host_mailbox.close()
        elif self._mailbox:
            self._device.free(self._mailbox)
        self._mailbox = 0

    def _upload(self, arguments: Arguments) -> None:
        process = self._process
        new = [region for region in arguments.regions if region not in process.addresses]
        self._card.make_room(4 * sum(region.size for region in new))
        process.addresses = dict(zip(arguments.regions, process.ask("hold", arguments.regions), strict=True))
        self._held = arguments
        with self._device.current():
            self._device.synchronize()  # The caller's streams may still be writing the arguments.
            for region in new:
                for offset, size in _pieces(region.size):
                    self._device.copy(self._mailbox, region.address + offset, size)
                    self._device.synchronize()
                    process.ask("receive", process.addresses[region] + offset, size)

    def _fetch(self, target: int, source: int, total: int) -> None:
        with self._device.current():
            self._device.synchronize()  # torch reuses memory that its streams may still be reading.
            for offset, size in _pieces(total):
                self._ask("send", source + offset, size)
                self._device.copy(target + offset, self._mailbox, size)
                self._device.synchronize()


def written_views(artifact: Artifact, arguments: Arguments) -> list[tuple[Parameter, View]]:
    """The arguments that a kernel may write to, according to its IR."""
    inputs = [parameter for parameter in read_parameters(artifact.plan) if not parameter.output]
    pairs = list(zip(inputs, arguments.views, strict=False))  # The launcher reports a wrong count.
    for parameter, view in pairs:
        if parameter.kind in ("tensor", "pointer") and isinstance(view, int) and view:
            raise ArgumentError(f"to tune `{artifact.name}`, pass {parameter.name!r} as a tensor, not as an address")
    return [(parameter, view) for parameter, view in pairs if parameter.written and isinstance(view, View)]


def _pieces(total: int) -> list[tuple[int, int]]:
    step = messages.MAILBOX_BYTES
    return [(offset, min(step, total - offset)) for offset in range(0, total, step)]


def _shared_file(size: int) -> IO[bytes]:
    """Takes no memory until it is written."""
    try:
        file: IO[bytes] = open(os.memfd_create("tilelang-cutedsl-mailbox"), "r+b", buffering=0)  # noqa: SIM115
    except (AttributeError, OSError):
        file = scratch.file()
    file.truncate(size)
    return file


@contextlib.contextmanager
def _blaming_the_machine(what: str) -> Iterator[None]:
    try:
        yield
    except CandidateError as error:
        raise SetupError(
            f"the autotuner's measuring process {what}. It needs a CUDA context of its own, which a GPU in "
            f"exclusive-process mode refuses, and memory for a copy of the arguments. It reported: {error}"
        ) from None
