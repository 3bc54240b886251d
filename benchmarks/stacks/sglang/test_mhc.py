"""SGLang's hyper-connection kernels, through its own functions, against its torch references."""

import pytest
from sglang.kernels.ops.layernorm import mhc

from benchmarks.stacks.common import floats, randn
from benchmarks.stacks.hyper_connections import MIXES, NORM_EPSILON, Constants, post_inputs, pre_inputs, rms_norm

CONSTANTS = Constants()


@pytest.mark.parametrize("tokens, hidden, norm", [(200, 4096, True), (2100, 4096, False)])
def test_pre(check, tokens, hidden, norm):
    given, norm_weight = pre_inputs(tokens, hidden), randn(hidden) if norm else None
    results = mhc.mhc_pre(*given, *CONSTANTS, norm_weight=norm_weight, norm_eps=NORM_EPSILON)

    def reference():
        post, comb, layer_input = mhc._mhc_pre_torch(*given, *CONSTANTS)
        return post, comb, rms_norm(layer_input, norm_weight) if norm else layer_input

    check(results, reference)


@pytest.mark.parametrize("tokens, hidden", [(128, 7168)])
def test_post(check, tokens, hidden):
    given = post_inputs(tokens, hidden)
    check(mhc.mhc_post(*given), lambda: mhc._mhc_post_torch(*given))


@pytest.mark.parametrize("tokens, hidden", [(16, 7168)])
def test_fused_post_pre(check, tokens, hidden):
    given, weights = post_inputs(tokens, hidden), pre_inputs(1, hidden)[1:]

    def reference():
        residual = mhc._mhc_post_torch(*given)
        return residual, *mhc._mhc_pre_torch(residual, *weights, *CONSTANTS)

    check(mhc.mhc_fused_post_pre(*given, *weights, *CONSTANTS), reference)


@pytest.mark.parametrize("tokens", [4096])
def test_split_sinkhorn(tokens):
    mhc.hc_split_sinkhorn(floats(1, tokens, MIXES), *pre_inputs(1, 128)[2:])
