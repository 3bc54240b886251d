"""The CuTeDSL functions that emitted kernels call, as `tl.<name>`.

The core is listed here. Each op family is a module whose `__all__` joins this namespace.
"""

from __future__ import annotations

import importlib
import pkgutil
from typing import Any

from tilelang_cutedsl.compat.cutedsl import name_kernel
from tilelang_cutedsl.device.compilation import build
from tilelang_cutedsl.device.core.control import Predicated as predicated
from tilelang_cutedsl.device.core.control import loop, thread_return
from tilelang_cutedsl.device.core.indices import block_dim, block_idx, grid_dim, thread_idx
from tilelang_cutedsl.device.core.interop import (
    dsl_type,
    fake_grid,
    fake_scalar,
    fake_tensor,
    scalar_argument,
    tensor_argument,
    tensor_map_argument,
    to_dsl,
)
from tilelang_cutedsl.device.core.overflow import wrapped
from tilelang_cutedsl.device.core.pointers import dynamic_shared, generic_address, local, pointer_at, shared, variable
from tilelang_cutedsl.device.core.staging import kernel_body
from tilelang_cutedsl.device.core.trace import Target, source_line
from tilelang_cutedsl.device.core.trace import numbered as _numbered  # noqa: F401 - for the compiler's own checks
from tilelang_cutedsl.device.core.values import TYPES, constant
from tilelang_cutedsl.device.core.vectors import broadcast, ramp, reinterpret, select, shuffle, vector
from tilelang_cutedsl.device.numeric.operators import div, rem

__all__ = [
    "Target",
    "block_dim",
    "block_idx",
    "broadcast",
    "build",
    "constant",
    "div",
    "dsl_type",
    "dynamic_shared",
    "fake_grid",
    "fake_scalar",
    "fake_tensor",
    "generic_address",
    "grid_dim",
    "kernel_body",
    "local",
    "loop",
    "name_kernel",
    "pointer_at",
    "predicated",
    "ramp",
    "reinterpret",
    "rem",
    "scalar_argument",
    "select",
    "shared",
    "shuffle",
    "source_line",
    "tensor_argument",
    "tensor_map_argument",
    "thread_idx",
    "thread_return",
    "to_dsl",
    "variable",
    "vector",
    "wrapped",
]


def _families() -> dict[str, Any]:
    names: dict[str, Any] = dict(TYPES)
    for family in pkgutil.walk_packages(__path__, f"{__name__}."):
        module = importlib.import_module(family.name)
        for name in getattr(module, "__all__", ()):
            if name in names or name in __all__:
                raise ImportError(f"two device modules define tl.{name}")
            names[name] = getattr(module, name)
    return names


globals().update(_families())
