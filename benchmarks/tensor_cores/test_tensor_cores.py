"""GEMM and attention kernels, as a suite for the runner: `python -m benchmarks.suite bench tensor-cores`.

Every case checks its result against torch before it is timed, so backends that pass agree with each other.
"""

import importlib.util
import itertools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import tilelang
import tilelang.language as T
import torch

from benchmarks import kernels

pytestmark = pytest.mark.benchmark
DEVICE = "cuda"
Timed = Callable[[Callable[[], Any], float], None]


@pytest.fixture
def timed(request: Any, benchmark_timer: Any, benchmark_record: Any) -> Timed:
    def run(call: Callable[[], Any], flops: float) -> None:
        us, name = benchmark_timer(call), request.node.name.removeprefix("test_")
        benchmark_record(kernel=name, operation="run", time_us=us, extras={"tflops": flops / us / 1e6})

    return run


def example(path: str) -> Any:
    """One of TileLang's examples."""
    spec = importlib.util.spec_from_file_location(Path(path).stem, Path(os.environ["SUITE_SOURCE"], "examples", path))
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def randn(*shape: int, dtype: torch.dtype = torch.float16) -> torch.Tensor:
    return torch.randn(*shape, device=DEVICE, dtype=dtype)


def check(got: torch.Tensor, want: torch.Tensor) -> None:
    """Each element within 2% of itself plus 2% of the typical size."""
    typical = want.float().square().mean().sqrt()
    torch.testing.assert_close(got.float() / typical, want.float() / typical, rtol=2e-2, atol=2e-2)


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool = False) -> torch.Tensor:
    """Attention in float32 on (heads, seq, dim) tensors."""
    logits = q.float() @ k.float().mT / q.shape[-1] ** 0.5
    if causal:
        logits = logits + torch.full_like(logits[0], -torch.inf).triu(1)
    return logits.softmax(-1) @ v.float()


def test_gemm_bf16_example(timed: Timed) -> None:
    a, b = randn(2, 4096, 4096, dtype=torch.bfloat16)
    matmul = example("gemm/example_gemm.py").matmul
    kernel = matmul.compile(a, b, 128, 128, 64, dtype=T.bfloat16)
    check(kernel(a, b), a.float() @ b.float())
    timed(lambda: kernel(a, b), 2 * 4096**3)


def test_gemm_bf16_wide_tiles(timed: Timed) -> None:
    a, b, c = randn(3, 4096, 4096, dtype=torch.bfloat16)
    kernel = tilelang.compile(kernels.linear(4096, 4096, 4096, block_n=256, threads=256))
    kernel(a, b, c)
    check(c, a.float() @ b.float().T)
    timed(lambda: kernel(a, b, c), 2 * 4096**3)


def test_gemm_fp8_blockwise(timed: Timed) -> None:
    a, b = randn(2, 4096, 4096).to(torch.float8_e4m3fn)
    a_scales, b_scales = (torch.rand(rows, 32, device=DEVICE) + 0.5 for rows in (4096, 32))
    gemm = example("deepseek_deepgemm/example_deepgemm_fp8_2xAcc.py").tl_gemm
    kernel = gemm.compile(a, b, a_scales, b_scales, 128, T.float8_e4m3fn, T.bfloat16, T.float32)
    whole_a = a.float() * a_scales.repeat_interleave(128, 1)
    whole_b = b.float() * b_scales.repeat_interleave(128, 0).repeat_interleave(128, 1)
    check(kernel(a, b, a_scales, b_scales), whole_a @ whole_b.T)
    timed(lambda: kernel(a, b, a_scales, b_scales), 2 * 4096**3)


def test_attention_forward_example(timed: Timed) -> None:
    batch, seq, heads, dim = 4, 4096, 16, 128
    q, k, v = randn(3, batch, seq, heads, dim)
    untuned = example("flash_attention/example_mha_fwd_bshd.py").flashattn.jit_impl
    kernel = untuned(batch, heads, seq, dim, False, block_M=128, block_N=128, num_stages=2, threads=256)
    check(kernel(q, k, v)[-1].transpose(0, 1), attend(*(x[-1].transpose(0, 1) for x in (q, k, v))))
    timed(lambda: kernel(q, k, v), 4 * batch * heads * seq * seq * dim)


