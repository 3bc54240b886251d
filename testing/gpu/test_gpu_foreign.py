"""Imported CUDA C and users' `@cute.jit` functions, on the card."""

import runpy
from pathlib import Path

import pytest
import tilelang
import torch
from gpu_checks import dev, randn, rng, same

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def kernels():
    from support import foreign_kernels

    return foreign_kernels


def test_plain_c(kernels):
    x = torch.randint(0, 1 << 20, (128,), dtype=torch.int32, generator=rng())
    small = torch.randint(0, 256, (256,), dtype=torch.uint8, generator=rng())
    out, nibbles = tilelang.compile(kernels.plain_c, out_idx=[2, 3])(dev(x), dev(small))
    t, first, wide = torch.arange(32), x[:32], small.int()
    expected = [
        first << 3,
        first + 1 << 2,
        *(1, 2, 3, 4, 5, ord('"') + 1000 * ord("%")),
        first + 100,
        wide[:32] * wide[1:33] - 5,
        *(t, 50 + 3 * t, -t),
        x[1:33],
        (x.view(32, 4) * torch.arange(1, 5)).sum(1),
        *(-t, t + 7),
        sum(((first >> shift & 255) - 1).abs() << shift for shift in (0, 8, 16, 24)),
        20,
    ]
    same(out, torch.stack([torch.as_tensor(row).int().expand(32) for row in expected]))
    same(nibbles, torch.stack([wide & 15, wide >> 4], 1).view(32, 16))


def test_narrow_floats_and_vectors(kernels):
    h, b, q = (randn(32, dtype=dtype) for dtype in (torch.float16, torch.bfloat16, torch.float8_e4m3fn))
    f = randn(128)
    out, doubled = tilelang.compile(kernels.narrow_c, out_idx=[4, 5])(h, b, q, f)
    same(out[0], (h * 0.5).float().cpu())
    same(out[1], (b.float() + q.float()).cpu())
    same(out[2].view(torch.int32), (h.view(torch.int16).int().cpu() & 0xFFFF) << 13)
    same(doubled, 2 * f.cpu())


def test_a_pipelined_gemm_with_a_c_epilogue(kernels):
    a, b = (torch.randint(-3, 4, shape, generator=rng(seed)) for seed, shape in enumerate([(128, 256), (256, 128)]))
    c = tilelang.compile(kernels.pipelined_gemm, out_idx=-1)(dev(a.half()), dev(b.half()))
    same(c, (a @ b).relu().float())


@pytest.mark.parametrize(("flags", "expected"), [([], 2.0**-26), (["--fmad=false"], 0.0)])
def test_fusing_follows_the_flag(kernels, flags, expected):
    x = torch.tensor([1 + 2.0**-13, 1 + 2.0**-13, -1 - 2.0**-12])
    out = tilelang.compile(kernels.multiply_add, out_idx=-1, compile_flags=flags)(dev(x))
    assert out.tolist() == [expected, expected]


LIBRARY = """
#pragma once
#include <%s>
namespace shop {
__device__ __forceinline__ float scaled(const float* p) {
  unsigned bits;
  __builtin_memcpy(&bits, p, 4);
  return __uint_as_float(bits) * (%s);
}
}
"""


@pytest.mark.parametrize(
    ("header", "six"),
    [("cstdint", "6"), ("cute/tensor.hpp", "int(cute::size(cute::make_shape(2, 3)))"), ("numeric", "std::gcd(12, 18)")],
    ids=["plain", "cute", "nvcc"],
)
def test_helpers_from_a_forced_include(tmp_path, header, six):
    import tilelang.language as T

    from tilelang_cutedsl.device.foreign import nvcc

    if header == "numeric" and nvcc.find() is None:
        pytest.skip("needs nvcc")

    @T.prim_func
    def scale(x: T.Tensor((128,), "float32"), y: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=128):
            t = T.get_thread_binding()
            y[t] = T.call_extern("float32", "shop::scaled", T.address_of(x[t]))

    (tmp_path / "shop.h").write_text(LIBRARY % (header, six))
    x = randn(128)
    same(tilelang.compile(scale, out_idx=-1, compile_flags=["-include", str(tmp_path / "shop.h")])(x), 6 * x.cpu())


def test_cute_functions(kernels):
    x = torch.arange(128.0).view(32, 4)
    steps, out = tilelang.compile(kernels.cute_calls("shared"), out_idx=[1, 2])(dev(x))
    expected_steps, expected_out = kernels.cute_calls_reference(x.numpy())
    assert steps.tolist() == expected_steps
    same(out, torch.from_numpy(expected_out))


def test_the_example():
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "device_function.py"), run_name="__main__")
