"""Kernels that call CUDA C and CuTeDSL functions. The CPU tests compile them and the GPU tests run them."""

import cutlass
import cutlass.cute as cute
import tilelang.language as T

import tilelang_cutedsl

THREADS = 32
PLAIN_C = r"""
#include <cstdint>
#define SHIFTED(x, n) shifted<n>(x)
template <int N> TL_DEVICE int shifted(int x) { return x << N; }
__device__ int which(int) { return 1; }
__device__ int which(uint) { return 2; }
__device__ int which(float) { return 3; }
__device__ int which(int64_t) { return 4; }
__device__ int which(bool) { return 5; }
__device__ int which(const char* text) { return text[0] + 1000 * text[2]; }
__device__ int add(int a, int b = 100) { return a + b; }
__device__ void exchange(int& a, int& b) { int kept = a; a = b; b = kept; }
__device__ int next_to(const int& x) { return (&x)[1]; }
__device__ int* advanced(int* p, int n) { return p + n; }
__device__ int dot(int4 v) { return v.x + 2 * v.y + 3 * v.z + 4 * v.w; }
namespace mine { __device__ float sqrtf(float x) { return -x; } }
__device__ int hexp(int x) { return x + 7; }
template <typename Packed, typename Wide>
__device__ void unpack(Packed* packed, Wide* wide, const int n = 8) {
  std::uint32_t word = *reinterpret_cast<uint*>(packed);
  #pragma unroll
  for (int i = 0; i < n; ++i) {
    uint bits;
    asm("bfe.u32 %0, %1, %2, %3;" : "=r"(bits) : "r"(word), "r"(4 * i), "n"(4));
    wide[i] = bits;
  }
}
"""
PLAIN_RESULTS = 19


@T.prim_func
def plain_c(
    x: T.Tensor((THREADS * 4,), "int32"),
    small: T.Tensor((THREADS * 8,), "uint8"),
    out: T.Tensor((PLAIN_RESULTS, THREADS), "int32"),
    nibbles: T.Tensor((THREADS, 16), "int32"),
):
    with T.Kernel(1, threads=THREADS, prelude=PLAIN_C):
        t = T.get_thread_binding()
        packed = T.alloc_local((8,), "uint8")
        wide = T.alloc_local((16,), "int32")
        pair = T.alloc_local((2,), "int32")
        shared = T.alloc_shared((THREADS,), "int32")
        out[0, t] = T.call_extern("int32", "SHIFTED", x[t], 3)
        out[1, t] = T.call_extern("int32", "shifted<2>", x[t] + 1)
        out[2, t] = T.call_extern("int32", "which", t)
        out[3, t] = T.call_extern("int32", "which", T.uint32(7))
        out[4, t] = T.call_extern("int32", "which", 0.1)
        out[5, t] = T.call_extern("int32", "which", T.int64(1 << 40))
        out[6, t] = T.call_extern("int32", "which", t > 3)
        out[7, t] = T.call_extern("int32", "which", '"\\%')
        out[8, t] = T.call_extern("int32", "add", x[t])
        out[9, t] = T.call_extern("int32", "add", small[t] * small[t + 1], -5)
        pair[0] = t
        pair[1] = -t
        shared[t] = 3 * t
        out[10, t] = 50
        T.call_extern("handle", "exchange", pair[0], out[10, t])
        T.call_extern("int32", "exchange", pair[1], shared[t])
        out[11, t] = pair[0] + pair[1]
        out[12, t] = shared[t]
        out[13, t] = T.call_extern("int32", "next_to", x[t])
        out[14, t] = T.call_extern("int32", "dot", x[T.Ramp(4 * t, 1, 4)])
        out[15, t] = T.call_extern("int32", "mine::sqrtf", T.float32(t))
        out[16, t] = T.call_extern("int32", "hexp", t)
        out[17, t] = T.call_extern("int32", "__vabsdiffu4", x[t], 0x01010101)
        moved = T.call_extern("handle", "advanced", T.address_of(out[0, t]), 5)
        out[18, t] = T.reinterpret(moved, "int64") - T.reinterpret(T.address_of(out[0, t]), "int64")
        for i in T.unroll(8):
            packed[i] = small[t * 8 + i]
        for j in T.unroll(2):
            T.call_extern("handle", "unpack", T.access_ptr(packed[4 * j], "r"), T.access_ptr(wide[8 * j], "w"))
        for i in T.unroll(16):
            nibbles[t, i] = wide[i]


NARROW_C = """
TL_DEVICE half_t halved(half_t x) { return x * half_t(0.5f); }
TL_DEVICE float sum(const bfloat16_t* a, fp8_e4_t b) { return float(*a) + float(b); }
TL_DEVICE float twice(float x) { return 2 * x; }
"""


