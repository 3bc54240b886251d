"""The CUDA driver, as far as measuring needs it.

The measuring process starts for every tuning and again after every fault, so it does without torch's seconds of import.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from ctypes import c_float, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from typing import Any

from tilelang_cutedsl.errors import LaunchError

OUT_OF_MEMORY = 2
_ATTRIBUTES = {"threads": 1, "registers": 12, "processors": 16, "l2_bytes": 38, "shared_bytes": 97}
_IPC_LAZY_PEER_ACCESS = 1
_HOST_DEVICE_MAP = 2


class _IpcHandle(ctypes.Structure):
    _fields_ = (("reserved", c_ubyte * 64),)


_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorName": (c_int, c_void_p),
    "cuDeviceGet": (c_void_p, c_int),
    "cuDeviceGetCount": (c_void_p,),
    "cuDeviceGetName": (c_void_p, c_int, c_int),
    "cuDeviceGetUuid_v2": (c_void_p, c_int),
    "cuDeviceGetAttribute": (c_void_p, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (c_void_p, c_int),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxPopCurrent_v2": (c_void_p,),
    "cuCtxSynchronize": (),
    "cuMemGetInfo_v2": (c_void_p, c_void_p),
    "cuMemAlloc_v2": (c_void_p, c_size_t),
    "cuMemFree_v2": (c_uint64,),
    "cuMemHostAlloc": (c_void_p, c_size_t, c_uint),
    "cuMemFreeHost": (c_void_p,),
    "cuMemHostRegister_v2": (c_void_p, c_size_t, c_uint),
    "cuMemHostUnregister": (c_void_p,),
    "cuMemcpy": (c_uint64, c_uint64, c_size_t),
    "cuMemsetD8Async": (c_uint64, c_ubyte, c_size_t, c_void_p),
    "cuMemsetD32Async": (c_uint64, c_uint, c_size_t, c_void_p),
    "cuIpcGetMemHandle": (c_void_p, c_uint64),
    "cuIpcOpenMemHandle_v2": (c_void_p, _IpcHandle, c_uint),
    "cuIpcCloseMemHandle": (c_uint64,),
    "cuEventCreate": (c_void_p, c_uint),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventElapsedTime": (c_void_p, c_void_p, c_void_p),
}


class DriverError(LaunchError):
    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class Driver:
    def __init__(self, library: str) -> None:
        self.library = library
        loaded = ctypes.CDLL(library)
        self._functions = {name: getattr(loaded, name) for name in _PROTOTYPES}
        for name, function in self._functions.items():
            function.argtypes = _PROTOTYPES[name]
        self.call("cuInit", 0)

    def call(self, name: str, *arguments: Any) -> None:
        if code := self._functions[name](*arguments):
            text = ctypes.c_char_p()
            self._functions["cuGetErrorName"](code, ctypes.byref(text))
            raise DriverError(f"{text.value.decode() if text.value else f'CUDA error {code}'} in {name}", code)

    def get(self, kind: Any, name: str, *arguments: Any) -> Any:
        """What a function stores through its first parameter."""
        result = kind()
        self.call(name, ctypes.byref(result), *arguments)
        return getattr(result, "value", result)

    def find(self, uuid: str) -> Device:
        for index in range(self.get(c_int, "cuDeviceGetCount")):
            if (device := Device(self, index)).uuid == uuid:
                return device
        raise LaunchError(f"the GPU {uuid} is not visible; was CUDA_VISIBLE_DEVICES changed after CUDA started?")


class Device:
    """One GPU. Memory and events need its context to be current; work goes to the default stream."""

    def __init__(self, driver: Driver, index: int) -> None:
        self.driver, self.index = driver, index
        self._handle = driver.get(c_int, "cuDeviceGet", index)
        self.uuid = bytes(driver.get(c_ubyte * 16, "cuDeviceGetUuid_v2", self._handle)).hex()
        self.name: str = driver.get(ctypes.c_char * 256, "cuDeviceGetName", 256, self._handle).decode(errors="replace")

    def attribute(self, name: str) -> int:
        return self.driver.get(c_int, "cuDeviceGetAttribute", _ATTRIBUTES[name], self._handle)

    @functools.cached_property
    def _context(self) -> int:
        return self.driver.get(c_void_p, "cuDevicePrimaryCtxRetain", self._handle)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        self.driver.call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            self.driver.get(c_void_p, "cuCtxPopCurrent_v2")

    def synchronize(self) -> None:
        self.driver.call("cuCtxSynchronize")

    def free_bytes(self) -> int:
        return self.driver.get(c_size_t, "cuMemGetInfo_v2", ctypes.byref(c_size_t()))

    def allocate(self, size: int, on_host: bool = False) -> int:
        try:
            if on_host:
                return self.driver.get(c_void_p, "cuMemHostAlloc", max(size, 1), _HOST_DEVICE_MAP)
            return self.driver.get(c_uint64, "cuMemAlloc_v2", max(size, 1))
        except DriverError as error:
            raise DriverError(f"cannot allocate {size:,} bytes: {error}", error.code) from None

    def free(self, address: int, on_host: bool = False) -> None:
        self.driver.call("cuMemFreeHost" if on_host else "cuMemFree_v2", address)

    def pin(self, address: int, size: int) -> bool:
        """Make copies to and from this host memory several times faster, where the system allows it."""
        with contextlib.suppress(DriverError):
            self.driver.call("cuMemHostRegister_v2", address, size, 0)
            return True
        return False

    def unpin(self, address: int) -> None:
        self.driver.call("cuMemHostUnregister", address)

    def copy(self, target: int, source: int, size: int) -> None:
        """Between host or device addresses. It may still be running on return."""
        if size:
            self.driver.call("cuMemcpy", target, source, size)

    def fill_bytes(self, address: int, value: int, size: int) -> None:
        if size:
            self.driver.call("cuMemsetD8Async", address, value, size, None)

    def clear_words(self, address: int, count: int) -> None:
        self.driver.call("cuMemsetD32Async", address, 0, count, None)

    def export_memory(self, address: int) -> bytes:
        return bytes(self.driver.get(_IpcHandle, "cuIpcGetMemHandle", address))

    def import_memory(self, handle: bytes) -> int:
        return self.driver.get(
            c_uint64, "cuIpcOpenMemHandle_v2", _IpcHandle.from_buffer_copy(handle), _IPC_LAZY_PEER_ACCESS
        )

    def close_memory(self, address: int) -> None:
        self.driver.call("cuIpcCloseMemHandle", address)

    def new_event(self) -> int:
        return self.driver.get(c_void_p, "cuEventCreate", 0)

    def record(self, event: int) -> None:
        self.driver.call("cuEventRecord", event, None)

    def elapsed_ms(self, start: int, end: int) -> float:
        return self.driver.get(c_float, "cuEventElapsedTime", start, end)
