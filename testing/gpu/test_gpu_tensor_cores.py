"""One kernel of each tensor-core, TMA and cluster family. Inputs are small integers, so every result is exact."""

import pytest
import tilelang
import torch
from gpu_checks import dev, same
from support import tensor_kernels as kernels
from support.tensor_kernels import NO_ROLES, NO_WGMMA

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def on_hopper():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper card")


def integers(*shape):
    return torch.randint(-2, 3, shape).float()


def run(func, inputs, pass_configs=None):
    return tilelang.compile(func, out_idx=[-1], pass_configs=pass_configs)(*map(dev, inputs))


GEMMS = {
    "wgmma": ("bfloat16", "float32", {"threads": 256, "swizzle": "column"}, None),
    "from registers": ("float16", "float16", {"b_rows": False, "a_scope": "registers", "swizzle": "row"}, None),
    "fp8": ("float8_e4m3fn", "float32", {"stages": 2}, None),
    "int8": ("int8", "int32", {"stages": 5}, None),
    "tf32": ("float32", "float32", {"stages": 2}, None),
    "mma": ("float16", "float32", {"b_rows": False}, NO_WGMMA),
    "f64": ("float64", "float64", {"stages": 0}, None),
}
M, N, K = 384, 192, 448
"""The last panel of a swizzle is narrow, and three stages wrap round twice."""


@pytest.mark.parametrize("name", GEMMS)
def test_gemm(name):
    dtype, accumulator, options, pass_configs = GEMMS[name]
    a, b = integers(M, K), integers(K, N)
    inputs = [x.to(getattr(torch, dtype)) for x in (a, b.T.contiguous() if options.get("b_rows", True) else b)]
    got = run(kernels.gemm(M, N, K, dtype, accumulator, **options), inputs, pass_configs)
    same(got, (a @ b).to(getattr(torch, accumulator)))


@pytest.mark.parametrize("pass_configs", [None, NO_WGMMA], ids=["wgmma", "mma"])
def test_sparse_gemm(pass_configs):
    values, b = integers(128, 16, 2), integers(64, 64)
    positions = torch.rand(128, 16, 4).argsort(-1)[..., :2].sort(-1).values
    dense = torch.zeros(128, 16, 4).scatter(-1, positions, values).reshape(128, 64)
    kept = (positions.reshape(128, 4, 8) << 2 * torch.arange(8)).sum(-1).to(torch.int16)
    same(run(kernels.sparse_gemm(), [values.reshape(128, 32).half(), kept, b.half()], pass_configs), dense @ b)


def test_im2col():
    image, weights = integers(1, 8, 8, 64), integers(3, 3, 64, 64)
    padded = torch.nn.functional.pad(image[0], (0, 0, 1, 1, 1, 1))
    wanted = sum(padded[y : y + 8, x : x + 8].reshape(64, 64) @ weights[y, x] for y in range(3) for x in range(3))
    same(run(kernels.convolution(), [image.half(), weights.reshape(576, 64).half()]), wanted)


def test_bulk_copies_and_additions():
    line, tiles, copy, total = torch.randn(2, 256), integers(32, 32), dev(torch.zeros(2, 256)), dev(torch.ones(16, 32))
    tilelang.compile(kernels.bulk_copies(), pass_configs=NO_ROLES)(dev(line), dev(tiles), copy, total)
    same(copy, line)
    same(total, 1 + tiles[:16] + tiles[16:])


def test_multicast():
    a = torch.randn(32, 128).half()
    same(run(kernels.multicast(), [a]), a[:, :64].repeat(1, 2))


@pytest.mark.parametrize("length", [128, 127], ids=["bulk", "words"])
def test_another_blocks_shared_memory(length):
    a = torch.randn(length)
    same(run(kernels.send_to_neighbour(length), [a]), a)


@pytest.mark.parametrize("shape, dtype, total", [((16, 16, 16), "float16", "float32"), ((32, 8, 16), "int8", "int32")])
def test_wmma(shape, dtype, total):
    m, n, k = shape
    a, b = integers(2, m, k), integers(n, k)
    got = run(kernels.wmma(shape, dtype, total), [x.to(getattr(torch, dtype)) for x in (a, b)])
    same(got, (a @ b.T + 3).to(getattr(torch, total)))
