"""The measuring process. It imports neither torch nor TileLang."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import math
import os
import re
import select
import signal
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from tilelang_cutedsl.autotune.measure import messages
from tilelang_cutedsl.autotune.measure.driver import OUT_OF_MEMORY, Device, Driver, DriverError
from tilelang_cutedsl.autotune.measure.messages import Output, Region, View
from tilelang_cutedsl.runtime import _launcher
from tilelang_cutedsl.runtime.hooks import Description, Hooks

_DLPACK_CPU, _DLPACK_CUDA = 1, 2
_UNWRITTEN = 0xFF
"""NaN in every float type, so that an element which a candidate skips cannot keep the last candidate's answer."""


@dataclass(frozen=True)
class _Tensor:
    description: Description


def _describe(value: Any) -> Description | None:
    return value.description if isinstance(value, _Tensor) else None


def _item_size(dtype: str) -> int:
    bits = re.search(r"\d+", dtype)
    return max(int(bits[0]) // 8, 1) if bits else 1


class _Copy:
    """A region's bytes. The original is set aside when a kernel first writes to them."""

    def __init__(self, device: Device, region: Region) -> None:
        self._device, self._region = device, region
        self._base = device.allocate(region.size + 2 * messages.ALIGNMENT, region.on_host)
        self.address = self._base + (region.address - self._base) % messages.ALIGNMENT
        self._original = 0
        self._changed = False

    def prepare(self, written: bool) -> None:
        if self._changed:
            self._device.copy(self.address, self._original, self._region.size)
        elif written and not self._original:
            self._original = self._device.allocate(self._region.size)
            self._device.copy(self._original, self.address, self._region.size)
        self._changed = written

    def free(self) -> None:
        self._device.free(self._base, self._region.on_host)
        if self._original:
            self._device.free(self._original)


class _Bench:
    """Each public method is a request."""

    def __init__(self, device: Device, mailbox_descriptor: int) -> None:
        self._device = device
        self._mailbox_descriptor = mailbox_descriptor
        self._mailbox = 0
        self._host_mailbox: messages.HostMailbox | None = None
        self._copies: dict[Region, _Copy] = {}
        self._launchers: dict[int, Any] = {}
        self._blocks: list[tuple[int, int]] = []
        """The address and size of each output and workspace of a call, kept for the next call."""
        self._blocks_used = 0
        self._poison = False
        self._events: list[int] = []
        # Clearing this much also takes long enough for the host to queue the launch that follows.
        self._flush_bytes = 5 * device.attribute("l2_bytes")
        self._flush = device.allocate(self._flush_bytes)
        self._platform = _launcher.open_platform(
            Hooks(
                driver=device.driver.library,
                tensor_type=_Tensor,
                exchange_api=None,
                describe=_describe,
                current_stream=lambda _: 0,
                current_device=lambda: device.index,
                dtype=str,
                empty=self._empty,
                empty_on_current_device=None,
            )
        )

    def open_device_mailbox(self, handle: bytes, greeting: bytes) -> bool:
        """Whether CUDA IPC works here: the memory can be opened, and holds what the caller wrote."""
        found = ctypes.create_string_buffer(len(greeting))
        with contextlib.suppress(DriverError):
            self._mailbox = self._device.import_memory(handle)
            self._device.copy(ctypes.addressof(found), self._mailbox, len(greeting))
            if found.raw != greeting:
                self._device.close_memory(self._mailbox)
        return found.raw == greeting

    def open_host_mailbox(self) -> None:
        self._host_mailbox = messages.HostMailbox(self._mailbox_descriptor)
        self._mailbox = self._host_mailbox.address
        self._device.pin(self._mailbox, self._host_mailbox.size)

    def hold(self, regions: Sequence[Region]) -> list[int]:
        """Keep room for these regions and no others. Returns where they are."""
        for region in self._copies.keys() - set(regions):
            self._copies.pop(region).free()
        for region in regions:
            if region not in self._copies:
                self._copies[region] = _Copy(self._device, region)
        return [self._copies[region].address for region in regions]

    def receive(self, address: int, size: int) -> None:
        self._device.copy(address, self._mailbox, size)

    def send(self, address: int, size: int) -> None:
        self._device.copy(self._mailbox, address, size)

    def load(self, number: int, plan: dict[str, Any], cubin: bytes, arch: str) -> None:
        self._launchers[number] = _launcher.Launcher(plan, cubin, arch, lambda: self._platform)

    def run(self, number: int, arguments: Sequence[Any], written: Sequence[Region]) -> list[Output]:
        self._prepare(written, poison=True)
        returned = self._launchers[number](*map(self._value, arguments))
        descriptions = [each.description for each in (returned if isinstance(returned, list) else [returned])]
        return [Output(address, dtype, both[: len(both) // 2]) for address, _, _, dtype, both in descriptions]

    def time(self, number: int, arguments: Sequence[Any], written: Sequence[Region], count: int) -> list[float]:
        """Milliseconds of each of `count` runs, from a cold L2."""
        device, launch, values = self._device, self._launchers[number], [*map(self._value, arguments)]
        self._events += [device.new_event() for _ in range(2 * count - len(self._events))]
        pairs = [self._events[2 * index : 2 * index + 2] for index in range(count)]
        device.clear_words(self._flush, self._flush_bytes // 4)
        for start, end in pairs:
            self._prepare(written, poison=False)
            device.clear_words(self._flush, self._flush_bytes // 4)
            device.record(start)
            launch(*values)
            device.record(end)
        device.synchronize()
        return [device.elapsed_ms(start, end) for start, end in pairs]

    def release(self) -> None:
        """Give the memory back now: the driver takes its time over a process that has ended."""
        self.hold(())
        for address in (self._flush, *(address for address, size in self._blocks if size)):
            self._device.free(address)
        if self._mailbox and self._host_mailbox is None:
            self._device.close_memory(self._mailbox)

    def _prepare(self, written: Sequence[Region], poison: bool) -> None:
        self._blocks_used, self._poison = 0, poison
        for region, copy in self._copies.items():
            copy.prepare(region in written)

    def _value(self, argument: Any) -> Any:
        if not isinstance(argument, View):
            return argument
        place = (_DLPACK_CPU, 0) if argument.region.on_host else (_DLPACK_CUDA, self._device.index)
        address = self._copies[argument.region].address + argument.offset
        return _Tensor((address, *place, argument.dtype, (*argument.shape, *argument.strides)))

    def _empty(self, shape: tuple[int, ...], dtype: str, index: int) -> _Tensor:
        size, position = math.prod(shape) * _item_size(dtype), self._blocks_used
        self._blocks_used += 1
        if position == len(self._blocks):
            self._blocks.append((0, 0))
        address, room = self._blocks[position]
        if size > room:
            self._blocks[position] = 0, 0
            if room:
                self._device.free(address)
            address = self._device.allocate(size)
            self._blocks[position] = address, size
        if self._poison:
            self._device.fill_bytes(address, _UNWRITTEN, size)
        strides = (math.prod(max(extent, 1) for extent in shape[axis + 1 :]) for axis in range(len(shape)))
        return _Tensor((address, _DLPACK_CUDA, index, dtype, (*shape, *strides)))


def serve(channel_descriptor: int, mailbox_descriptor: int, library: str, uuid: str) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the caller's to handle.
    faulthandler.enable()
    threading.Thread(target=_end_with_caller, args=(channel_descriptor, os.getppid()), daemon=True).start()
    channel = Connection(channel_descriptor)
    device = Driver(library).find(uuid)
    with device.current(), contextlib.suppress(EOFError):
        bench = _Bench(device, mailbox_descriptor)
        channel.send((messages.DONE, None))
        while True:
            request, *arguments = channel.recv()
            reply = _answer(device, getattr(bench, request), arguments)
            ctypes.CDLL(None).fflush(None)  # A failed device assert is printed through C's buffers.
            channel.send(reply)
    os._exit(0)


def _answer(device: Device, request: Any, arguments: Sequence[Any]) -> tuple[str, Any]:
    try:
        reply = messages.DONE, request(*arguments)
    except Exception as error:
        no_memory = isinstance(error, DriverError) and error.code == OUT_OF_MEMORY
        reply = messages.NO_MEMORY if no_memory else messages.REFUSED, f"{type(error).__name__}: {error}"
    try:
        device.synchronize()
    except DriverError as error:
        return messages.FAULT, str(error).partition(" in ")[0]
    return reply


def _end_with_caller(descriptor: int, caller: int) -> None:
    """Even while a candidate stalls. A fork of the caller may hold the socket open, hence the second test."""
    poller = select.poll()
    poller.register(descriptor, select.POLLHUP)
    while not poller.poll(500) and os.getppid() == caller:
        pass
    os._exit(0)
