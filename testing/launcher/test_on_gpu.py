"""What only a real driver can show."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from launcher import programs as P

import tilelang_cutedsl
from tilelang_cutedsl.errors import ArgumentError, LaunchError
from tilelang_cutedsl.runtime.library import custom_op

pytestmark = pytest.mark.gpu


def build(program, *args, out_idx=(-1,)):
    return tilelang_cutedsl.compile(program(*args), out_idx=list(out_idx))


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda").to(dtype)


def ints(size):
    return torch.zeros(size, dtype=torch.int32, device="cuda")


def check_linear(y, x, w):
    torch.testing.assert_close(y.float(), x.float() @ w.float().T, rtol=2e-2, atol=1e-1)


def test_outputs_are_ordinary_tensors():
    x = randn(33, 256).requires_grad_()
    y = build(P.affine)(x)
    torch.testing.assert_close(y, x.detach() * 2 + 1)
    assert y.device == x.device and y.is_contiguous() and y.untyped_storage().resizable()


def test_an_unaligned_view_runs_or_is_refused():
    x = randn(5, 77)[:, 1:33]
    assert torch.equal(build(P.strided_copy)(x), x)
    with pytest.raises(ArgumentError, match="'X' must be aligned"):
        build(P.affine)(randn(257)[1:].view(1, 256))


def test_scalars_arrive_intact():
    values = [True, -3, 65535, -7, -(2**62), 2**63, 1.5, -2.0, 0.25, 0.1, 448.0, -0.5]
    assert build(P.scalars, out_idx=[0])(*values).tolist() == values


def test_fp4_output():
    x = torch.randint(0, 256, (3, 10), dtype=torch.uint8, device="cuda")
    assert torch.equal(build(P.packed_copy, "float4_e2m1fn")(x).view(torch.uint8), x)


def test_tma_on_a_fresh_thread_and_with_no_rows():
    kernel, w = build(P.linear), randn(64, 128, dtype=torch.bfloat16)
    for tokens in (100, 0, 1):
        x = randn(tokens, 256, dtype=torch.bfloat16)[:, 128:]
        with ThreadPoolExecutor(1) as pool:
            check_linear(pool.submit(kernel, x, w).result(), x, w)


def test_im2col():
    x, w = randn(2, 16, 8, 64, dtype=torch.float16), randn(576, 64, dtype=torch.float16) / 24
    filters = w.view(3, 3, 64, 64).permute(3, 2, 0, 1).float()
    want = torch.nn.functional.conv2d(x.permute(0, 3, 1, 2).float(), filters, padding=1).permute(0, 2, 3, 1)
    torch.testing.assert_close(build(P.convolution)(x, w).float(), want.reshape(256, 64), rtol=1e-2, atol=1e-2)


def test_first_use_during_capture_and_replay_after_the_kernel_is_gone():
    x, w, a = randn(70, 128, dtype=torch.bfloat16), randn(64, 128, dtype=torch.bfloat16), ints(8)
    kernels, graph = [build(P.linear), build(P.cooperative), build(P.through_workspace)], torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y, b, flipped = kernels[0](x, w), kernels[1](a), kernels[2](x[:, 0].float())
    del kernels
    gc.collect()
    build(P.strided_copy)(randn(1, 32))  # a load, which unloads what is no longer needed
    for _ in range(2):
        x.copy_(randn(70, 128))
        graph.replay()
        check_linear(y, x, w)
        assert b.tolist() == list(range(7, -1, -1)) and torch.equal(flipped, x[:, 0].float().flip(0) + 1)


def test_a_kernel_may_be_dropped_while_it_is_queued():
    x, other = randn(8, 256), build(P.no_parameters, out_idx=())
    kernel = build(P.affine)
    kernel(x)
    torch.cuda._sleep(200_000_000)
    y = kernel(x + 1)
    del kernel
    gc.collect()
    other()
    torch.testing.assert_close(y, x * 2 + 3)


def test_a_grid_that_cannot_be_resident_is_refused():
    with pytest.raises(LaunchError, match="all its 100000 blocks must be resident"):
        build(P.cooperative)(ints(100_000))


def test_launch_attributes():
    assert build(P.clustered)().tolist() == [0, 1, 0, 1]
    assert build(P.dependent)().tolist() == [1, 2]
    x = randn(1000)
    assert build(P.persisting)(x).item() == x[0].item()


def test_shared_memory_limit():
    assert build(P.shared_bytes, 90_000)().tolist() == list(range(127, -1, -1))
    with pytest.raises(LaunchError, match="needs 400000 bytes of shared memory"):
        build(P.shared_bytes, 400_000)()


def test_host_mapped_memory():
    kernel, host = build(P.host_mapped), torch.arange(40.0).pin_memory()[8:]
    assert torch.equal(kernel(host).cpu(), host + 1)
    with pytest.raises(ArgumentError, match="must be pinned"):
        kernel(torch.zeros(32))


def test_custom_op_under_inductor():
    op = custom_op("launcher_gpu::affine_into", build(P.affine, out_idx=()))

    @torch.compile(fullgraph=True, dynamic=True)
    def block(x):
        y = torch.empty_like(x)
        op(x + 1, y)
        return y * x

    for rows in (8, 50):
        x = randn(rows, 256)
        torch.testing.assert_close(block(x), (x * 2 + 3) * x, rtol=1e-4, atol=1e-4)


def test_a_fault_surfaces_through_torch_and_then_names_the_kernel():
    script = """
import pytest, torch, tilelang_cutedsl
from launcher import programs
kernel = tilelang_cutedsl.compile(programs.pointers())
kernel(4096, 8192, 1)
with pytest.raises(RuntimeError, match="illegal memory access"):
    torch.cuda.synchronize()
with pytest.raises(tilelang_cutedsl.LaunchError, match="pointers: .*CUDA_ERROR_ILLEGAL_ADDRESS"):
    kernel(4096, 8192, 1)
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], check=True)
