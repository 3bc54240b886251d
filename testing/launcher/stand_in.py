"""Runs the real launcher on CPU tensors, against the recording driver in stand_in.c."""

import ctypes
import dataclasses
import functools
import importlib.util
import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import torch

from tilelang_cutedsl.runtime import _launcher, hooks

HOST_MAPPING = 1 << 30
CAPSULE_NAME = b"dlpack_exchange_api"


def package_dir(name):
    return Path(importlib.util.find_spec(name).origin).parent


def build_library(folder):
    library = Path(folder) / "libstand_in.so"
    includes = [package_dir("tilelang") / "src/cuda/stubs/vendor", package_dir("tvm_ffi") / "include"]
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-shared", "-fPIC", *(f"-I{path}" for path in includes), source, "-o", library], check=True)
    return library


class StandIn:
    def __init__(self, library):
        self.path = str(library)
        self.c = c = ctypes.CDLL(self.path)
        c.take_journal.restype = ctypes.c_char_p
        c.wrap_exchange_api.restype = c.get_stream.restype = ctypes.c_size_t
        c.wrap_exchange_api.argtypes = c.device_type_of.argtypes = c.device_index_of.argtypes = [ctypes.c_size_t]
        c.place.argtypes = [ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int]
        c.reset()
        c.set_context(0)
        self.current_device = 0
        self.allocated = []

    def hooks(self, fast=True):
        return dataclasses.replace(
            hooks.torch_hooks(),
            driver=self.path,
            exchange_api=self._exchange_api() if fast else None,
            describe=self._describe,
            current_stream=self.c.get_stream,
            current_device=functools.partial(getattr, self, "current_device"),
            empty=self._empty,
            empty_on_current_device=self._empty_here if fast else None,
        )

    def connector(self, fast=True):
        platform = _launcher.open_platform(self.hooks(fast))
        return lambda: platform

    def place(self, tensor, device, pinned=False):
        """Make a tensor look as if it were on `device`."""
        device = torch.device(device)
        self.c.place(tensor.data_ptr(), 2 if device.type == "cuda" else 1, device.index or 0, pinned)
        return tensor

    def fail(self, call, code):
        (ctypes.c_char * 64).in_dll(self.c, "failing_call").value = call.encode()
        ctypes.c_int.in_dll(self.c, "failure").value = code

    def capture(self, stream):
        self.c.set_stream(stream)
        ctypes.c_size_t.in_dll(self.c, "capturing_stream").value = stream

    def stop_recording(self):
        ctypes.c_int.in_dll(self.c, "recording").value = 0

    def events(self, call=None):
        """What the driver was asked to do since the last time."""
        events = [SimpleNamespace(**json.loads(line)) for line in self.c.take_journal().splitlines()]
        for event in events:
            if event.call == "launch":
                event.params = [int.from_bytes(bytes.fromhex(param), "little") for param in event.params]
        return [event for event in events if call in (None, event.call)]

    def launches(self):
        return self.events("launch")

    def launch(self):
        (launch,) = self.launches()
        return launch

    def _exchange_api(self):
        read = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)
        make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_size_t, ctypes.c_char_p, ctypes.c_void_p)
        real = read(("PyCapsule_GetPointer", ctypes.pythonapi))(torch.Tensor.__dlpack_c_exchange_api__, CAPSULE_NAME)
        return make(("PyCapsule_New", ctypes.pythonapi))(self.c.wrap_exchange_api(real), CAPSULE_NAME, None)

    def _describe(self, value):
        if (description := hooks.describe(value)) is None:
            return None
        address, _, _, *rest = description
        return address, self.c.device_type_of(address), self.c.device_index_of(address), *rest

    def _empty(self, shape, dtype, device):
        self.allocated.append((shape, dtype, device))
        return torch.empty(shape, dtype=dtype)

    def _empty_here(self, shape, strides, dtype):
        self.allocated.append((shape, dtype, self.current_device))
        return torch._C._dynamo.guards._empty_strided_cpu(shape, strides, dtype)
