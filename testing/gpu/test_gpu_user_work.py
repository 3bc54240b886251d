"""What an LLM-infrastructure engineer does with TileLang kernels, checked against plain torch."""

import gpu_programs as K
import pytest
import tilelang
import torch
import torch.nn.functional as F
from gpu_checks import assert_bf16_close, build, linear_inputs, linear_ref, randn

pytestmark = pytest.mark.gpu


def test_gemm_with_dynamic_token_count():
    kernel = build(K.linear(None, 512, 1024))
    for tokens in (1, 77, 128, 4099, 3):  # decode first: nothing may specialise on the first shape seen
        x, w = linear_inputs(tokens, 512, 1024)
        assert_bf16_close(kernel(x, w), linear_ref(x, w))


def test_fp8_blockwise_scaled_gemm():
    m, n, k = 200, 384, 1024

    def quantize(t, block_rows):
        blocks = t.view(-1, block_rows, k // 128, 128)
        blocks = blocks * (0.25 + torch.rand_like(blocks[:, :1, :, :1]))  # make the scales differ
        scale = blocks.abs().amax(dim=(1, 3), keepdim=True) / 448
        q = (blocks / scale).to(torch.float8_e4m3fn)
        return q.view(t.shape), scale.view(-1, k // 128), (q.float() * scale).view(t.shape)

    xq, x_scale, x = quantize(randn(m, k), 1)
    wq, w_scale, w = quantize(randn(n, k) / k**0.5, 128)
    assert_bf16_close(build(K.scaled_fp8_linear(m, n, k))(xq, x_scale, wq, w_scale), x @ w.T)


@pytest.mark.parametrize("seq, dim", [(512, 128), (333, 64)])
def test_causal_flash_attention(seq, dim):
    q, k, v = (randn(2, 3, seq, dim, dtype=torch.bfloat16) for _ in range(3))
    logits = q.float() @ k.float().mT / dim**0.5
    future = torch.ones(seq, seq, dtype=torch.bool, device=q.device).triu(1)
    want = logits.masked_fill(future, -torch.inf).softmax(-1) @ v.float()
    assert_bf16_close(build(K.causal_attention(2, 3, seq, dim))(q, k, v), want)


def test_grouped_gemm_with_ragged_and_empty_experts():
    n, k = 256, 512
    kernel = build(K.expert_linear(5, n, k))
    w = (randn(5, n, k) / k**0.5).bfloat16()
    for counts in ([130, 0, 1, 64, 317], [0, 0, 9, 0, 0]):
        x = randn(sum(counts), k, dtype=torch.bfloat16)
        tiles, start = [], 0
        for expert, count in enumerate(counts):
            tiles += [(expert, first, start + count) for first in range(start, start + count, 64)]
            start += count
        want = torch.cat([linear_ref(part, w[e]) for e, part in enumerate(x.split(counts))])
        assert_bf16_close(kernel(x, w, torch.tensor(tiles, dtype=torch.int32, device=x.device)), want)


def test_persistent_kernel_with_grid_barriers_relaunched():
    blocks, width, rounds = torch.cuda.get_device_properties(0).multi_processor_count, 256, 3
    kernel = tilelang.compile(K.ring_exchange(blocks, width, rounds))
    want = torch.randint(0, 1 << 16, (blocks, width), dtype=torch.int32)
    state = want.to("cuda", copy=True)
    scratch = torch.zeros_like(state)
    block_id = torch.arange(blocks, dtype=torch.int32)[:, None]
    for _ in range(100):
        kernel(state, scratch)
    for _ in range(100):
        for r in range(rounds):
            want = ((want.roll(-1, 0) + block_id).roll(-7, 0) * 3 + r) & 0xFFFF
    assert torch.equal(state.cpu(), want)


def test_the_profiler_shows_a_kernels_own_name():
    from integration.plugin_kernels import scale

    kernel, x = tilelang.compile(scale(), out_idx=-1), torch.ones(256, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
        kernel(x)
        torch.cuda.synchronize()
    assert "scale_kernel" in [event.name for event in trace.events()]


def test_two_kernel_program():
    x = randn(128, 512) + 3
    mean, y = tilelang.compile(K.center_columns(128, 512), out_idx=[1, 2])(x)
    torch.testing.assert_close(mean, x.mean(0))
    torch.testing.assert_close(y, x - x.mean(0))


def test_launch_follows_the_current_stream():
    kernel = build(K.affine(256))
    x, late = torch.zeros(64, 256, device="cuda"), randn(64, 256)
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        kernel(x)  # loading and first allocation may synchronise, which would hide a wrong stream
        torch.cuda._sleep(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(1_000_000_000)  # about half a second
        x.copy_(late)
        y = kernel(x)
        assert not side.query(), "the launch blocked the host"
    torch.cuda.synchronize()
    torch.testing.assert_close(y, late * 2 + 1)


def test_graph_capture_and_replay():
    gemm, act = build(K.linear(None, 512, 1024)), build(K.silu(512))
    x, w = linear_inputs(96, 512, 1024)
    other_x, other_w = linear_inputs(300, 512, 1024)
    act(gemm(x, w).float())
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = act(gemm(x, w).float())
    for _ in range(3):
        gemm(other_x, other_w)  # a launch with other tensors must not disturb the captured arguments
        x.copy_(randn(96, 1024))
        graph.replay()
        assert_bf16_close(y.bfloat16(), F.silu(linear_ref(x, w).float()))


@pytest.mark.parametrize("tuned", [False, True], ids=["plain", "tuned"])
def test_first_compiled_inside_autograd_backward(tuned):
    backward_for = tilelang.jit(out_idx=[-1])(K.silu_grad)
    if tuned:
        backward_for = tilelang.autotune(configs=[{"threads": 64}, {"threads": 128}], warmup=2, rep=5, timeout=60)(
            backward_for
        )

    class Silu(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return build(K.silu(512))(x)

        @staticmethod
        def backward(ctx, dy):  # runs on the autograd engine's own thread
            (x,) = ctx.saved_tensors
            return backward_for(*x.shape)(x, dy.contiguous())

    x, dy = randn(40, 512).requires_grad_(), randn(40, 512)
    (got,) = torch.autograd.grad(Silu.apply(x), x, dy)
    (want,) = torch.autograd.grad(F.silu(x), x, dy)
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


def test_torch_compile_through_a_custom_op():
    kernel = build(K.silu(512))

    @torch.library.custom_op("user_work::silu", mutates_args=())
    def silu(x: torch.Tensor) -> torch.Tensor:
        return kernel(x)

    silu.register_fake(lambda x: torch.empty_like(x))
    block = torch.compile(lambda x: silu(x + 1) * x, fullgraph=True, dynamic=True)
    for rows in (8, 50):
        x = randn(rows, 512)
        torch.testing.assert_close(block(x), F.silu(x + 1) * x, rtol=1e-4, atol=1e-4)


def test_torch_compile_with_a_bare_kernel_call():
    kernel = build(K.silu(512))
    block = torch.compile(lambda x: kernel(x + 1) * x)  # graph breaks are fine, errors are not
    for _ in range(2):
        x = randn(8, 512)
        torch.testing.assert_close(block(x), F.silu(x + 1) * x, rtol=1e-4, atol=1e-4)


def test_strided_slices_of_a_fused_projection():
    kernel = build(K.double_strided(512))
    qkv = randn(37, 3 * 512, dtype=torch.bfloat16)
    for view in (*qkv.split(512, dim=1), qkv[::2, :512], qkv[:, :512].contiguous()):
        assert torch.equal(kernel(view), view + view)


def test_none_for_an_unused_optional_tensor():
    x, residual = randn(19, 256), randn(19, 256)
    torch.testing.assert_close(build(K.scale_with_residual(256, False))(None, x, 0.5), x * 0.5)
    torch.testing.assert_close(build(K.scale_with_residual(256, True))(residual, x, -3.0), x * -3.0 + residual)


def test_eager_jit():
    for rows, width in ((5, 1024), (300, 1024), (5, 7168)):
        x, gain = randn(rows, width, dtype=torch.bfloat16), randn(width)
        assert_bf16_close(K.rms_norm(x, gain), F.rms_norm(x.float(), (width,), gain, 1e-6))
