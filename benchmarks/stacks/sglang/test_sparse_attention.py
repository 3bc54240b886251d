"""SGLang's sparse MLA for DeepSeek-V3.2, GLM-5 and DeepSeek-V4, and the quantisation that feeds it."""

import pytest
import torch
from sglang.kernels.ops.attention.dsa.tilelang_kernel import tilelang_sparse_fwd
from sglang.kernels.ops.attention.dsv4 import tilelang_fp8_attention as v4
from sglang.kernels.ops.quantization.act_quant_tilelang import act_quant

from benchmarks.stacks.common import DEVICE, floats, integers, randn

FP8 = torch.float8_e4m3fn
CONTEXT = 16384


def chosen_tokens(rows, count):
    """Each row is padded with -1 from some place in its second half."""
    indices = torch.randint(CONTEXT, (rows, count), device=DEVICE)
    lengths = torch.randint(count // 2, count + 1, (rows, 1), device=DEVICE)
    return indices.where(torch.arange(count, device=DEVICE) < lengths, -1).int()


@pytest.mark.rounds_inside
@pytest.mark.parametrize(
    "tokens, heads, rope, dtype",
    [
        pytest.param(256, 128, 64, torch.bfloat16, id="prefill"),
        pytest.param(256, 64, 0, torch.bfloat16, id="prefill-no-rope"),
        pytest.param(1024, 8, 0, torch.bfloat16, id="prefill-8-heads"),
        pytest.param(16, 16, 64, torch.bfloat16, id="decode"),
        pytest.param(16, 16, 64, FP8, id="decode-fp8"),
    ],
)
def test_sparse_mla(tokens, heads, rope, dtype):
    q, cache = randn(tokens, heads, 512 + rope), randn(CONTEXT, 1, 512 + rope, dtype=dtype)
    tilelang_sparse_fwd(q, cache, chosen_tokens(tokens, 2048)[:, None], (512 + rope) ** -0.5)


def packed_cache(page):
    """A page has each token's 448 FP8 values and 64 bfloat16 ones, then each token's 8 exponents."""
    pages = CONTEXT // page
    parts = randn(pages, page, 448, dtype=FP8), randn(pages, page, 64)
    values = torch.cat([part.view(torch.uint8) for part in parts], dim=-1)
    exponents = torch.randint(125, 128, (pages, page * 8), dtype=torch.uint8, device=DEVICE)
    return torch.cat([values.flatten(1), exponents], dim=1).view(pages, page, 1, -1)


@pytest.mark.rounds_inside
@pytest.mark.parametrize("caches", [1, 2])
def test_v4_fp8_attention(monkeypatch, caches):
    """TileLang 0.1.12 cannot pipeline the first kernel, so it gets the setting that SGLang has for gfx950."""
    make = v4.dpsk_v4_fp8_partial_kernel
    monkeypatch.setattr(
        v4, "dpsk_v4_fp8_partial_kernel", lambda *args, **given: make(*args, **given | {"num_stages": 0})
    )
    batch, heads = 16, 16
    compressed = {
        "extra_k_cache": packed_cache(64),
        "extra_indices_in_kvcache": chosen_tokens(batch, 512)[:, None],
        "extra_topk_length": integers([512 - 29 * row for row in range(batch)]),
    }
    v4.dpsk_v4_fp8_attention_fwd(
        *(randn(batch, 1, heads, 512), packed_cache(256), None, None, 512, None),
        softmax_scale=512**-0.5,
        indices=chosen_tokens(batch, 128)[:, None],
        attn_sink=floats(heads),
        topk_length=integers([128 - 5 * row for row in range(batch)]),
        **(compressed if caches == 2 else {}),
    )


@pytest.mark.parametrize("scale_format", [None, "ue8m0"])
def test_act_quant(scale_format):
    act_quant(randn(4001, 7168), scale_fmt=scale_format)
