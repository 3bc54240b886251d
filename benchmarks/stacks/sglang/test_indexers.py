"""SGLang's kernels that score and choose tokens for sparse attention."""

import pytest
import torch
from sglang.kernels.ops.attention.dsa.tilelang_kernel import tilelang_fp8_paged_mqa_logits
from sglang.srt.layers.attention.minicpm import fuse_kernel
from sglang.srt.layers.attention.qsa import mqa

from benchmarks.stacks.common import DEVICE, floats, integers, offsets, page_table, randn, uniform

FP8 = torch.float8_e4m3fn
DTYPES = pytest.mark.parametrize("dtype", [torch.bfloat16, FP8], ids=["bf16", "fp8"])
HEADS, DIM = 4, 128  # of Qwen's indexer


def context_lengths(batch, most):
    return torch.randint(most // 4, most + 1, (batch,), dtype=torch.int32, device=DEVICE)


def test_fp8_paged_logits():
    batch, pages, page, heads = 32, 128, 64, 64
    keys, scales = randn(batch * pages, page * DIM, dtype=FP8), uniform(0.5, 2, batch * pages, page)
    cache = torch.cat([keys.view(torch.uint8), scales.view(torch.uint8)], dim=1).view(-1, page, 1, DIM + 4)
    q, lengths = randn(batch, 1, heads, DIM, dtype=FP8), context_lengths(batch, pages * page)
    tilelang_fp8_paged_mqa_logits(
        q, cache, floats(batch, heads), lengths, page_table(batch, pages), None, pages * page, clean_logits=False
    )


def two_prompts(dtype):
    """Each row sees its own prompt's compressed keys, one more with every fourth row."""
    starts = [0] * 1500 + [2500] * 501
    ends = [2126 + row // 4 for row in range(1500)] + [3971 + row // 4 for row in range(501)]
    return randn(len(starts), HEADS, DIM, dtype=dtype), randn(4096, 1, DIM, dtype=dtype), *map(integers, (starts, ends))


def test_qsa_prefill(check):
    given = two_prompts(torch.bfloat16)
    check(mqa.tilelang_qsa_mqa_prefill(*given), lambda: mqa.torch_qsa_mqa_prefill(*given))


@DTYPES
def test_qsa_prefill_relative(check, dtype):
    *_, starts, ends = given = two_prompts(dtype)
    is_defined = torch.arange(2560, device=DEVICE) < (ends - starts)[:, None]
    logits = mqa.tilelang_qsa_mqa_prefill_relative(*given, 2560).where(is_defined, -torch.inf)
    check(logits, lambda: mqa.torch_qsa_mqa_prefill_relative(*given, 2560))


def test_qsa_decode(check):
    batch, pages, page = 32, 256, 16
    q, cache = randn(batch, HEADS, DIM), randn(batch * pages, page, 1, DIM)
    given = q, cache, page_table(batch, pages), context_lengths(batch, pages * page), pages * page
    check(mqa.tilelang_qsa_mqa_decode(*given), lambda: mqa.torch_qsa_mqa_decode(*given))


def test_qsa_decode_grouped(check):
    """SGLang takes this kernel only on sm_107, but nothing in it needs that card. Four rows share a request."""
    requests, pages, page = 16, 256, 16
    q, cache = randn(4 * requests, 8, DIM), randn(requests * pages, page, 1, DIM)
    table = page_table(requests, pages).repeat_interleave(4, dim=0)
    lengths = (context_lengths(requests, pages * page)[:, None] - integers([3, 2, 1, 0])).flatten()
    logits = torch.full((len(q), pages * page), -torch.inf, device=DEVICE)
    kernel = mqa._tilelang_qsa_mqa_decode_grouped_kernel(heads=8, head_dim=DIM, page_size=page, ctas_per_row=32)
    kernel(q[:, None], cache, table, lengths, logits, DIM**0.5)
    check(logits, lambda: mqa.torch_qsa_mqa_decode(q[:, :HEADS], cache, table, lengths, pages * page))


@pytest.mark.parametrize("phase", ["prefill", "decode"])
@pytest.mark.races
def test_minicpm_top_blocks(phase):
    """It switches automatic barriers off, and has none between its loads of keys and their product."""
    queries = [256, 100] if phase == "prefill" else [1] * 16
    cached = [8192 + 500 * row for row in range(len(queries))]
    keys = [(old + new - 32) // 16 + 1 for old, new in zip(cached, queries, strict=True)]
    grid = {"max_seqlen_q_grid": max(queries)} if phase == "prefill" else {}
    kernel = getattr(fuse_kernel, f"fused_attn_pooling_online_topk_{phase}")(
        batch_size=len(queries),
        groups=16,
        heads=32,
        dim=DIM,
        topk=128,
        pooled_k_len=512,
        dense_len=8192,
        init_blocks=1,
        local_blocks=32,
        **grid,
    )
    shape = (2, sum(queries), 128)
    blocks = torch.full(shape, -1, dtype=torch.int32, device=DEVICE)
    scores = torch.full(shape, -torch.inf, device=DEVICE)
    q, k = randn(sum(queries) * 16, 2, DIM), randn(sum(keys), 2, DIM)
    kernel(q, k, offsets(queries), offsets(keys), integers(cached), blocks, scores)
