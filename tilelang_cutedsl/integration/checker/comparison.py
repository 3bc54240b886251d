"""Whether two results differ by more than summing in another order explains."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch

TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
NEIGHBOUR_SHARE = 0.01
"""The part of an FP8 or FP4 tensor that may have been rounded to the next value."""

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_FP4_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_FP4_VALUES = (*_FP4_MAGNITUDES, *(-magnitude for magnitude in _FP4_MAGNITUDES))


@dataclass(frozen=True)
class Difference:
    index: tuple[int, ...]
    """Of the first element that is out of tolerance. Sub-byte elements are counted one by one."""
    ours: float
    theirs: float
    count: int
    total: int
    tolerance: str

    def __str__(self) -> str:
        return (
            f"at {list(self.index)} is {self.ours!r} here and {self.theirs!r} under the CUDA backend; "
            f"{self.count} of its {self.total} elements differ (tolerance: {self.tolerance})"
        )


def compare(ours: Any, theirs: Any, dtype: str) -> Difference | None:
    """`dtype` is TileLang's name for the elements, which tells what packed bytes hold."""
    pack = 2 if dtype.startswith(("float4_", "int4", "uint4")) else 1
    ours_bits, theirs_bits = (_bits(tensor, pack) for tensor in (ours, theirs))
    places = (ours_bits != theirs_bits).flatten().nonzero().flatten()
    if not len(places):
        return None
    a, b = (bits.flatten()[places] for bits in (ours_bits, theirs_bits))
    if dtype.startswith("float4_"):
        a, b, wrong, tolerance = _beyond_neighbours(a, b, torch.tensor(_FP4_VALUES), ours_bits.numel())
    elif pack == 1 and ours.dtype in TOLERANCES:
        a, b, wrong, tolerance = _beyond_tolerance(a.view(ours.dtype), b.view(ours.dtype))
    elif pack == 1 and ours.dtype.is_floating_point and ours.element_size() == 1:
        values = torch.arange(256).to(torch.uint8).view(ours.dtype).float()
        a, b, wrong, tolerance = _beyond_neighbours(a, b, values, ours_bits.numel())
    else:
        wrong, tolerance = torch.ones_like(places, dtype=torch.bool), "none"
    if not (count := int(wrong.sum())):
        return None
    first = int(wrong.to(torch.uint8).argmax())
    shown = [_number(values[first], ours.dtype, dtype) for values in (a, b)]
    return Difference(
        _index(int(places[first]), ours_bits.shape), shown[0], shown[1], count, ours_bits.numel(), tolerance
    )


def _bits(tensor: Any, pack: int) -> Any:
    bits = tensor.view(_INTEGERS[tensor.element_size()])
    if pack == 1:
        return bits
    octets = torch.atleast_1d(bits).contiguous().view(torch.uint8)
    return torch.stack([octets & 15, octets >> 4], dim=-1).flatten(-2)


def _beyond_tolerance(a: Any, b: Any) -> tuple[Any, Any, Any, str]:
    """A sum that cancels keeps the error of its terms, so small values are held to the size of typical ones.

    Only elements whose bits differ arrive here, so padding and unwritten parts cannot inflate what is typical.
    """
    relative, a, b = TOLERANCES[a.dtype], a.double(), b.double()
    finite = a.isfinite() & b.isfinite()
    typical = float(b[finite].abs().median()) if finite.any() else 0.0
    close = (a - b).abs() <= relative * b.abs().clamp(min=typical)
    wrong = ~(finite & close | a.isnan() & b.isnan())
    return a, b, wrong, f"{relative:g} of the value, or of {typical:.3g} if that is larger"


def _beyond_neighbours(a: Any, b: Any, values: Any, total: int) -> tuple[Any, Any, Any, str]:
    """Another order moves a few sums across a rounding boundary. Wrong rounding moves many."""
    values = values.to(a.device)
    a, b, ladder = values[a.long() & 255], values[b.long() & 255], values[values.isfinite()].unique()
    wrong = (a != b) & ~(a.isnan() & b.isnan())
    neighbours = a.isfinite() & b.isfinite() & ((torch.bucketize(a, ladder) - torch.bucketize(b, ladder)).abs() == 1)
    if neighbours.sum() <= math.ceil(NEIGHBOUR_SHARE * total):
        wrong &= ~neighbours
    return a, b, wrong, f"the next value, in {NEIGHBOUR_SHARE:.0%} of the elements"


def _number(element: Any, torch_dtype: Any, dtype: str) -> Any:
    if element.is_floating_point() or dtype.startswith("uint4"):
        return element.item()
    if dtype.startswith("int4"):
        return (element.item() ^ 8) - 8
    return element.cpu().view(torch_dtype).item()


def _index(position: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(position // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape))
