"""Copies of a call's arguments that a kernel cannot tell from the originals."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

_ALIGNMENT = 256


class _Span(NamedTuple):
    """The addresses from a tensor's first element to the end of its last."""

    start: int
    stop: int
    key: int


def copy_tensors(tensors: Mapping[int, Any]) -> dict[int, Any]:
    """Strides and alignment are kept, and tensors that overlap get copies that overlap in the same way.

    Of a large storage, only the parts that the tensors span are copied.
    """
    copies = {key: tensor for key, tensor in tensors.items() if not tensor.numel()}
    for device in {tensor.device for tensor in tensors.values()}:
        spans = [_span(key, tensor) for key, tensor in tensors.items() if tensor.device == device and tensor.numel()]
        for group in _overlapping(spans):
            copies.update(_copy_together(group, tensors))
    return copies


def rest_of_storage(tensor: Any) -> Any:
    """A flat view of all that a kernel could reach from the tensor's address, given as a bare pointer."""
    count = tensor.untyped_storage().nbytes() // tensor.element_size() - tensor.storage_offset()
    return tensor.as_strided((count,), (1,))


def _span(key: int, tensor: Any) -> _Span:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return _Span(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size(), key)


def _overlapping(spans: list[_Span]) -> Iterator[list[_Span]]:
    group: list[_Span] = []
    for span in sorted(spans):
        if group and all(span.start >= other.stop for other in group):
            yield group
            group = []
        group.append(span)
    if group:
        yield group


def _copy_together(group: list[_Span], tensors: Mapping[int, Any]) -> Iterator[tuple[int, Any]]:
    start, first = group[0].start, tensors[group[0].key]
    size = max(span.stop for span in group) - start + _ALIGNMENT
    block = torch.empty(size, dtype=torch.uint8, device=first.device, pin_memory=first.is_pinned())
    padding = (start - block.data_ptr()) % _ALIGNMENT
    for span in group:
        tensor, offset, length = tensors[span.key], padding + span.start - start, span.stop - span.start
        source = _view(tensor, torch.uint8, tensor.storage_offset() * tensor.element_size(), (length,), (1,))
        block[offset : offset + length].copy_(source)
        yield span.key, _view(block, tensor.dtype, offset // tensor.element_size(), tensor.shape, tensor.stride())


def _view(owner: Any, dtype: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    return torch.empty(0, dtype=dtype, device=owner.device).set_(owner.untyped_storage(), offset, shape, strides)