@T.prim_func
def narrow_c(
    h: T.Tensor((THREADS,), "float16"),
    b: T.Tensor((THREADS,), "bfloat16"),
    q: T.Tensor((THREADS,), "float8_e4m3fn"),
    f: T.Tensor((THREADS * 4,), "float32"),
    out: T.Tensor((3, THREADS), "float32"),
    doubled: T.Tensor((THREADS * 4,), "float32"),
):
    with T.Kernel(1, threads=THREADS):
        T.import_source(NARROW_C)
        t = T.get_thread_binding()
        out[0, t] = T.call_extern("float16", "halved", h[t])
        out[1, t] = T.call_extern("float32", "sum", T.address_of(b[t]), q[t])
        out[2, t] = T.reinterpret(T.call_extern("uint32", "__pack_half2", h[t], h[t]) >> 16 << 13, "float32")
        doubled[T.Ramp(4 * t, 1, 4)] = T.call_extern("float32x4", "twice", f[T.Ramp(4 * t, 1, 4)])


@T.prim_func
def pipelined_gemm(
    a: T.Tensor((128, 256), "float16"), b: T.Tensor((256, 128), "float16"), c: T.Tensor((128, 128), "float32")
):
    with T.Kernel(1, threads=128, prelude="__device__ float relu(float x) { return fmaxf(x, 0); }"):
        a_tile = T.alloc_shared((128, 64), "float16")
        b_tile = T.alloc_shared((64, 128), "float16")
        total = T.alloc_fragment((128, 128), "float32")
        T.clear(total)
        for k in T.Pipelined(4, num_stages=2):
            T.copy(a[0, k * 64], a_tile)
            T.copy(b[k * 64, 0], b_tile)
            T.gemm(a_tile, b_tile, total)
        for i, j in T.Parallel(128, 128):
            c[i, j] = T.call_extern("float32", "relu", total[i, j])


@T.prim_func
def multiply_add(x: T.Tensor((3,), "float32"), out: T.Tensor((2,), "float32")):
    with T.Kernel(1, threads=1, prelude="__device__ float in_c(float a, float b, float c) { return a * b + c; }"):
        out[0] = x[0] * x[0] + x[2]
        out[1] = T.call_extern("float32", "in_c", x[1], x[1], x[2])


STEP_LIMIT = 20


@cute.jit
def collatz_step(n):
    result = 3 * n + 1
    if n % 2 == 0:
        result = n // 2
    return result


@tilelang_cutedsl.device_function
@cute.jit
def collatz_steps(n: cutlass.Int32) -> cutlass.Int32:
    steps = cutlass.Int32(0)
    while n != 1 and steps < STEP_LIMIT:
        n = collatz_step(n)
        steps += 1
    return steps


@tilelang_cutedsl.device_function
@cute.jit
def running_sum(source: cute.Pointer, destination: cute.Pointer, count: cutlass.Constexpr):
    given, sums = cute.make_tensor(source, count), cute.make_tensor(destination, count)
    total = given[0]
    sums[0] = total
    for i in cutlass.range_constexpr(1, count):
        total += given[i]
        sums[i] = total


def scaling(factor):
    @tilelang_cutedsl.device_function
    @cute.jit
    def scale(x) -> cutlass.Float32:
        return x * factor

    return scale


double, negate = scaling(2.0), scaling(-1.0)


def cute_calls(scope):
    allocate = {"local": T.alloc_local, "shared": T.alloc_shared}[scope]

    @T.prim_func
    def cute_functions(
        x: T.Tensor((THREADS, 4), "float32"),
        steps: T.Tensor((THREADS,), "int32"),
        out: T.Tensor((THREADS, 4), "float32"),
    ):
        with T.Kernel(1, threads=THREADS):
            t = T.get_thread_binding()
            registers = T.alloc_local((4,), "float32")
            sums = allocate((THREADS, 4), "float32")
            steps[t] = collatz_steps(t + 1)
            running_sum(T.access_ptr(x[t, 0], "r"), registers, 4)
            running_sum(registers, T.access_ptr(sums[t, 0], "w"), 4)
            for i in T.serial(4):
                out[t, i] = T.if_then_else(t < 16, double(sums[t, i]), negate(sums[t, i]))

    return cute_functions


def cute_calls_reference(x):
    """For a numpy array."""
    steps = []
    for n in range(1, THREADS + 1):
        count = 0
        while n != 1 and count < STEP_LIMIT:
            n, count = 3 * n + 1 if n % 2 else n // 2, count + 1
        steps.append(count)
    out = x.cumsum(1).cumsum(1)
    out[:16] *= 2
    out[16:] *= -1
    return steps, out
