"""Conversions: executed on the CPU, and compiled for each card."""

import collections
import re

import numpy as np
import pytest
import tilelang.language as T
from support import cast_kernels as kernels
from support import conversions
from support import narrow_floats as reference
from support.cast_kernels import FP4, SIZE
from support.compiling import built, emitted, run_on_cpu
from support.conversions import Conversion, Table
from support.narrow_floats import CODE_BITS, NARROW, NUMPY_TYPES, assert_same, exact, hard_inputs

from tilelang_cutedsl.device.core import float_formats
from tilelang_cutedsl.device.core.values import TYPES, constant
from tilelang_cutedsl.errors import UnsupportedError
from tilelang_cutedsl.toolchain.sass import disassemble


@pytest.mark.parametrize("cases", conversions.TABLES)
def test_results(cases):
    table = Table(cases())
    table.check(table.run_on_cpu())


@pytest.mark.parametrize("to", [name for name in (*CODE_BITS, "f32") if name != "e8m0"])
def test_the_reference_agrees_with_numpy_and_ml_dtypes(to):
    """Wherever there is nothing to saturate."""
    inputs = hard_inputs("f64" if to == "f32" else "f32", to)
    with np.errstate(over="ignore", invalid="ignore"):
        inputs = inputs[np.abs(inputs) <= reference.levels(to)[-1]] if to in NARROW else inputs
        assert_same(inputs, reference.to_float(exact(inputs), to), exact(inputs.astype(NUMPY_TYPES[to])), to)


@pytest.mark.parametrize("name", NARROW)
def test_constants_have_the_value_that_a_conversion_gives(name):
    inputs = hard_inputs("f32", name)
    numbers = exact(inputs)
    expected = np.where(np.isinf(numbers) & (name == "e5m2"), numbers, reference.to_float(numbers, name))
    codes = np.array([float_formats.narrow_code(float(number), name) for number in numbers], np.uint8)
    assert_same(inputs, exact(codes.view(NUMPY_TYPES[name])), expected, name)


def test_constants_fill_every_lane():
    def filled(name, number, lanes):
        inputs, answer = np.zeros(96, np.float32), np.full(96, number, np.longdouble)
        return Conversion("f32", name, lanes, inputs, lambda: answer, lambda _: constant(number, TYPES[name], lanes))

    numbers = [("e5m2", -np.inf), ("e4m3", np.nan), ("e2m1", -0.0), ("e2m1", -6), ("i4", -3)]
    table = Table(filled(name, number, lanes) for name, number in numbers for lanes in (1, 2, 4, 8, 16, 32))
    table.check(table.run_on_cpu())


def test_kernel_with_rounding_modes_and_cuda_functions():
    arguments = kernels.with_modes_arguments()
    run_on_cpu(kernels.with_modes(), *arguments)
    kernels.check_with_modes(*arguments)


