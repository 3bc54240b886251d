"""The rewrites of tensor-core kernels keep every bit, at the edges too."""

import pytest
import torch
from support import tile_shapes as shapes
from support.tile_shapes import ENDINGS, RAGGED, each, product, then

import tilelang_cutedsl
from benchmarks.kernels import causal_attention
from benchmarks.libraries.plain_kernels import EPILOGUES, Attention, Chain, Gemm

pytestmark = pytest.mark.gpu
MARGIN = 64
ALWAYS_STAGED = "--cutedsl-staged-stores.always=1"


def both(program, *passes, flags=None):
    on = tilelang_cutedsl.compile(program, compile_flags=flags)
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
    assert_same_bits(both(program, *passes, flags="--cutedsl-delayed-products.columns=64"), list(tensors))


def assert_same_outputs(kernels, m, n, out=torch.float16):
    """Of `tile_shapes.product`, on values whose sums round."""
    torch.manual_seed(0)
    a, b = (torch.randn(shape, device="cuda").half() for shape in ((m, 128), (128, n)))
    keys = torch.randint(1, 5, (m,), device="cuda", dtype=torch.int32)
    outputs = []
    for kernel in kernels:
        torch.manual_seed(1)
        c, d = (torch.randn(m + 2, n, device="cuda").to(dtype) for dtype in (out, torch.float32))
        kernel(a, b, keys, c[1:-1], d[1:-1], 8)
        outputs.append((c.view(torch.uint8), d.view(torch.uint8)))
    assert all(map(torch.equal, *outputs))


@pytest.mark.parametrize("name", ENDINGS)
def test_endings(name):
    kernels = both(product(ENDINGS[name], **RAGGED), "tile-sizes", flags="--cutedsl-tile-sizes.rank=1")
    assert_same_outputs(kernels, **RAGGED)


@pytest.mark.parametrize("rank", range(2, 9))
def test_other_tilings(rank):
    program = product(then(shapes.row_scales, shapes.swapped), **RAGGED)
    assert_same_outputs(both(program, flags=f"--cutedsl-tile-sizes.rank={rank}"), **RAGGED)


@pytest.mark.parametrize("out", ["float32", "bfloat16", "float8_e4m3fn", "int8", "int16", "int32"])
def test_staged_types(out):
    kernels = both(product(m=300, n=336, out=out, stages=4), "staged-stores", flags=ALWAYS_STAGED)
    assert_same_outputs(kernels, 300, 336, getattr(torch, out))


ROUNDINGS = {
    "two statements": then(shapes.column_scales, each(lambda k, i, j: k.acc[i, j] + k.D[k.top + i, 0])),
    "a guarded factor": each(lambda k, i, j: k.acc[i, j] - k.D[k.top + i, 0] * 0.3),
    "two products": each(lambda k, i, j: k.D[0, k.left + j] * 0.3 + k.acc[i, j] * 0.7),
}


@pytest.mark.parametrize("name", ROUNDINGS)
def test_ragged_edges_fuse_the_same_products(name):
    kernels = both(product(ROUNDINGS[name], out="float32", stages=4, **RAGGED), "staged-stores", flags=ALWAYS_STAGED)
    assert_same_outputs(kernels, **RAGGED, out=torch.float32)


@pytest.mark.parametrize("name", ROUNDINGS)
def test_whole_tiles_fuse_the_same_products(name):
    flags = ["--cutedsl-tile-sizes.rank=1", ALWAYS_STAGED]
    kernels = both(product(ROUNDINGS[name], out="float32"), "tile-sizes", "staged-stores", flags=flags)
    assert_same_outputs(kernels, m=384, n=384, out=torch.float32)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(("is_causal", "tile"), [(False, (64, 64)), (False, (128, 128)), (True, (128, 64))])
def test_attention_with_other_tiles_and_warpgroups(is_causal, tile, rank):
    attention = Attention(20, 1000, 64, is_causal, tile)
    q, k, v, _ = tensors = attention.arguments()
    passes = ["tile-sizes"] * (rank < 3)  # a later choice may spill, and is then undone
    got = assert_same_bits(both(attention.program(), *passes, flags=f"--cutedsl-tile-sizes.rank={rank}"), tensors)
    expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=is_causal)
    torch.testing.assert_close(got.float(), expected, rtol=2e-2, atol=2e-2)


@pytest.mark.parametrize("is_causal", [False, True])
def test_a_product_of_the_loop_that_is_made_again_after_it(is_causal):
    attention = Attention(64, 512, 128, is_causal, stages=2, has_sink=True)
    assert_same_bits(both(attention.program(), "delayed-products"), attention.arguments())


def test_a_transposed_accumulator():
    assert_same_outputs(both(product(each(lambda k, i, j: k.acc[j, i]), **RAGGED), "staged-stores"), **RAGGED)


@pytest.mark.parametrize("skips", ["nothing", "steps", "the loop"])
def test_a_pipeline_with_no_steps_gives_zeros(skips):
    """A tile that nobody waited for would land on the staged result. Cold memory makes it late."""
    kernels = both(shapes.with_resident_tile(skips), "staged-stores")
    x, w, out = (torch.ones(rows, 128, device="cuda").half() for rows in (384, 1024, 384))
    for _ in range(20):
        torch.zeros(64 << 20, dtype=torch.uint8, device="cuda")
        kernels[0](x, w, out.fill_(7), 0)
        assert not out.any()
    for kernel in kernels:
        kernel(x, w, out.fill_(7), 8)
        assert (out == 1024).all()
