"""Numbers that users have reported wrong in tile-kernel compilers."""

import pytest
import tilelang
import tilelang.language as T
import torch
from gpu_checks import dev, rng, same

pytestmark = pytest.mark.gpu


def build_truncating_division(n=128):
    @T.prim_func
    def main(
        A: T.Tensor((n,), "int32"), B: T.Tensor((n,), "int32"), Q: T.Tensor((n,), "int32"), R: T.Tensor((n,), "int32")
    ):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(n):
                Q[i] = T.truncdiv(A[i], B[i])
                R[i] = T.truncmod(A[i], B[i])

    return main


def test_truncating_division_of_negatives():
    """truncdiv rounds toward zero and truncmod takes the dividend's sign."""
    a = torch.arange(-64, 64, dtype=torch.int32)
    b = torch.tensor([5, -5, 4, -4, 1, -1, 9, -11] * 16, dtype=torch.int32)
    q, r = dev(torch.zeros_like(a)), dev(torch.zeros_like(a))
    tilelang.compile(build_truncating_division())(dev(a), dev(b), q, r)
    same(q, torch.div(a, b, rounding_mode="trunc"))
    same(r, torch.fmod(a, b))


def build_unsigned_widening(dtype="uint8", n=64):
    @T.prim_func
    def main(A: T.Tensor((n,), dtype), Wide: T.Tensor((n,), "int64"), Real: T.Tensor((n,), "float32")):
        with T.Kernel(1, threads=n):
            for i in T.Parallel(n):
                Wide[i] = T.cast(A[i], "int64")
                Real[i] = T.cast(A[i], "float32")

    return main


@pytest.mark.parametrize("bits", [8, 16, 32])
def test_unsigned_widening_keeps_value(bits):
    """Widening an unsigned value whose top bit is set gives a positive number."""
    values = torch.arange(64) * (2**bits - 1) // 63
    wide, real = dev(torch.zeros(64, dtype=torch.int64)), dev(torch.zeros(64))
    tilelang.compile(build_unsigned_widening(f"uint{bits}"))(dev(values.to(getattr(torch, f"uint{bits}"))), wide, real)
    same(wide, values)
    same(real, values.float())


def build_halfword_packing(n=64):
    @T.prim_func
    def main(A: T.Tensor((n, 2), "uint16"), Out: T.Tensor((n,), "uint32")):
        with T.Kernel(1, threads=n):
            t = T.get_thread_binding()
            Out[t] = T.cast(A[t, 0] << 14, "uint32") | T.cast(A[t, 1] >> 2, "uint32")

    return main


def test_narrow_shift_feeding_a_wider_cast():
    """A 16-bit value shifted left directly inside a cast to 32 bits keeps its high bits."""
    a = torch.randint(0, 1 << 16, (64, 2), generator=rng())
    out = dev(torch.zeros(64, dtype=torch.int32))
    tilelang.compile(build_halfword_packing())(dev(a.to(torch.uint16)), out.view(torch.uint32))
    same(out, ((a[:, 0] << 14) | (a[:, 1] >> 2)).int())


def build_uint64_constants(n=32):
    @T.prim_func
    def main(A: T.Tensor((n,), "uint64"), Out: T.Tensor((n,), "uint64")):
        with T.Kernel(1, threads=n):
            t = T.get_thread_binding()
            mixed = A[t] * T.uint64(0xD1B54A32D192ED03)
            Out[t] = mixed ^ (mixed >> T.uint64(29))

    return main


def test_uint64_constant_above_int64_range():
    """A uint64 constant with its top bit set multiplies and shifts as unsigned."""
    products = [(i * 0xD1B54A32D192ED03) % 2**64 for i in range(32)]
    want = [p ^ (p >> 29) for p in products]
    out = dev(torch.zeros(32, dtype=torch.int64))
    tilelang.compile(build_uint64_constants())(dev(torch.arange(32)).view(torch.uint64), out.view(torch.uint64))
    assert [v % 2**64 for v in out.cpu().tolist()] == want


def build_fp8_encode(width=2):
    @T.prim_func
    def main(A: T.Tensor((64 * width,), "float32"), Out: T.Tensor((64 * width,), "float8_e4m3fn")):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(64 * width):
                Out[i] = T.cast(A[i], "float8_e4m3fn")

    return main


@pytest.mark.parametrize("width", [1, 2, 8])
def test_fp8_encode_at_each_vector_width(width):
    """float32 to fp8 rounds to nearest whatever the number of elements per thread."""
    a = torch.randn(64 * width, generator=rng()) * torch.logspace(-3, 2, 64 * width)
    a = a.clamp(-448, 448)
    out = dev(torch.zeros(64 * width, dtype=torch.uint8))
    tilelang.compile(build_fp8_encode(width))(dev(a), out.view(torch.float8_e4m3fn))
    same(out, a.to(torch.float8_e4m3fn).view(torch.uint8))


