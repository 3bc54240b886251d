"""Ordinary operations on unusual types and vector widths."""

import numpy as np
import pytest
import tilelang.language as T
from support.compiling import built, emitted, run_on_cpu

from tilelang_cutedsl.errors import UnsupportedError

SIZE = 64


def mapping(function, dtype, result, width=1):
    @T.prim_func
    def main(a: T.Tensor((SIZE,), dtype), b: T.Tensor((SIZE,), dtype), out: T.Tensor((SIZE,), result)):
        with T.Kernel(1, threads=SIZE // width):
            for lane in T.vectorized(width):
                at = T.get_thread_binding() * width + lane
                out[at] = function(a[at], b[at])

    return main


def mapped(function, a, b, result, width=1):
    out = np.zeros(SIZE, result)
    run_on_cpu(mapping(function, a.dtype.name, result, width), a, b, out)
    return out


@pytest.mark.parametrize("dtype", ["int8", "uint16"])
def test_narrow_lanes_may_be_shifted_past_their_width(dtype):
    a, counts = (np.arange(SIZE) * 1237).astype(dtype), (np.arange(SIZE) % 24).astype(dtype)
    wide = a.astype(np.int32)
    got = mapped(lambda x, count: (x >> 17) + (x << count) + (x >> count), a, counts, dtype, 4)
    np.testing.assert_array_equal(got, ((wide >> 17) + (wide << counts) + (wide >> counts)).astype(dtype))


def test_a_sum_of_boolean_vectors_is_true_if_either_is():
    a, b = np.arange(SIZE) % 2 == 0, np.arange(SIZE) % 3 == 0
    np.testing.assert_array_equal(mapped(lambda x, y: x + y, a, b, "bool", 4).view(np.uint8) != 0, a | b)


def tf32(x):
    return T.cast(x, T.tfloat32)


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (lambda x, y: tf32(x) == tf32(y), np.ones_like),
        (lambda x, _: T.cast(tf32(x), "bool"), lambda x: x != 0),
        (lambda x, _: tf32(x) * tf32(x) * tf32(x), lambda x: x**3),
        (lambda x, _: tf32(x) == tf32(5 - 2**-12), lambda x: x == 5),
    ],
    ids=["compare", "truth", "product", "constant"],
)
def test_the_low_bits_of_a_tfloat32_do_not_count(function, wanted, width):
    a = np.arange(SIZE, dtype=np.float32) % 12
    got = mapped(lambda x, y: T.cast(function(x, y), "float32"), a, a * np.float32(1 + 2**-14), "float32", width)
    np.testing.assert_array_equal(got, wanted(a))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_four_bytes_are_a_word_to_cudas_functions(dtype):
    def dot(x, y):
        return T.call_pure_extern("int32", "__dp4a", T.Shuffle([x, y, y, x], [0, 1, 2, 3]), T.Broadcast(y, 4), 5)

    a, b = (np.arange(SIZE) * 37).astype(dtype), (np.arange(SIZE) * 91).astype(dtype)
    np.testing.assert_array_equal(mapped(dot, a, b, "int32"), 2 * (a.astype(int) + b) * b + 5)


def test_packing_converts_its_arguments():
    a, b = np.linspace(-3, 3, 2 * SIZE, dtype=np.float32).reshape(2, SIZE)
    got = mapped(lambda x, y: T.call_extern("uint64", "__pack_half2", x, y), a, b, "uint64")
    np.testing.assert_array_equal(got, np.stack([a, b], axis=1).astype(np.float16).view(np.uint32).ravel())


def test_a_read_only_load_of_three_lanes():
    @T.prim_func
    def main(x: T.Tensor((96,), "float32"), y: T.Tensor((96,), "float32")):
        with T.Kernel(1, threads=32):
            three = T.Ramp(T.get_thread_binding() * 3, 1, 3)
            y[three] = getattr(T, "__ldg")(x[T.Ramp(T.get_thread_binding() * 3, 1, 3)])

    assert built(main).ptx.count("ld.global.nc") == 3


@pytest.mark.parametrize(
    ("function", "dtype", "message"),
    [
        (lambda x, _: T.exp2(x), "int32", "exp2`: it needs floats"),
        (lambda x, _: T.warp_reduce_bitor(x), "float32", "bitor`: it needs integers"),
        (lambda x, _: T.call_extern("int32", "__shfl_xor_sync", x, 1), "int32", "xor_sync`: it takes a mask"),
        (lambda x, _: T.call_extern("int32", "__any_sync", x), "int32", "any_sync`: it takes 2 arguments"),
    ],
)
def test_a_misused_op_is_refused_at_its_line(function, dtype, message):
    with pytest.raises(UnsupportedError, match=f"(?s){message}.*out\\[at\\] = "):
        emitted(mapping(function, dtype, dtype))
