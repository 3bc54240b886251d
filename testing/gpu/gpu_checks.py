"""Inputs and comparisons that the GPU tests share."""

import tilelang
import torch


def dev(x):
    return x.to("cuda", copy=True)


def rng(seed=0):
    return torch.Generator().manual_seed(seed)


def same(got, want):
    torch.testing.assert_close(got.cpu(), want, rtol=0, atol=0, equal_nan=True)


def randn(*shape, dtype=torch.float32):
    return torch.randn(*shape, device="cuda").to(dtype)


def build(func):
    return tilelang.compile(func, out_idx=[-1])


def linear_inputs(m, n, k):
    return randn(m, k, dtype=torch.bfloat16), (randn(n, k) / k**0.5).bfloat16()


def linear_ref(x, w):
    return (x.float() @ w.float().T).bfloat16()


def assert_bf16_close(got, want):
    assert got.dtype == torch.bfloat16
    torch.testing.assert_close(got.float(), want.float(), rtol=2e-2, atol=2e-2)


def check_affine(kernel, scale=2.0, rows=33):
    x = randn(rows, 256)
    torch.testing.assert_close(kernel(x), x * scale + 1)


def check_linear(kernel, m, n, k):
    x, w = linear_inputs(m, n, k)
    torch.testing.assert_close(kernel(x, w).float(), x.float() @ w.float().T, rtol=2e-2, atol=2e-2)
