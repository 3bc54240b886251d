"""Inputs of DeepSeek-V4's hyper-connections (mHC), for which vLLM and SGLang each have kernels."""

from __future__ import annotations

from typing import NamedTuple

import torch

from benchmarks.stacks.common import floats, randn, uniform

STREAMS, MIXES = 4, 24
NORM_EPSILON = 1e-6


class Constants(NamedTuple):
    rms_eps: float = 1e-6
    pre_eps: float = 1e-6
    sinkhorn_eps: float = 1e-6
    post_scale: float = 2.0
    sinkhorn_repeat: int = 20


class Pre(NamedTuple):
    """What comes before a sublayer."""

    residual: torch.Tensor
    weight: torch.Tensor
    scale: torch.Tensor
    base: torch.Tensor


class Post(NamedTuple):
    """What comes after it."""

    x: torch.Tensor
    residual: torch.Tensor
    post: torch.Tensor
    comb: torch.Tensor


def pre_inputs(tokens: int, hidden: int) -> Pre:
    weight = floats(MIXES, STREAMS * hidden, scale=(STREAMS * hidden) ** -0.5)
    return Pre(randn(tokens, STREAMS, hidden), weight, uniform(0.5, 1, 3), floats(MIXES, scale=0.5))


def post_inputs(tokens: int, hidden: int) -> Post:
    post, comb = uniform(0, 2, tokens, STREAMS, 1), floats(tokens, STREAMS, STREAMS).softmax(-1)
    return Post(randn(tokens, hidden), randn(tokens, STREAMS, hidden), post, comb)


def projection(x: torch.Tensor, weight: torch.Tensor, splits: int = 1) -> tuple[torch.Tensor, torch.Tensor]:
    """Each split's share of `x @ weight.T` and of the sum of squares."""
    x = x.float().flatten(1).unflatten(1, (splits, -1))
    products = torch.einsum("tsk,msk->stm", x, weight.unflatten(1, (splits, -1)))
    return products.contiguous(), x.square().sum(-1).T.contiguous()


def rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.rms_norm(x.float(), x.shape[-1:], weight.float(), NORM_EPSILON)
