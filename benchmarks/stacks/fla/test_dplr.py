"""FLA's diagonal-plus-low-rank delta rule (RWKV-7).

Its steps have cases of their own so that they compile side by side. The last case runs them in a row.
"""

import functools
import math

import pytest
import torch
from fla.ops.generalized_delta_rule.dplr.backends.tilelang import (
    chunk,
    chunk_A_bwd,
    chunk_A_fwd,
    chunk_h_fwd,
    chunk_ho_fwd,
    chunk_stream_bwd,
    cumsum,
    wy_fast_bwd,
    wy_fast_fwd,
)
from fla.ops.generalized_delta_rule.dplr.naive import dplr_recurrence

from benchmarks.stacks.common import (
    chunk_inverses,
    chunk_sums,
    chunk_triangles,
    empty,
    floats,
    offsets,
    randn,
    uniform,
    unit_vectors,
    with_gradients,
)

pytestmark = pytest.mark.rounds_inside
SHAPE = BATCH, TOKENS, HEADS = 4, 1024, 32
DIM, CHUNK = 64, 32


def values(count, dim=DIM):
    return [randn(*SHAPE, dim) for _ in range(count)]


def keys(count, dim=DIM):
    """Short, so that the state does not grow from chunk to chunk."""
    return [unit_vectors(*SHAPE, dim) / 2 for _ in range(count)]


def results(count, dim=DIM):
    return [empty(*SHAPE, dim, dtype=torch.bfloat16) for _ in range(count)]


def triangles(count, dtype, diagonal=0, size=CHUNK):
    return [chunk_triangles(*SHAPE, size, diagonal).to(dtype) for _ in range(count)]


def gates(dim=DIM):
    """The logarithms of the decays, and their running sums to base 2."""
    gate = uniform(-0.2, 0, *SHAPE, dim)
    return gate, chunk_sums(gate, CHUNK) / math.log(2)


def state(dim=DIM):
    return floats(BATCH, HEADS, dim, dim)


@pytest.mark.parametrize("lengths", [None, [1500, 37, 2559]], ids=["dense", "packed"])
def test_gate_sums(lengths):
    gate = uniform(-0.2, 0, 1, 4096, HEADS, 128)
    cumsum.chunk_local_cumsum(gate, CHUNK, 1 / math.log(2), lengths and offsets(lengths))


def test_forward_within_chunks():
    chunk_A_fwd.chunk_dplr_fwd_intra_from_gk(*keys(4), gates()[0], scale=DIM**-0.5, chunk_size=CHUNK)


def test_forward_within_chunks_of_wide_heads():
    gate, sums = gates(128)
    chunk_A_fwd.chunk_dplr_fwd_intra(*keys(4, 128), sums, sums - gate / math.log(2), 128**-0.5, CHUNK)


@pytest.mark.parametrize("size", [CHUNK, 64])
def test_forward_wy(size):
    wy_fast_fwd.prepare_wy_repr_fwd(*keys(1), *values(1), *triangles(2, torch.float16, -1, size), chunk_size=size)


def test_forward_output():
    (qg, kg, w, bg), (v, u) = keys(4), values(2)
    given = qg, kg, v, w, u, bg, gates()[1], *triangles(2, torch.bfloat16)
    chunk_ho_fwd.chunk_dplr_fwd_ho(*given, initial_state=state(), output_final_state=True, chunk_size=CHUNK)


def test_forward_states():
    (kg, w, bg), (v, u) = keys(3), values(2)
    chunk_h_fwd.chunk_dplr_fwd_h(kg, v, w, u, bg, gates()[1], state(), chunk_size=CHUNK)


@pytest.mark.parametrize("dim, shared_bytes", [(DIM, None), (128, 101376)], ids=["h100", "small-card"])
def test_backward_states(monkeypatch, dim, shared_bytes):
    if shared_bytes:  # a card with less shared memory gets another kernel
        monkeypatch.setattr(chunk_stream_bwd, "get_device_smem_optin", lambda _: shared_bytes)
    chunks = TOKENS // CHUNK
    chunk_stream_bwd.chunk_dplr_bwd_stream_into(
        *(*keys(4, dim), *values(2, dim), gates(dim)[1], randn(BATCH, chunks, HEADS, dim, dim)),
        *(state(dim), state(dim), *values(1, dim), *triangles(2, torch.bfloat16)),
        *(*results(4, dim), empty(BATCH * chunks, HEADS, dim), *results(2, dim), empty(BATCH, HEADS, dim, dim)),
        chunk_size=CHUNK,
    )


def test_backward_wy():
    given = chunk_inverses(*SHAPE, CHUNK), *triangles(1, torch.float16, -1), *values(1), *keys(1), *values(3)
    wy_fast_bwd.chunk_dplr_bwd_wy_repr_into(*given, *results(2, CHUNK), *results(2), chunk_size=CHUNK)


def test_backward_within_chunks():
    gate, sums = gates()
    chunk_A_bwd.chunk_dplr_bwd_dqk_intra_fused_qside_into(
        *(*keys(4), sums, None, *values(3), *triangles(2, torch.bfloat16, -1), *values(4)),
        *(floats(BATCH * TOKENS // CHUNK, HEADS, DIM), *results(4), empty(*SHAPE, DIM)),
        gk=gate,
        scale=DIM**-0.5,
        chunk_size=CHUNK,
    )


def whole(q, k, v, a, b, gate, initial):
    options = {"initial_state": initial, "output_final_state": True, "chunk_size": CHUNK}
    return chunk.chunk_dplr_delta_rule_tilelang(q, k, v, a, b, gate, **options)


def recurrence(*tensors):
    o, final = dplr_recurrence(*(tensor.transpose(1, 2) for tensor in tensors[:-1]), tensors[-1])
    return o.transpose(1, 2), final


@pytest.mark.untimed
def test_forward_and_backward(check):
    shape = (1, 100, HEADS, DIM)
    direction, initial = unit_vectors(*shape), floats(1, HEADS, DIM, DIM)
    low_rank = -direction, (direction * uniform(0, 1, *shape)).bfloat16()
    inputs = randn(*shape), unit_vectors(*shape), randn(*shape), *low_rank, uniform(-0.2, 0, *shape), initial
    cotangents = randn(*shape), torch.randn_like(initial)
    reference = functools.partial(with_gradients, recurrence, [tensor.float() for tensor in inputs], cotangents)
    check(with_gradients(whole, inputs, cotangents), reference, 2e-2)
