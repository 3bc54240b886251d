"""FlashQLA's gated delta rule, at the shape of Qwen3.5's linear attention. It ships no reference.

Its steps have cases of their own so that they compile side by side. The last case runs them in a row.
"""

import pytest
import torch
from flash_qla.ops.gated_delta_rule import chunk as steps

from benchmarks.stacks.common import (
    DEVICE,
    chunk_inverses,
    chunk_sums,
    integers,
    offsets,
    randn,
    uniform,
    unit_vectors,
    with_gradients,
)

pytestmark = pytest.mark.rounds_inside
KEY_HEADS, HEADS, DIM, CHUNK = 16, 32, 128, 64
PIECES = [1024, 1024, 1024, 1000]
"""One long sequence, as FlashQLA cuts it to fill the card."""
DENSE, PACKED = (4, 1024), (1, sum(PIECES))


def bounds(shape):
    return offsets(PIECES) if shape == PACKED else None


def keys(shape):
    return unit_vectors(*shape, KEY_HEADS, DIM)


def values(shape):
    return randn(*shape, HEADS, DIM)


def gates(shape):
    """Some heads forget within a chunk, and some remember across pieces."""
    return uniform(-1, 0, *shape, HEADS) * torch.linspace(-7, 0, HEADS, device=DEVICE).exp()


def prepared(shape):
    """The inverted triangles, the gates' running sums and the write strengths."""
    inverses = chunk_inverses(shape[0], shape[1] + -shape[1] % CHUNK, HEADS, CHUNK)[:, : shape[1]]
    return inverses.bfloat16(), chunk_sums(gates(shape), CHUNK), uniform(0, 1, *shape, HEADS)


def states(count=4, dtype=torch.float32):
    return randn(count, HEADS, DIM, DIM, dtype=dtype)


def transitions():
    """What each piece does to the state that it begins with."""
    return randn(len(PIECES), HEADS, DIM, DIM, scale=0.05)


def warmup_chunks():
    return torch.randint(1, 16, (len(PIECES), HEADS), dtype=torch.int32, device=DEVICE)


def fallbacks():
    return uniform(0, 1, len(PIECES), HEADS) < 0.5


def only_piece(place):
    return integers(range(len(PIECES))) == place % len(PIECES)


def test_backward():
    given = keys(PACKED), keys(PACKED), values(PACKED), *prepared(PACKED), values(PACKED), states()
    h = randn(1, -(-sum(PIECES) // CHUNK), HEADS, DIM, DIM)
    steps.fused_gdr_bwd(*given, h, cu_seqlens=offsets(PIECES))


def test_forward():
    cut = {"cp_seq_map": integers([0] * len(PIECES)), "raw_cu_seqlens": offsets([sum(PIECES)])}
    given = keys(PACKED), keys(PACKED), values(PACKED), *prepared(PACKED)
    steps.fused_gdr_fwd(*given, initial_state=states(), cu_seqlens=offsets(PIECES), **cut)


def test_chunk_states():
    given = keys(PACKED), values(PACKED), *prepared(PACKED), states()
    steps.fused_gdr_h(*given, output_final_state=False, cu_seqlens=offsets(PIECES))


def test_piece_states():
    given = keys(PACKED), values(PACKED), *prepared(PACKED)
    steps.fused_gdr_h(*given, output_h=False, cu_seqlens=offsets(PIECES), num_warmup_chunks=warmup_chunks())


def test_piece_state_gradients():
    given = keys(PACKED), keys(PACKED), *prepared(PACKED), values(PACKED)
    steps.fused_gdr_dh(*given, output_dh=False, cu_seqlens=offsets(PIECES), num_warmup_chunks=warmup_chunks())


@pytest.mark.parametrize("shape", [DENSE, PACKED], ids=["dense", "packed"])
def test_invert_triangles(shape):
    steps.kkt_solve(keys(shape), uniform(0, 1, *shape, HEADS), cu_seqlens=bounds(shape))


@pytest.mark.parametrize(
    "shape, reverse", [(DENSE, False), (PACKED, False), (PACKED, True)], ids=["dense", "packed", "backward"]
)
def test_gate_sums(shape, reverse):
    steps.chunk_local_cumsum(gates(shape), cu_seqlens=bounds(shape), reverse=reverse, zero_last_chunk=reverse)


def test_warmup_lengths():
    given = chunk_sums(gates(PACKED), CHUNK), offsets(PIECES), only_piece(-1)
    steps.get_warmup_chunks(*given)
    steps.get_warmup_chunks_bidi(*given, only_piece(0))


@pytest.mark.parametrize("has_state", [True, False], ids=["from-a-state", "from-zero"])
def test_correct_initial_states(has_state):
    given = states(dtype=torch.bfloat16), transitions(), fallbacks(), offsets([len(PIECES)])
    steps.correct_initial_states(states(1) if has_state else None, *given)


def test_correct_terminal_states():
    steps.correct_terminal_states(states(1), states(), transitions(), fallbacks(), offsets([len(PIECES)]))


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
def test_state_of_a_card(backward):
    given = states(dtype=torch.float32 if backward else torch.bfloat16), transitions(), fallbacks()
    options = {"reverse": backward, "transpose_m": backward, "compute_m": not backward}
    steps.aggregate_card_state(*given, offsets([len(PIECES)]), **options)


def test_sum_over_head_groups():
    steps.group_reduce_vector(values(PACKED), KEY_HEADS)


@pytest.mark.untimed
def test_forward_and_backward():
    def whole(q, k, v, gate, strength, initial):
        options = {"initial_state": initial, "output_final_state": True, "force_intra_cp": True}
        return steps.chunk_gated_delta_rule(q, k, v, gate, strength, **options)

    inputs = keys(PACKED), keys(PACKED), values(PACKED), gates(PACKED), uniform(0, 1, *PACKED, HEADS), states(1)
    with_gradients(whole, inputs, [values(PACKED), states(1)])