def test_kernel_that_rescales_fp4():
    x, out = kernels.random_nibbles(), np.zeros(SIZE // 2, np.uint8)
    run_on_cpu(kernels.rescale(FP4, FP4), x, out, 1.25)
    kernels.check_rescaled_fp4(x, out, 1.25)


@pytest.mark.parametrize(("source", "name", "lanes"), [(FP4, "e2m1", 1), (FP4, "e2m1", 2), ("int4", "i4", 2)])
def test_slices_of_a_word_pick_their_own_lanes(source, name, lanes):
    func, x, out = kernels.widen_in_slices(source, "float16", lanes), kernels.random_nibbles(), np.zeros(SIZE, "f2")
    assert "tl.cast_lanes(" in emitted(func)
    run_on_cpu(func, x, out)
    assert_same(reference.unpacked(x), exact(out), kernels.nibble_values(x, name), name)


def test_nibbles_at_odd_even_and_descending_indices():
    @T.prim_func
    def gather(X: T.Tensor((SIZE,), FP4), Out: T.Tensor((3, 32), "float32"), start: T.int32):
        with T.Kernel(1, threads=32):
            i = T.get_thread_binding()
            Out[0, i], Out[1, i], Out[2, i] = X[i * 6 + 4], X[i * 6 + start], X[900 - i * 10]

    x, out, i = kernels.random_nibbles(), np.zeros((3, 32), np.float32), np.arange(32)
    run_on_cpu(gather, x, out, 3)
    np.testing.assert_array_equal(out, kernels.nibble_values(x)[np.array([i * 6 + 4, i * 6 + 3, 900 - i * 10])])


def one_cast(source, to, convert):
    @T.prim_func
    def one_cast(X: T.Tensor((4,), source), Out: T.Tensor((4,), to)):
        with T.Kernel(1, threads=4):
            Out[T.get_thread_binding()] = convert(X[T.get_thread_binding()])

    return one_cast


def test_cuda_bit_casts_and_pairs():
    def convert(x):
        pair = T.call_extern("uint32", "__floats2half2_rn", x, -x)
        halves = [T.call_extern("bfloat16", "__float2bfloat16", value) for value in (x, x * 2)]
        return (pair ^ T.call_extern("uint32", "__float_as_uint", x)) + T.call_extern("uint32", "__pack_half2", *halves)

    x, out = np.array([0.1, -2.5, 1000.3, 7], np.float32), np.zeros(4, np.uint32)
    run_on_cpu(one_cast("float32", "uint32", convert), x, out)
    pair = np.stack([x, -x], axis=1).astype(np.float16).view(np.uint32).ravel()
    halves = np.stack([x, x * 2], axis=1).astype(NUMPY_TYPES["bf16"]).view(np.uint32).ravel()
    np.testing.assert_array_equal(out, (pair ^ x.view(np.uint32)) + halves)


@pytest.mark.parametrize(
    ("source", "to", "keywords", "reason"),
    [
        ("float32", "float16", {"round": "rs", "rbits": T.uint32(1), "sat": False}, "always saturates"),
        ("float32", "float8_e4m3fn", {"round": "rz"}, "round='rz' is not supported for a cast from f32 to e4m3"),
        ("float64", "float16", {"round": "rs", "rbits": T.uint32(1)}, "from f64 to f16"),
    ],
)
def test_what_has_no_meaning_is_refused(source, to, keywords, reason):
    with pytest.raises(UnsupportedError, match=reason):
        emitted(one_cast(source, to, lambda x: T.cast(x, to, **keywords)))


@pytest.mark.parametrize(
    ("arch", "present", "absent"),
    [
        ("sm_80", ["cvt.rz.f16x2.f32"], ["e4m3x2", "u16x2"]),
        ("sm_89", ["cvt.rn.satfinite.e4m3x2.f32"], ["e2m1x2", "u16x2"]),
        ("sm_90a", ["cvt.rn.f16x2.e4m3x2", "cvt.rn.tf32.f32", "cvt.rzi.u32.f32"], ["e2m1x2", "cvt.rs"]),
        (
            "sm_100a",
            ["cvt.rs.satfinite.e2m1x4.f32", "cvt.rs.satfinite.bf16x2.f32", "cvt.rp.satfinite.ue8m0x2"],
            ["mul.rz"],
        ),
        ("sm_120a", ["cvt.rn.satfinite.e2m1x2.f32", "cvt.rn.f16x2.e2m1x2"], ["cvt.rs"]),
    ],
)
def test_each_card_uses_the_instructions_that_it_has(arch, present, absent):
    cases = conversions.plain("f32", "u8", [1])
    for name in NARROW:
        cases += conversions.plain("f32", name, [1, 8]) + conversions.plain(name, "f16", [1, 4])
    for to, mode in (("f16", "rz"), ("bf16", "rp"), ("tf32", "rn")):
        cases += conversions.rounded("f32", to, mode, [2])
    cases += [conversions.stochastic(to, lanes) for to in ("bf16", "e4m3", "e2m1") for lanes in (1, 4)]
    ptx = Table(cases).build(arch).ptx
    assert [name for name in present if name not in ptx] == []
    assert [name for name in absent if name in ptx] == []


def opcodes(cubin):
    counts = collections.Counter(re.findall(r"/\*[0-9a-f]{4}\*/\s+(?:@\S+ )?([A-Z0-9]+)", disassemble(cubin)))
    del counts["NOP"]
    return counts


@pytest.mark.parametrize(
    ("func", "most"),
    [
        (lambda: kernels.rescale("bfloat16", FP4), 280),
        (lambda: kernels.rescale(FP4, "bfloat16"), 165),
        (lambda: kernels.rescale("float8_e4m3fn", "float8_e4m3fn"), 115),
        (lambda: kernels.widen_in_slices(FP4, "float16", 2), 80),
        (lambda: kernels.widen_in_slices("int4", "bfloat16", 2), 72),
        (lambda: kernels.widen_in_slices("float8_e8m0fnu", "bfloat16", 4), 88),
    ],
    ids=["quantise FP4", "dequantise FP4", "rescale FP8", "FP4 in pairs", "int4 in pairs", "UE8M0"],
)
def test_instructions_for_32_elements(func, most):
    counts = opcodes(built(func(), compile_flags=["--cutedsl-no-store-pairing"]).cubin)
    assert counts["STG"] and not counts["STL"]
    assert counts.total() <= most, counts


def test_nibble_accesses_a_constant_apart_share_an_address():
    @T.prim_func
    def copy_rows(X: T.Tensor((T.dynamic("rows"), 4096), FP4), Out: T.Tensor((8, 256), FP4)):
        with T.Kernel(1000, threads=32) as block:
            T.assume(X.shape[0] >= 8000)
            for row in T.unroll(8):
                for j in T.vectorized(8):
                    column = T.get_thread_binding() * 8 + j
                    Out[row, column] = X[block * 8 + row, column]

    loads = re.findall(r"ld\.global\S* +\S+ \[(%\w+)", built(copy_rows).ptx.replace("\t", " "))
    assert len(loads) == 8 and len(set(loads)) == 1
