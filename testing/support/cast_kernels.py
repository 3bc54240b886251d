"""TileLang programs that convert, with their inputs and answers as bytes."""

import numpy as np
import tilelang.language as T
from support import narrow_floats as reference
from support.narrow_floats import NUMPY_TYPES, exact

THREADS, PER_THREAD = 32, 32
SIZE = THREADS * PER_THREAD
FP4 = "float4_e2m1fn"


def rescale(source, to):
    """The inner loop of a quantiser: out = to(float32(x) * scale), with each thread's elements in registers."""

    @T.prim_func
    def rescale(X: T.Tensor((SIZE,), source), Out: T.Tensor((SIZE,), to), scale: T.float32):
        with T.Kernel(1, threads=THREADS):
            first = T.get_thread_binding() * PER_THREAD
            x, out = T.alloc_local((PER_THREAD,), source), T.alloc_local((PER_THREAD,), to)
            for i in T.vectorized(PER_THREAD):
                x[i] = X[first + i]
            for i in T.unroll(PER_THREAD // 4):
                for j in T.vectorized(4):
                    out[i * 4 + j] = T.cast(T.cast(x[i * 4 + j], "float32") * scale, to)
            for i in T.vectorized(PER_THREAD):
                Out[first + i] = out[i]

    return rescale


def widen_in_slices(source, to, lanes):
    @T.prim_func
    def widen(X: T.Tensor((SIZE,), source), Out: T.Tensor((SIZE,), to)):
        with T.Kernel(1, threads=THREADS):
            first = T.get_thread_binding() * PER_THREAD
            x, out = T.alloc_local((PER_THREAD,), source), T.alloc_local((PER_THREAD,), to)
            for i in T.vectorized(PER_THREAD):
                x[i] = X[first + i]
            for i in T.unroll(PER_THREAD // lanes):
                for j in T.vectorized(lanes):
                    out[i * lanes + j] = T.cast(x[i * lanes + j], to)
            for i in T.vectorized(PER_THREAD):
                Out[first + i] = out[i]

    return widen


def with_modes():
    @T.prim_func
    def with_modes(
        X: T.Tensor((SIZE,), "float32"),
        Random: T.Tensor((SIZE // 4,), "int32"),
        Stochastic: T.Tensor((SIZE,), FP4),
        Down: T.Tensor((SIZE,), "bfloat16"),
        Truncated: T.Tensor((SIZE,), "float16"),
        Up: T.Tensor((SIZE,), "int32"),
    ):
        with T.Kernel(1, threads=SIZE // 4):
            quad = T.get_thread_binding()
            random = T.reinterpret(Random[quad], "uint32")
            for j in T.vectorized(4):
                Stochastic[quad * 4 + j] = T.cast(X[quad * 4 + j], FP4, round="rs", rbits=random)
            for j in T.vectorized(4):
                Down[quad * 4 + j] = T.cast(X[quad * 4 + j], "bfloat16", round="rm")
            for j in T.serial(4):
                Truncated[quad * 4 + j] = T.call_extern("float16", "__float2half_rz", X[quad * 4 + j])
                Up[quad * 4 + j] = T.call_extern("int32", "__float2int_ru", X[quad * 4 + j])

    return with_modes


def with_modes_arguments():
    generator = np.random.default_rng(0)
    x = (generator.standard_normal(SIZE) * 3).astype(np.float32)
    x[:4] = np.inf, -np.inf, np.nan, 1e30
    random = generator.integers(1 << 32, size=SIZE // 4, dtype=np.uint32)
    return [x, random, *(np.zeros(SIZE * bits // 8, np.uint8) for bits in (4, 16, 16, 32))]


def check_with_modes(x, random, stochastic, down, truncated, up):
    numbers, noise = exact(x), reference.lane_noise(random, "e2m1", 4)
    for name, stored, expected in (
        ("e2m1", reference.unpacked(stochastic), reference.stochastic(numbers, noise, "e2m1")),
        ("bf16", down, reference.to_float(numbers, "bf16", "rm", saturate=True)),
        ("f16", truncated, reference.to_float(numbers, "f16", "rz")),
        ("i32", up, reference.to_integer(numbers, "f32", "i32", "rp")),
    ):
        reference.assert_same(x, exact(stored.view(NUMPY_TYPES[name])), expected, name)


def random_nibbles():
    return np.random.default_rng(0).integers(256, size=SIZE // 2, dtype=np.uint8)


def nibble_values(stored, name="e2m1"):
    return exact(reference.unpacked(stored).view(NUMPY_TYPES[name]))


def check_rescaled_fp4(x, out, scale):
    expected = reference.to_float(nibble_values(x) * scale, "e2m1")
    reference.assert_same(reference.unpacked(x), nibble_values(out), expected, "rescaled FP4")
