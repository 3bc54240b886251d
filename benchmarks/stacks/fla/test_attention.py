"""FLA's softmax attention, and the single steps of its linear attentions that it has in TileLang.

Here and in the other files its TileLang functions are called by name, since its dispatcher may choose Triton.
"""

import math

import pytest
import torch
from fla.ops.attn.backends import tilelang as attention
from fla.ops.attn.naive import naive_parallel_attn
from fla.ops.common.backends.tilelang import chunk_bwd_dqkwg_tilelang
from fla.ops.kda.backends.tilelang.chunk_bwd_wy import chunk_kda_bwd_wy_dqkg_tilelang
from fla.ops.rwkv6.backends.tilelang import chunk_rwkv6_fwd_intra_tilelang

from benchmarks.stacks.common import (
    chunk_inverses,
    chunk_sums,
    floats,
    offsets,
    randn,
    uniform,
    unit_vectors,
    with_gradients,
)

pytestmark = pytest.mark.rounds_inside
CHUNK = 64
LENGTHS = [1500, 37, 2559]


def test_attention(check):
    """Grouped queries, a forget gate and sinks, forward and backward."""
    tokens, heads, dim = 2048, 16, 128
    q, k, v = randn(1, tokens, heads, dim), randn(1, tokens, 4, dim), randn(1, tokens, 4, dim)
    gate, sinks, do = uniform(-0.05, 0, 1, tokens, heads), floats(heads), randn(1, tokens, heads, dim)
    gate_sums, sink_exponents = gate.cumsum(1) / math.log(2), sinks / math.log(2)
    o, lse = attention.parallel_attn_fwd_tilelang(q, k, v, gate_sums, sink_exponents, dim**-0.5)
    dq, dk, dv, _, _ = attention.parallel_attn_bwd_tilelang(q, k, v, o, gate_sums, lse, do, sink_exponents)

    def naive(*tensors):
        return naive_parallel_attn(*tensors, g=gate, sink_bias=sinks)[0]

    check([o, dq, dk, dv], lambda: with_gradients(naive, [q.float(), k.float(), v.float()], [do]))


def test_attention_in_windows():
    q, k, v, do = (randn(1, sum(LENGTHS), 16, 64) for _ in range(4))
    options = {"scale": 64**-0.5, "window_size": 512, "cu_seqlens": offsets(LENGTHS)}
    o, lse = attention.parallel_attn_fwd_tilelang(q, k, v, None, None, **options)
    attention.parallel_attn_bwd_tilelang(q, k, v, o, None, lse, do, **options)


@pytest.mark.parametrize("lengths", [None, LENGTHS], ids=["dense", "packed"])
def test_gated_delta_backward(lengths):
    tokens, heads, dim = sum(LENGTHS), 32, 128
    sequences = lengths or [tokens]
    q, k = (unit_vectors(1, tokens, 16, dim) for _ in range(2))
    v, do, w, dv = (randn(1, tokens, heads, dim) for _ in range(4))
    h, dh = (randn(1, sum(-(-length // CHUNK) for length in sequences), heads, dim, dim) for _ in range(2))
    gate = torch.cat([chunk_sums(uniform(-0.1, 0, 1, length, heads), CHUNK) for length in sequences], dim=1)
    chunk_bwd_dqkwg_tilelang(q, k, v, do, h, dh, w=w, g=gate, dv=dv, cu_seqlens=lengths and offsets(lengths))


def test_kda_backward():
    shape, dim = (1, 4096, 32), 128
    q, k = (unit_vectors(*shape, dim) for _ in range(2))
    v, v_new, do, dv = (randn(*shape, dim) for _ in range(4))
    h, dh = (randn(1, shape[1] // CHUNK, shape[2], dim, dim) for _ in range(2))
    gate, inverses = chunk_sums(uniform(-0.1, 0, *shape, dim), CHUNK), chunk_inverses(*shape, CHUNK).bfloat16()
    chunk_kda_bwd_wy_dqkg_tilelang(q, k, v, v_new, gate, uniform(0, 1, *shape), inverses, h, do, dh, dv)


def test_rwkv6_forward():
    shape = (2, 2048, 32, 64)
    gate = uniform(-0.2, 0, *shape)
    sums = chunk_sums(gate, CHUNK)
    chunk_rwkv6_fwd_intra_tilelang(randn(*shape), randn(*shape), sums, sums - gate, randn(*shape[2:]), 64**-0.5)
