"""The launcher's own checks, on arguments that have no memory: fake tensors, symbolic sizes. It needs no driver."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from tilelang_cutedsl.runtime import _launcher, hooks

ANY_SIZE = 1024
"""Stands for a size that nothing is known of."""
_ALIGNED_ADDRESS = 1 << 40
_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Tensor(NamedTuple):
    """Named as torch's is, since the launcher's messages give the class's name."""

    address: int
    device_type: int
    device_index: int
    dtype: str
    extents: tuple[int, ...]


def output_shapes(plan: Mapping[str, Any], arguments: Sequence[Any]) -> list[list[int]]:
    """Raises the ArgumentError that a launch would. Symbols count as their present values, and get no guards."""
    inputs = [param for index, param in enumerate(plan["params"]) if index not in plan["outputs"]]
    if not all(map(is_known, arguments)):
        plan = _with_static_checks_only(plan)
    described = [_described(value, inputs[at] if at < len(inputs) else {}) for at, value in enumerate(arguments)]
    kernels = [{"symbol": kernel["name"], **kernel} for kernel in plan["kernels"]]
    result = _launcher.Launcher({**plan, "kernels": kernels}, b"", "", _platform)(*described)
    return [[*each.extents[: len(each.extents) // 2]] for each in (result if isinstance(result, list) else [result])]


def is_known(value: Any) -> bool:
    """Whether it has a value now. One that depends on a tensor's contents has none."""
    parts = (*value.shape, *value.stride()) if isinstance(value, torch.Tensor) else (value,)
    return all(not isinstance(part, _SYMBOLS) or part.node.has_hint() for part in parts)


def present(value: Any, otherwise: int = ANY_SIZE) -> Any:
    """A symbol's value, or a tensor of plain sizes on the meta device. Call it with no fake mode active."""
    if isinstance(value, torch.Tensor):
        shape = [*map(present, value.shape)]
        strides = [*map(present, value.stride())] if is_known(value) else _contiguous(shape)
        return torch.empty_strided(shape, strides, dtype=value.dtype, device="meta")
    if not isinstance(value, _SYMBOLS):
        return value
    return value.node.pytype(value.node.hint if value.node.has_hint() else otherwise)


def _described(value: Any, param: Mapping[str, Any]) -> Any:
    if not isinstance(value, torch.Tensor):
        return present(value)
    declared = [size if isinstance(size, int) else ANY_SIZE for size in param.get("shape", ())]
    declared = [*declared[:-1], *(size // param["pack"] for size in declared[-1:]), *[ANY_SIZE] * value.dim()]
    extents = (*map(present, value.shape, declared), *map(present, value.stride()))
    address = _ALIGNED_ADDRESS + present(value.storage_offset(), 0) * value.element_size()
    kind = value.device.type if not value.is_meta else "cpu" if param.get("host_mapped") else "cuda"
    kind = hooks.DEVICE_TYPES.get(kind, 0) if not param.get("host_mapped") or kind != "cpu" else hooks.HOST
    return Tensor(address, kind, value.device.index or 0, str(value.dtype).removeprefix("torch."), extents)


def _with_static_checks_only(plan: Mapping[str, Any]) -> dict[str, Any]:
    def loosened(index: int, param: Mapping[str, Any]) -> Mapping[str, Any]:
        if param["kind"] != "tensor" or index in plan["outputs"]:
            return param
        shape = [size if isinstance(size, int) else ["size", index, dim] for dim, size in enumerate(param["shape"])]
        return {**param, "shape": shape, "strides": [["stride", index, dim] for dim in range(len(shape))]}

    return {**plan, "params": [loosened(*each) for each in enumerate(plan["params"])], "body": []}


def _contiguous(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]


@functools.cache
def _platform() -> object:
    def empty(shape: tuple[int, ...], dtype: str, device: int) -> Tensor:
        return Tensor(_ALIGNED_ADDRESS, hooks.DEVICE_TYPES["cuda"], device, dtype, (*shape, *_contiguous(shape)))

    return _launcher.open_platform(
        hooks.Hooks(
            driver="",
            tensor_type=Tensor,
            exchange_api=None,
            describe=lambda value: value if isinstance(value, Tensor) else None,
            current_stream=lambda _: 0,
            current_device=lambda: 0,
            dtype=str,
            empty=empty,
            empty_on_current_device=None,
        )
    )
