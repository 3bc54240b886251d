"""Keeps DLPack exports until the kernels that use them have run. Their producer may reuse the memory at once."""

from __future__ import annotations

import ctypes
import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_CAPTURE_MODE_RELAXED = 2
_room = threading.Semaphore(16)
"""An export may be a copy, so the host may run only this many such launches ahead of the GPU."""
_captured: list[object] = []
"""A CUDA graph may use their addresses for ever."""


def hold(exports: list[Any], device: int) -> None:
    """Call this after a launch on the device's current stream."""
    import torch

    if not torch.cuda.is_initialized():
        return
    with torch.cuda.device(device):
        if torch.cuda.is_current_stream_capturing():
            _captured.append(exports)
            return
        done = torch.cuda.Event(blocking=True)
        done.record()
    _room.acquire()
    try:
        _waiter().submit(_release_after, done, exports)
    except RuntimeError:  # Python is shutting down, or has no more threads.
        _release_after(done, exports)


def _release_after(done: Any, exports: list[Any]) -> None:
    try:
        done.synchronize()
    finally:
        exports.clear()
        _room.release()


@functools.cache
def _waiter() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "tilelang-cutedsl-exports", initializer=_stay_out_of_captures)


def _stay_out_of_captures() -> None:
    """Or a wait on this thread would spoil a graph that another is capturing."""
    ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_CAPTURE_MODE_RELAXED)))
