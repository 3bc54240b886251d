"""What the stacks' cases share."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

DEVICE = "cuda"


def use_download(package: str | None = None) -> None:
    """Import from the downloaded files. Name a `package` that was taken without its `__init__.py`."""
    source = os.environ["SUITE_SOURCE"]
    if source not in sys.path:
        sys.path.insert(0, source)
    if package is not None and package not in sys.modules:
        stand_in(package, __path__=[str(Path(source, package))])


def stand_in(module: str, **names: Any) -> None:
    """A module that holds only these names, for a part of a server that was not downloaded."""
    vars(sys.modules.setdefault(module, ModuleType(module))).update(names)


def randn(*shape: int, dtype: torch.dtype = torch.bfloat16, scale: float = 1.0) -> torch.Tensor:
    return (torch.randn(shape, device=DEVICE) * scale).to(dtype)


def floats(*shape: int, scale: float = 1.0) -> torch.Tensor:
    return randn(*shape, dtype=torch.float32, scale=scale)


def uniform(low: float, high: float, *shape: int) -> torch.Tensor:
    return torch.rand(shape, device=DEVICE) * (high - low) + low


def unit_vectors(*shape: int) -> torch.Tensor:
    return torch.nn.functional.normalize(floats(*shape), dim=-1).bfloat16()


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """NaN, so that an element that a kernel leaves out fails a reference."""
    return torch.full(shape, torch.nan, dtype=dtype, device=DEVICE)


def integers(values: Sequence[Any]) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def offsets(lengths: Sequence[int]) -> torch.Tensor:
    return integers([0, *itertools.accumulate(lengths)])


def page_table(rows: int, pages_per_row: int) -> torch.Tensor:
    """Every one of `rows * pages_per_row` pages, once."""
    return torch.randperm(rows * pages_per_row, device=DEVICE).int().view(rows, pages_per_row)


def chunk_sums(values: torch.Tensor, chunk: int) -> torch.Tensor:
    """Running sums over the tokens of (batch, tokens, ...), which begin again at each chunk."""
    return torch.cat([part.cumsum(1) for part in values.split(chunk, dim=1)], dim=1)


def chunk_triangles(batch: int, tokens: int, heads: int, chunk: int, diagonal: int = 0) -> torch.Tensor:
    """Small values that tie each token to earlier ones of its chunk, and to itself unless `diagonal` is -1."""
    mask = torch.ones(chunk, chunk, device=DEVICE).tril(diagonal).repeat(tokens // chunk, 1)
    return floats(batch, tokens, heads, chunk, scale=0.05) * mask[:, None]


def chunk_inverses(batch: int, tokens: int, heads: int, chunk: int) -> torch.Tensor:
    """The same with ones on the diagonal, as the inverse of a delta rule's triangular system has."""
    identity = torch.eye(chunk, device=DEVICE).repeat(tokens // chunk, 1)
    return chunk_triangles(batch, tokens, heads, chunk, -1) + identity[:, None]


def with_gradients(
    function: Callable[..., Any], inputs: Sequence[torch.Tensor], cotangents: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """The function's results, then the gradient of each input."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    results = function(*leaves)
    results = [results] if isinstance(results, torch.Tensor) else list(results)
    cotangents = [cotangent.to(result.dtype) for cotangent, result in zip(cotangents, results, strict=True)]
    return [*results, *torch.autograd.grad(results, leaves, cotangents)]
