"""What the native launcher needs from torch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tilelang_cutedsl.errors import SetupError
from tilelang_cutedsl.runtime import _launcher, exports

HOST = 1
DEVICE_TYPES = {"cpu": HOST, "cuda": 2}
"""As DLPack numbers them."""

Description = tuple[int, int, int, str, tuple[int, ...]] | tuple[int, int, int, str, tuple[int, ...], object]
"""A tensor's address, DLPack device type, device index, dtype, sizes followed by strides, and any export to hold."""


def storage_of(tensor: Any) -> tuple[int, int]:
    """Where it starts and ends."""
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


@dataclass(frozen=True)
class Hooks:
    driver: str
    """Its library. With none, a call checks its arguments and launches nothing."""
    tensor_type: type
    exchange_api: object
    """DLPack's C functions. Without them, `describe` and `current_stream` do the same more slowly."""
    describe: Callable[[Any], Description | None]
    current_stream: Callable[[int], int]
    current_device: Callable[[], int]
    dtype: Callable[[str], Any]
    empty: Callable[[tuple[int, ...], Any, int], Any]
    empty_on_current_device: Callable[[tuple[int, ...], tuple[int, ...], Any], Any] | None
    """Takes sizes, strides and a dtype."""
    hold: Callable[[list[Any], int], None] = exports.hold
    """Takes a launch's exports and its device."""
    storage: Callable[[Any], tuple[int, int]] = storage_of


def describe(value: Any) -> Description | None:
    import torch

    is_export = not isinstance(value, torch.Tensor)
    if is_export:
        if not hasattr(value, "__dlpack__"):
            return None
        value = torch.from_dlpack(value)
    device, dtype = value.device, str(value.dtype).removeprefix("torch.")
    extents = (*value.shape, *value.stride())
    address = value.data_ptr()
    if address == value.storage_offset() * value.element_size():  # The storage is fake, or was freed as FSDP does.
        address = 0
    description = address, DEVICE_TYPES.get(device.type, 0), device.index or 0, dtype, extents
    return (*description, value) if is_export else description


def torch_dtype(name: str) -> Any:
    import torch

    # Before torch had a dtype for pairs of FP4 values, TileLang returned them as int8.
    return torch.int8 if name == "float4_e2m1fn_x2" and not hasattr(torch, name) else getattr(torch, name)


def torch_hooks() -> Hooks:
    import torch

    # The private functions are the ones that torch.compile's generated code calls; each has a public fallback.
    guards = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
    return Hooks(
        driver="libcuda.so.1",
        tensor_type=torch.Tensor,
        exchange_api=getattr(torch.Tensor, "__dlpack_c_exchange_api__", None),
        describe=describe,
        current_stream=getattr(
            torch._C, "_cuda_getCurrentRawStream", lambda i: torch.cuda.current_stream(i).cuda_stream
        ),
        current_device=getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device),
        dtype=torch_dtype,
        # Not DLPack's allocator: its tensors cannot be resized, and `record_stream` silently ignores them.
        empty=lambda shape, dtype, index: torch.empty(shape, dtype=dtype, device=torch.device("cuda", index)),
        empty_on_current_device=getattr(guards, "_empty_strided_cuda", None),
    )


@functools.cache
def connect() -> object:
    """The process's link to the driver and torch."""
    import torch

    platform = _launcher.open_platform(torch_hooks())
    if not torch.cuda.is_available():
        raise SetupError(f"launching needs a torch that can use the GPU, and torch {torch.__version__} here cannot")
    torch.cuda.init()
    return platform
