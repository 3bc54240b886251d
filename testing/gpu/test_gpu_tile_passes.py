"""The rewrites of tensor-core kernels keep every bit, at the edges too."""

import pytest
import torch

import tilelang_cutedsl
from benchmarks.kernels import causal_attention
from benchmarks.libraries.plain_kernels import EPILOGUES, Chain, Gemm

pytestmark = pytest.mark.gpu
MARGIN = 64


def both(program, *passes):
    on = tilelang_cutedsl.compile(program)
    assert set(passes) <= set(on.artifact.summary.applied_passes)
    return on, tilelang_cutedsl.compile(program, compile_flags="--cutedsl-no-optional")


def result(kernel, tensors, offset=0):
    """With the memory on both sides of the output."""
    *inputs, out = tensors
    memory = torch.full((out.numel() + 2 * MARGIN,), 7, dtype=out.dtype, device="cuda")
    kernel(*inputs, memory[MARGIN + offset :][: out.numel()].view_as(out).copy_(out))
    return memory


def assert_same_bits(kernels, tensors, offset=0):
    on, off = (result(kernel, tensors, offset) for kernel in kernels)
    assert torch.equal(on.view(torch.uint8), off.view(torch.uint8))
    return on[MARGIN + offset :][: tensors[-1].numel()].view_as(tensors[-1])


@pytest.mark.parametrize("epilogue", EPILOGUES)
@pytest.mark.parametrize("sizes", [(3900, 4200, 1064), (100, 1000, 4096)], ids=["merged", "split"])
def test_ragged_products(sizes, epilogue):
    gemm = Gemm(*sizes, tile=(128, 128, 64), stages=2, epilogue=epilogue)
    assert_same_bits(both(gemm.program(), "tile-sizes"), gemm.arguments())


@pytest.mark.parametrize("offset", [0, 2, 4])
def test_an_output_that_only_the_kernel_as_written_can_take(offset):
    gemm = Gemm(512, 512, 256)
    a, b, *_ = tensors = gemm.arguments()
    got = assert_same_bits(both(gemm.program(), "staged-stores"), tensors, offset)
    torch.testing.assert_close(got.float(), a.float() @ b.float(), rtol=2e-2, atol=2e-2)


@pytest.mark.parametrize("epilogue", ["copy", "scales"])
def test_dynamic_sizes_on_both_sides_of_each_choice(epilogue):
    form = {"layout": "NT", "dynamic": "mnk", "epilogue": epilogue}
    kernels = both(Gemm(0, 0, 0, **form).program(), "tile-sizes", "staged-stores")
    for sizes in ((0, 64, 64), (1, 8, 8), (130, 4099, 72), (4100, 4099, 512), (4100, 4104, 520), (4096, 4096, 8)):
        assert_same_bits(kernels, Gemm(*sizes, **form).arguments())


@pytest.mark.parametrize("hidden", [256, 320, 1000])
def test_a_chain_of_products(hidden):
    chain = Chain(1000, 128, hidden)
    assert_same_bits(both(chain.program(), "delayed-products"), chain.arguments())


@pytest.mark.parametrize(("heads", "seq", "stages"), [(11, 2000, 2), (1, 20000, 3), (150, 100, 2)])
def test_causal_attention(heads, seq, stages):
    program = causal_attention(2, heads, seq, 64, stages=stages)
    tensors = torch.randn(4, 2, heads, seq, 64, device="cuda").bfloat16()
    passes = ("delayed-products", "block-order") if seq > 128 else ()
    assert_same_bits(both(program, *passes), list(tensors))