def build_fp4_pitched_store(rows=32, cols=16):
    pitch = T.dynamic("pitch")

    @T.prim_func
    def main(A: T.Tensor((rows, cols), "float32"), Out: T.StridedTensor((rows, cols), (pitch, 1), "float4_e2m1fn")):
        with T.Kernel(1, threads=rows):
            t = T.get_thread_binding()
            for j in T.serial(cols):
                Out[t, j] = T.cast(A[t, j], "float4_e2m1fn")

    return main


def test_fp4_store_with_runtime_stride():
    """Storing one fp4 value leaves the other half of its byte and the row padding alone."""
    sizes = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0]
    table = torch.tensor(sizes + [-s for s in sizes])
    codes = torch.randint(0, 16, (32, 16), generator=rng())
    want = torch.full((32, 24), 0x5A, dtype=torch.uint8)
    backing = dev(want)
    want[:, :8] = (codes[:, 0::2] | (codes[:, 1::2] << 4)).to(torch.uint8)
    tilelang.compile(build_fp4_pitched_store())(dev(table[codes]), backing.view(torch.int8)[:, :8])
    same(backing, want)


def build_bool_invert(n=64):
    @T.prim_func
    def main(A: T.Tensor((n,), "bool"), Out: T.Tensor((n,), "bool")):
        with T.Kernel(1, threads=n):
            for i in T.Parallel(n):
                Out[i] = ~A[i]

    return main


def test_bool_invert():
    """Inverting a bool tensor flips each element and stores bytes of exactly 0 or 1."""
    a = torch.arange(64) % 3 == 0
    out = dev(torch.full((64,), 7, dtype=torch.uint8))
    tilelang.compile(build_bool_invert())(dev(a), out.view(torch.bool))
    same(out, (~a).to(torch.uint8))


def build_nan_max(rows=8, cols=128):
    @T.prim_func
    def main(
        A: T.Tensor((rows, cols), "float16"), Keep: T.Tensor((rows,), "float16"), Skip: T.Tensor((rows,), "float16")
    ):
        with T.Kernel(1, threads=128):
            tile = T.alloc_fragment((rows, cols), "float16")
            keep = T.alloc_fragment((rows,), "float16")
            skip = T.alloc_fragment((rows,), "float16")
            T.copy(A, tile)
            T.fill(keep, 2.5)
            T.reduce_max(tile, keep, dim=1, clear=False, nan_propagate=True)
            T.reduce_max(tile, skip, dim=1)
            T.copy(keep, Keep)
            T.copy(skip, Skip)

    return main


def test_reduce_max_nan_modes():
    """reduce_max returns NaN when asked to propagate it and ignores NaN otherwise."""
    a = torch.randn(8, 128, generator=rng()).half()
    a[1, 0] = a[4, 77] = a[6, 127] = float("nan")
    keep, skip = dev(torch.zeros(8).half()), dev(torch.zeros(8).half())
    tilelang.compile(build_nan_max())(dev(a), keep, skip)
    same(keep, a.float().amax(1).clamp(min=2.5).half())
    same(skip, a.float().nan_to_num(nan=-1e4).amax(1).half())


def build_window_cumsum(rows=4, cols=80, pitch=96):
    @T.prim_func
    def main(A: T.Tensor((rows, pitch), "int32"), Out: T.Tensor((rows, pitch), "int32")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((rows, pitch), "int32")
            for i, j in T.Parallel(rows, pitch):
                tile[i, j] = A[i, j]
            T.cumsum(tile[0:rows, 0:cols], dim=1)
            for i, j in T.Parallel(rows, pitch):
                Out[i, j] = tile[i, j]

    return main


def test_cumsum_over_a_window_longer_than_a_warp():
    """A scan of part of a shared tile carries past 32 elements and leaves the rest alone."""
    a = torch.randint(-9, 10, (4, 96), generator=rng(), dtype=torch.int32)
    out = dev(torch.zeros_like(a))
    tilelang.compile(build_window_cumsum())(dev(a), out)
    same(out, torch.cat([a[:, :80].cumsum(1).int(), a[:, 80:]], 1))


def build_nested_math(n=128):
    @T.prim_func
    def main(A: T.Tensor((n,), "float32"), Out: T.Tensor((n,), "float32")):
        with T.Kernel(1, threads=n):
            for i in T.Parallel(n):
                Out[i] = T.copysign(T.sqrt(T.log1p(T.abs(A[i])) / (T.tanh(A[i]) + 2.0)), A[i])

    return main


def test_nested_scalar_math():
    """Math functions compose with one another at full float32 accuracy."""
    a = torch.linspace(-6, 6, 128)
    out = dev(torch.zeros(128))
    tilelang.compile(build_nested_math())(dev(a), out)
    x = a.double()
    want = torch.copysign((x.abs().log1p() / (x.tanh() + 2)).sqrt(), x).float()
    torch.testing.assert_close(out.cpu(), want, rtol=2e-6, atol=1e-7)