def test_attention_forward_causal(timed: Timed) -> None:
    batch, heads, seq, dim = 4, 16, 4096, 128
    q, k, v, out = randn(4, batch, heads, seq, dim, dtype=torch.bfloat16)
    kernel = tilelang.compile(kernels.causal_attention(batch, heads, seq, dim))
    kernel(q, k, v, out)
    # Early rows are far larger than typical ones, and so are their rounding errors.
    torch.testing.assert_close(out[-1].float(), attend(q[-1], k[-1], v[-1], causal=True), rtol=2e-2, atol=2e-2)
    timed(lambda: kernel(q, k, v, out), 2 * batch * heads * seq * seq * dim)


def test_attention_backward(timed: Timed) -> None:
    batch, seq, heads, dim = 4, 2048, 16, 64
    q, k, v, d_out = randn(4, batch, seq, heads, dim)
    module = example("flash_attention/example_mha_bwd_bshd.py")
    out, lse = module.flashattn_fwd(batch, heads, seq, dim, False, 64, 64)(q, k, v)
    delta = (out.float() * d_out.float()).sum(-1).transpose(1, 2).contiguous()
    kernel = module.flashattn_bwd(batch, heads, seq, dim, False, 64, 64)
    d_q, d_k, d_v = torch.zeros_like(q, dtype=torch.float32), torch.empty_like(k), torch.empty_like(v)
    kernel(q, k, v, d_out, lse, delta, d_q, d_k, d_v)
    gradients = module.flashattn_bwd_postprocess(batch, heads, seq, dim)(d_q), d_k, d_v
    leaves = [x[-1].transpose(0, 1).float().requires_grad_() for x in (q, k, v)]
    wanted = torch.autograd.grad(attend(*leaves), leaves, d_out[-1].transpose(0, 1).float())
    for got, want in zip(gradients, wanted, strict=True):
        check(got[-1].transpose(0, 1), want)
    timed(lambda: kernel(q, k, v, d_out, lse, delta, d_q, d_k, d_v), 10 * batch * heads * seq * seq * dim)


def test_mla_decode(timed: Timed) -> None:
    batch, heads, seq, dim, rope = 132, 128, 8192, 512, 64
    q, q_rope = randn(batch, heads, dim), randn(batch, heads, rope)
    kv, k_rope = randn(batch, seq, 1, dim), randn(batch, seq, 1, rope)
    build = example("deepseek_mla/example_mla_decode.py").flashattn
    kernel = build(batch, heads, 1, seq, dim, rope, 64, 64, 1, (dim + rope) ** -0.5)
    keys = torch.cat([kv[-4:, :, 0], k_rope[-4:, :, 0]], -1)
    check(kernel(q, q_rope, kv, k_rope)[-4:], attend(torch.cat([q, q_rope], -1)[-4:], keys, kv[-4:, :, 0]))
    timed(lambda: kernel(q, q_rope, kv, k_rope), 2 * batch * heads * seq * (2 * dim + rope))


def test_grouped_gemm(timed: Timed) -> None:
    sizes, k, n, block = (1024, 333, 2048, 64, 1500, 777, 1280, 1166), 4096, 4096, 128
    a, b = randn(sum(sizes), k), randn(len(sizes), k, n)
    padded = [-(-size // block) * block for size in sizes]
    starts, padded_starts = ([0, *itertools.accumulate(counts[:-1])] for counts in (sizes, padded))
    tables = [torch.tensor(table, dtype=torch.int32, device=DEVICE) for table in (sizes, starts, padded_starts)]
    gemm = example("grouped_gemm/example_grouped_gemm_fwd.py").grouped_gemm
    kernel = gemm.compile(a, b, *tables, sizes, block, 128, 64, False, 3, 256)
    check(
        kernel(a, b, *tables), torch.cat([rows.float() @ w.float() for rows, w in zip(a.split(sizes), b, strict=True)])
    )
    timed(lambda: kernel(a, b, *tables), 2 * sum(sizes) * k * n)
