"""What the launcher needs to know about each device function."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilelang_cutedsl.artifact import KernelInfo
from tilelang_cutedsl.errors import ToolchainError
from tilelang_cutedsl.host.access import Access, pointer_accesses
from tilelang_cutedsl.host.dtypes import bits_of

_DESCRIPTOR_BYTES = 128


@dataclass(frozen=True)
class DeviceKernel:
    name: str
    entry: dict[str, Any]
    """Its entry in the plan."""
    launch_tags: tuple[str, ...]
    """What the arguments of a launch that follow the kernel's own mean."""
    accesses: list[Access]


def is_descriptor(var: Any) -> bool:
    return getattr(var.type_annotation, "storage_scope", None) == "grid_constant"


def param_sizes(func: Any) -> tuple[int, ...]:
    """Bytes of each of a device function's parameters."""
    return tuple(_DESCRIPTOR_BYTES if is_descriptor(var) else (bits_of(var.dtype) + 7) // 8 for var in func.params)


def read_kernels(device_mod: Any, compiled: Sequence[KernelInfo]) -> list[DeviceKernel]:
    infos = {info.name: info for info in compiled}
    functions = {str(func.attrs["global_symbol"]): func for func in device_mod.functions.values()}
    return [_read_kernel(name, functions[name], infos.get(name)) for name in sorted(functions)]


def _read_kernel(name: str, func: Any, info: KernelInfo | None) -> DeviceKernel:
    if info is None:
        raise ToolchainError(f"the compiled code has no kernel {name!r}")
    if tuple(info.param_sizes) != (sizes := param_sizes(func)):
        raise ToolchainError(
            f"the compiled kernel {name!r} takes parameters of {list(info.param_sizes)} bytes, "
            f"but its launch passes {list(sizes)}"
        )
    attrs = func.attrs
    entry = {
        "name": name,
        "symbol": info.symbol,
        "param_sizes": list(sizes),
        "cluster": [max(int(size), 1) for size in attrs.get("cluster_dims", (1, 1, 1))],
        "cooperative": bool(attrs.get("use_cooperative_groups", 0)),
        "dependent": bool(attrs.get("has_cuda_pdl_sync", 0)),
    }
    tags = tuple(str(tag) for tag in attrs["tirx.kernel_launch_params"])
    return DeviceKernel(name, entry, tags, pointer_accesses(func))
