"""The GPU that a tuning is for, as the caller's process sees it."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from tilelang_cutedsl.autotune.measure.driver import Device, Driver
from tilelang_cutedsl.errors import SetupError

_FOR_A_CONTEXT = 2 << 30
"""More than the measuring process needs before it has any tensors."""


@dataclass(frozen=True)
class Card:
    device: Device
    torch_device: Any

    @property
    def model(self) -> str:
        """Cards of one name differ in size, and so do the slices of one card."""
        return f"{self.device.name}, {self.device.attribute('processors')} SMs"

    def is_capturing(self) -> bool:
        if self.torch_device.type != "cuda":
            return False
        with torch.cuda.device(self.torch_device):
            return torch.cuda.is_current_stream_capturing()

    def make_room(self, size: int) -> None:
        """Another process cannot use the memory that torch keeps for later."""
        with self.device.current():
            if self.device.free_bytes() < size + _FOR_A_CONTEXT:
                torch.cuda.empty_cache()


def find(index: int | None = None) -> Card | None:
    """The card with torch's `index`, by default the current one."""
    if torch.version.hip is not None or not torch.cuda.is_available():
        return None
    if index is not None and index not in range(count := torch.cuda.device_count()):
        raise SetupError(f"there is no GPU {index!r} to tune on; torch sees {count}, counted from 0")
    return _card(torch.cuda.current_device() if index is None else index)


@functools.cache
def _card(index: int) -> Card:
    return Card(Device(Driver("libcuda.so.1"), index), torch.device("cuda", index))


def holding(values: Iterable[Any]) -> Card | None:
    """That of the tensors among `values`, or else the current one."""
    on_cards = (value for value in values if isinstance(value, torch.Tensor) and value.is_cuda)
    return find(next((tensor.device.index for tensor in on_cards), None))
