"""Keeps a process forkable: a child cannot use CUDA once its parent has initialised the driver.

Importing TileLang and collecting the suites both ask about the card. A throwaway child asks the driver once, and its
answers stand in for the real queries until `release`.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import multiprocessing
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

H100 = {
    "name": "NVIDIA H100 (pretended)",
    "major": 9,
    "minor": 0,
    "multi_processor_count": 132,
    "total_memory": 80 << 30,
    "shared_memory_per_block": 49152,
    "shared_memory_per_block_optin": 232448,
    "shared_memory_per_multiprocessor": 233472,
    "warp_size": 32,
    "max_threads_per_multi_processor": 2048,
    "regs_per_multiprocessor": 65536,
    "L2_cache_size": 50 << 20,
}
_CUDA_ERROR_NOT_INITIALIZED = 3
_DLPACK_CUDA = 2
_TVM_EXISTS, _TVM_COMPUTE_VERSION = 0, 4
_replaced: list[tuple[Any, str, Any]] = []


def driver_is_initialised() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_ERROR_NOT_INITIALIZED)


def probe() -> dict[str, Any] | None:
    """The properties of the first card, if there is one."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    if (child := os.fork()) == 0:
        with contextlib.suppress(BaseException):
            properties = torch.cuda.get_device_properties(0)
            values = {name: getattr(properties, name) for name in dir(properties) if not name.startswith("_")}
            sender.send({name: value for name, value in values.items() if isinstance(value, int | str)})
        os._exit(0)
    sender.close()
    try:
        return dict(receiver.recv())
    except EOFError:
        return None
    finally:
        os.waitpid(child, 0)


def answer_torch(card: dict[str, Any] | None) -> None:
    answers: dict[str, Any] = {"is_available": card is not None}
    if card is not None:
        answers.update(
            device_count=1,
            current_device=0,
            get_device_name=card["name"],
            get_device_capability=(card["major"], card["minor"]),
            get_device_properties=SimpleNamespace(**card),
        )
    for name, answer in answers.items():
        _replace(torch.cuda, name, lambda *_, answer=answer, **__: answer)


def answer_tvm(card: dict[str, Any]) -> None:
    from tilelang import tvm

    answers = {_TVM_EXISTS: 1, _TVM_COMPUTE_VERSION: f"{card['major']}.{card['minor']}"}
    ask = tvm.runtime.Device._GetDeviceAttr

    def attribute(device: Any, kind: int, index: int, which: int) -> Any:
        known = (kind, index) == (_DLPACK_CUDA, 0) and which in answers
        return answers[which] if known else ask(device, kind, index, which)

    _replace(tvm.runtime.Device, "_GetDeviceAttr", attribute)


def answer_triton(card: dict[str, Any]) -> None:
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    target = GPUTarget("cuda", card["major"] * 10 + card["minor"], card["warp_size"])
    properties = {
        "max_shared_mem": card["shared_memory_per_block_optin"],
        "multiprocessor_count": card["multi_processor_count"],
    }
    utilities = SimpleNamespace(get_device_properties=lambda index: properties)
    _replaced.append((driver, "_active", None))  # Triton makes its own driver when it finds none
    driver.set_active(SimpleNamespace(get_current_target=lambda: target, utils=utilities))


def release() -> None:
    """Let queries reach the driver again."""
    while _replaced:
        setattr(*_replaced.pop())


def _replace(owner: Any, name: str, answer: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def query(*args: Any, **kwargs: Any) -> Any:
        # Modules that import this function by name keep it after `release`.
        return (answer if _replaced and not torch.cuda.is_initialized() else original)(*args, **kwargs)

    _replaced.append((owner, name, original))
    setattr(owner, name, query)
