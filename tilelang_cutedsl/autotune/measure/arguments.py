"""A call's arguments as regions of memory and views of them, which keeps their strides, alignment and aliasing."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import torch

from tilelang_cutedsl.autotune.measure.card import Card
from tilelang_cutedsl.autotune.measure.messages import ALIGNMENT, Region, View
from tilelang_cutedsl.errors import ArgumentError


class Arguments:
    def __init__(self, values: Sequence[Any], card: Card) -> None:
        self._card = card
        self.values = [_as_tensor(value) for value in values]
        """Keeps the regions' memory alive."""
        tensors = {index: value for index, value in enumerate(self.values) if isinstance(value, torch.Tensor)}
        self.views: list[Any] = [value if index in tensors else _plain(value) for index, value in enumerate(values)]
        self.regions: list[Region] = []
        for members in _overlapping(tensors):
            group = [tensors[index] for index in members]
            start = group[0].data_ptr()
            region = Region(
                address=start,
                size=max(tensor.data_ptr() + _span(tensor) for tensor in group) - start,
                on_host=group[0].device.type != card.torch_device.type,
                version=sum(0 if tensor.is_inference() else tensor._version for tensor in group),
            )
            self.regions.append(region)
            for index, tensor in zip(members, group, strict=True):
                dtype = str(tensor.dtype).removeprefix("torch.")
                self.views[index] = View(region, tensor.data_ptr() - start, dtype, (*tensor.shape,), tensor.stride())

    def copy(self) -> list[Any]:
        """The same values in new memory, for the user's reference to do with as it likes."""
        rooms = {region: Room(region, self._card) for region in self.regions}
        device = self._card.device
        with device.current():
            device.synchronize()
            for region, room in rooms.items():
                device.copy(room.address, region.address, region.size)
            device.synchronize()
        return [rooms[view.region].tensor(view) if isinstance(view, View) else view for view in self.views]


class Room:
    """Memory in this process for a copy of a region."""

    def __init__(self, region: Region, card: Card) -> None:
        place = "cpu" if region.on_host else card.torch_device
        self._bytes = torch.empty(region.size + ALIGNMENT, dtype=torch.uint8, device=place)
        self._start = (region.address - self._bytes.data_ptr()) % ALIGNMENT
        self.address = self._bytes.data_ptr() + self._start

    def tensor(self, view: View) -> Any:
        tensor = torch.empty(0, dtype=getattr(torch, view.dtype), device=self._bytes.device)
        offset = (self._start + view.offset) // tensor.element_size()
        return tensor.set_(self._bytes.untyped_storage(), offset, view.shape, view.strides)


def _as_tensor(value: Any) -> Any:
    return torch.from_dlpack(value) if not isinstance(value, torch.Tensor) and hasattr(value, "__dlpack__") else value


def _plain(value: Any) -> Any:
    """The measuring process knows Python's own numbers only."""
    if value is None or type(value) is bool:
        return value
    if hasattr(value, "__index__"):
        return int(value)
    if hasattr(value, "__float__"):
        return float(value)
    if isinstance(value, ctypes.c_void_p):
        return value.value
    raise ArgumentError(f"a kernel takes tensors and numbers, not {type(value).__name__}")


def _span(tensor: Any) -> int:
    """Bytes from its first element to the end of its last."""
    if tensor.numel() == 0:
        return 0
    if tensor.data_ptr() == 0:
        raise ArgumentError(f"cannot tune on a {type(tensor).__name__} that has no memory of its own")
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size()


def _overlapping(tensors: dict[int, Any]) -> list[list[int]]:
    """The tensors' keys in groups that share memory, each in the order of addresses."""
    groups: list[list[int]] = []
    end = -1
    for index in sorted(tensors, key=lambda index: tensors[index].data_ptr()):
        start = tensors[index].data_ptr()
        if not groups or (start >= end and start != tensors[groups[-1][0]].data_ptr()):
            groups.append([])
        groups[-1].append(index)
        end = max(end, start + _span(tensors[index]))
    return groups
