"""FLA's hyper-connections, forward and backward, against its torch references."""

from fla.ops.hc import naive_hc_post, naive_hc_pre
from fla.ops.hc.tilelang import hc_post_tilelang, hc_pre_tilelang
from fla.ops.utils.sinkhorn import naive_sinkhorn
from fla.ops.utils.sinkhorn.tilelang import sinkhorn_fwd_tilelang

from benchmarks.stacks.common import floats, randn, uniform, with_gradients

TOKENS, STREAMS, HIDDEN = 2048, 4, 4096


def test_pre(check):
    given = [randn(TOKENS, STREAMS, HIDDEN), uniform(0, 1, TOKENS, STREAMS)], [randn(TOKENS, HIDDEN)]
    check(with_gradients(hc_pre_tilelang, *given), lambda: with_gradients(naive_hc_pre, *given))


def test_post(check):
    weights = uniform(0, 2, TOKENS, STREAMS), floats(TOKENS, STREAMS, STREAMS).softmax(-1)
    given = [randn(TOKENS, STREAMS, HIDDEN), randn(TOKENS, HIDDEN), *weights], [randn(TOKENS, STREAMS, HIDDEN)]
    check(with_gradients(hc_post_tilelang, *given), lambda: with_gradients(naive_hc_post, *given))


def test_sinkhorn(check):
    logits, cotangent = (floats(4 * TOKENS, STREAMS, STREAMS) for _ in range(2))
    result, backward = sinkhorn_fwd_tilelang(logits, 20)
    check(
        [result, backward(logits, cotangent, 20)], lambda: with_gradients(naive_sinkhorn, [logits], [cotangent]), 1e-3
    )
