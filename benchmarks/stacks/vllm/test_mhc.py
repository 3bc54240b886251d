"""vLLM's hyper-connection kernels, through its own launchers, against its torch references where it has them."""

import importlib
from types import SimpleNamespace

import pytest
import torch

from benchmarks.stacks.common import empty, randn, stand_in, uniform, use_download
from benchmarks.stacks.hyper_connections import (
    MIXES,
    NORM_EPSILON,
    STREAMS,
    Constants,
    post_inputs,
    pre_inputs,
    projection,
    rms_norm,
)

use_download("vllm")
stand_in("vllm.utils.import_utils", has_tilelang=lambda: True)
stand_in(
    "vllm.platforms",
    current_platform=SimpleNamespace(
        is_cuda=lambda: True,
        is_rocm=lambda: False,
        is_arch_support_pdl=lambda: torch.cuda.get_device_capability() >= (9, 0),
        has_device_capability=lambda wanted: torch.cuda.get_device_capability() >= divmod(wanted, 10),
    ),
)
kernels = importlib.import_module("vllm.model_executor.kernels.mhc.tilelang_kernels")
references = importlib.import_module("vllm.model_executor.kernels.mhc.torch")

CONSTANTS = Constants()
FLASH, PRO = 4096, 7168  # the hidden sizes of DeepSeek-V4


def pre_outputs(tokens, hidden):
    return empty(tokens, STREAMS), empty(tokens, STREAMS**2), empty(tokens, hidden, dtype=torch.bfloat16)


def flattened(tensors):
    return [tensor.flatten(1) for tensor in tensors]


@pytest.mark.parametrize("tokens, hidden", [(16, FLASH), (2049, PRO)])
def test_prenorm_gemm(check, tokens, hidden):
    residual, weight, _, _ = pre_inputs(tokens, hidden)
    outputs = empty(1, tokens, MIXES), empty(1, tokens)
    kernels._HC_PRENORM_GEMM_TILELANG_KERNEL(residual.flatten(1), weight, *outputs, hidden, STREAMS)
    check(outputs, lambda: projection(residual, weight), 1e-4)


@pytest.mark.parametrize("tokens, hidden, splits, norm", [(1024, PRO, 8, False), (1024, FLASH, 8, True)])
def test_pre(check, tokens, hidden, splits, norm):
    given, outputs = pre_inputs(tokens, hidden), pre_outputs(tokens, hidden)
    norm_weight = randn(hidden) if norm else None
    kernels._MHC_PRE_BIG_FUSE_TILELANG_KERNEL(
        *projection(given.residual, given.weight, splits),
        *(given.scale, given.base, given.residual, *outputs, *CONSTANTS),
        norm_weight=norm_weight,
        norm_eps=NORM_EPSILON,
    )

    def reference():
        post, comb, layer_input = flattened(references.mhc_pre_torch(*given, *CONSTANTS))
        return post, comb, rms_norm(layer_input, norm_weight) if norm else layer_input

    check(outputs, reference)


@pytest.mark.parametrize("tokens, hidden", [(64, 5120)])
def test_pre_delayed(check, tokens, hidden):
    given, outputs = pre_inputs(tokens, hidden), pre_outputs(tokens, hidden)
    norm_weight, carried = randn(hidden), uniform(0, 1, tokens, STREAMS)
    next_mix, mean = empty(tokens, STREAMS), empty(tokens, hidden, dtype=torch.bfloat16)
    kernels.mhc_pre_big_fuse_with_norm_tilelang(
        *projection(given.residual, given.weight, 16),
        *(given.scale, given.base, given.residual, *outputs, norm_weight, carried, next_mix, mean),
        *(hidden, *CONSTANTS, NORM_EPSILON),
        n_splits=16,
        use_pre_mix_in=True,
        save_pre_mix=True,
        write_aux=True,
    )

    def reference():
        post, comb, layer_input, mix = flattened(references.mhc_pre_delayed_torch(*given, *CONSTANTS, carried))
        return post, comb, rms_norm(layer_input, norm_weight), mix, given.residual.float().mean(1)

    check([*outputs, next_mix, mean], reference)


@pytest.mark.parametrize("tokens, hidden", [(1024, FLASH)])
def test_pre_broadcast(check, tokens, hidden):
    given, outputs = pre_inputs(tokens, hidden), pre_outputs(tokens, hidden)
    x, norm_weight, residual = randn(tokens, hidden), randn(hidden), torch.zeros_like(given.residual)
    kernels._MHC_PRE_BIG_FUSE_TILELANG_KERNEL(
        *projection(x, given.weight.view(MIXES, STREAMS, hidden).sum(1), 8),
        *(given.scale, given.base, x, *outputs, *CONSTANTS),
        residual_out=residual,
        norm_weight=norm_weight,
        norm_eps=NORM_EPSILON,
    )

    def reference():
        repeated = x[:, None].repeat(1, STREAMS, 1)
        post, comb, layer_input = flattened(references.mhc_pre_torch(repeated, *given[1:], *CONSTANTS))
        return repeated, post, comb, rms_norm(layer_input, norm_weight)

    check([residual, *outputs], reference)


@pytest.mark.parametrize("tokens, hidden", [(2048, FLASH)])
def test_post(check, tokens, hidden):
    given = x, residual, post, comb = post_inputs(tokens, hidden)
    result = empty(*residual.shape, dtype=torch.bfloat16)
    kernels._MHC_POST_TILELANG_KERNEL(comb, residual, post.squeeze(-1), x, result, STREAMS, hidden)
    check(result, lambda: references.mhc_post_torch(*given))


@pytest.mark.parametrize("tokens, hidden", [(4, FLASH), (32, PRO)])
def test_fused_post_and_gemm(check, tokens, hidden):
    given = x, residual, post, comb = post_inputs(tokens, hidden)
    weight = pre_inputs(1, hidden).weight
    products, squares, result = kernels._MHC_FUSED_TILELANG_KERNEL(
        comb, residual, post.squeeze(-1), x, weight.view(MIXES, STREAMS, hidden), STREAMS, hidden, MIXES
    )

    def reference():
        mixed = references.mhc_post_torch(*given)
        return *projection(mixed, weight), mixed

    check([products.sum(0, keepdim=True), squares.sum(0, keepdim=True), result], reference)


@pytest.mark.parametrize("tokens, hidden", [(1024, FLASH)])
def test_head(check, tokens, hidden):
    given = pre_inputs(tokens, hidden)
    result, scale = empty(tokens, hidden, dtype=torch.bfloat16), given.scale[:1]
    weight, base = given.weight[:STREAMS], given.base[:STREAMS]
    kernels._HC_HEAD_FUSED_TILELANG_KERNEL(given.residual, weight, scale, base, result, hidden, *CONSTANTS[:2], STREAMS)
    check(result, lambda: references.mhc_pre_torch(*given, *CONSTANTS)[2])
