"""Maths and bit operations: their values on the CPU, and their instructions on the GPU."""

import math
import re

import numpy as np
import pytest
import tilelang.language as T
from support.compiling import built, emitted, run_on_cpu
from support.operations import BY_NAME, FLOATS, OPERATIONS, applying, cases, describe, differing, numpy_type, operands

from tilelang_cutedsl.errors import UnsupportedError

FAST = {"tl.enable_fast_math": True}


def scalars(names):
    return [(BY_NAME[name], 1) for name in names]


def computed(pairs, dtype, size):
    rows = operands(dtype, size)
    results = np.zeros((len(pairs), size), numpy_type(dtype))
    run_on_cpu(applying(pairs, dtype, size), np.tile(rows, (len(pairs), 1, 1)), results)
    return rows, results


def assert_all_same(pairs, rows, results, wanted):
    report = [
        describe(f"{operation.name} x{width}", wrong, a=rows[0], b=rows[1], c=rows[2], ours=got, wanted=right)
        for (operation, width), got, right in zip(pairs, results, wanted, strict=True)
        if (wrong := differing(got, right)).any()
    ]
    assert not report, "\n".join(report)


def _round_away(x):
    return np.copysign(np.trunc(abs(x)) + (np.abs(x - np.trunc(x)) >= 0.5), x)


UNARY = {
    **{name: getattr(np, name) for name in ("abs", "floor", "ceil", "trunc", "sqrt", "isinf", "isfinite", "isnan")},
    "round": np.rint,
    "nearbyint": np.rint,
    "round away": _round_away,
}
BINARY = {
    "copysign": np.copysign,
    "fmod": np.fmod,
    "div": np.divide,
    "ne": np.not_equal,
    "min": lambda x, y: np.where((x == y) & np.signbit(x), x, np.where(x == y, y, np.fmin(x, y))),
    "max": lambda x, y: np.where((x == y) & np.signbit(x), y, np.where(x == y, x, np.fmax(x, y))),
    **dict.fromkeys(("fmul", "mul2"), np.multiply),
    "clamp_symmetric": lambda x, y: np.copysign(np.minimum(abs(x), abs(y)), np.copysign(1, x) * np.copysign(1, y)),
}


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_float_operations(dtype):
    pairs = [pair for pair in cases(dtype, map(BY_NAME.get, UNARY | BINARY)) if pair[1] in (1, 2)]
    rows, results = computed(pairs, dtype, 1024)
    with np.errstate(all="ignore"):
        a, b = rows[:2].astype(np.float64)
        wanted = [UNARY[o.name](a) if o.name in UNARY else BINARY[o.name](a, b) for o, _ in pairs]
        wanted = np.array(wanted).astype(rows.dtype)
    assert_all_same(pairs, rows, results, wanted)


def test_half_sine_and_cosine_are_correctly_rounded():
    pairs = scalars(("sin", "cos"))
    rows, results = computed(pairs, "float16", 2**16 + 512)
    with np.errstate(all="ignore"):
        wanted = [function(rows[0].astype(np.float64)).astype(np.float16) for function in (np.sin, np.cos)]
    assert_all_same(pairs, rows, results, wanted)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_nextafter_steps_sixteen_bit_floats(dtype):
    pairs = scalars(["nextafter"])
    rows, results = computed(pairs, dtype, 1024)
    with np.errstate(all="ignore"):
        wanted = np.where(rows[0] == rows[1], rows[1], np.nextafter(rows[0], rows[1]))
    assert_all_same(pairs, rows, results, [wanted])


def test_library_functions_are_the_ones_named():
    names = ["exp", "exp2", "log", "log2", "log10", "log1p"]
    names += [form.format(name) for name in ("sin", "cos", "tan") for form in ("{}", "a{}", "{}h", "a{}h")]
    functions = {name: getattr(np, re.sub("^a", "arc", name)) for name in names}
    functions |= {"exp10": lambda x: 10**x, "rsqrt": lambda x: 1 / np.sqrt(x), "erf": np.vectorize(math.erf)}
    rows, results = computed(scalars([*functions, "pow", "atan2", "hypot"]), "float64", 512)
    with np.errstate(all="ignore"):
        wanted = [f(rows[0]) for f in functions.values()] + [f(*rows[:2]) for f in (np.power, np.arctan2, np.hypot)]
    np.testing.assert_allclose(results, wanted, rtol=1e-14)


def _signed(word, bits):
    return (word + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def _bytes(word):
    return [word >> shift & 255 for shift in range(0, 32, 8)]


BITS = {
    "uint32": {
        "popcount": lambda a, *_: a.bit_count(),
        "clz": lambda a, *_: 32 - a.bit_length(),
        "__ffs": lambda a, *_: (a & -a).bit_length(),
        "__brev": lambda a, *_: int(f"{a:032b}"[::-1], 2),
        "__byte_perm": lambda a, b, c: sum((_bytes(a) + _bytes(b))[c >> 4 * i & 7] << 8 * i for i in range(4)),
        "__funnelshift_l": lambda a, b, c: (b << 32 | a) << c % 32 >> 32,
        "__funnelshift_rc": lambda a, b, c: (b << 32 | a) >> min(c, 32),
        "__mulhi": lambda a, b, _: _signed(a, 32) * _signed(b, 32) >> 32,
        "__umulhi": lambda a, b, _: a * b >> 32,
        "__mul24": lambda a, b, _: _signed(a, 24) * _signed(b, 24),
        "__umul24": lambda a, b, _: a % 2**24 * (b % 2**24),
        "__dp4a": lambda a, b, c: c + sum(x * y for x, y in zip(_bytes(a), _bytes(b), strict=True)),
    },
    "int64": {
        "popcount": lambda a, *_: (a % 2**64).bit_count(),
        "clz": lambda a, *_: 64 - (a % 2**64).bit_length(),
        "__ffs": lambda a, *_: (a & -a).bit_length(),
        "__brevll": lambda a, *_: int(f"{a % 2**64:064b}"[::-1], 2),
        "__mul64hi": lambda a, b, _: a * b >> 64,
        "__umul64hi": lambda a, b, _: a % 2**64 * (b % 2**64) >> 64,
    },
    "int8": {"popcount": lambda a, *_: (a % 256).bit_count()},
}


@pytest.mark.parametrize("dtype", BITS)
def test_bit_operations(dtype):
    pairs = cases(dtype, map(BY_NAME.get, BITS[dtype]))
    rows, results = computed(pairs, dtype, 512)
    exact = [[BITS[dtype][operation.name](*x) % 2**64 for x in rows.T.tolist()] for operation, _ in pairs]
    assert_all_same(pairs, rows, results, np.array(exact, np.uint64).astype(dtype))


def test_dp4a_accumulates_signed_bytes():
    @T.prim_func
    def kernel(A: T.Tensor((16,), "int8"), B: T.Tensor((16,), "int8"), Total: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=4):
            t = T.get_thread_binding()
            T.dp4a(A[4 * t], B[4 * t], Total[t])

    a, b = np.random.default_rng(0).integers(-128, 128, (2, 16), np.int8)
    total = np.arange(4, dtype=np.int32)
    run_on_cpu(kernel, a, b, total)
    assert total.tolist() == ((a.astype(int) * b).reshape(4, 4).sum(1) + np.arange(4)).tolist()


def instructions(pairs, dtype, **options):
    """The float arithmetic in the PTX."""
    ptx = built(applying(pairs, dtype, 1024), **options).ptx
    found = re.findall(r"^\s*([a-z]\w*(?:\.\w+)*\.b?f(?:16|32|64)(?:x2)?)\s", ptx, re.M)
    return {name for name in found if not name.startswith(("ld.", "st.", "mov."))}


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({}, "div.rn sqrt.rn fma.rn max min abs ex2.approx rsqrt.approx"),
        ({"compile_flags": ["--prec-div=false"]}, "div.full sqrt.rn fma.rn max min abs ex2.approx rsqrt.approx"),
        ({"compile_flags": ["--prec-sqrt=false"]}, "div.rn sqrt.approx fma.rn max min abs ex2.approx rsqrt.approx"),
        ({"compile_flags": ["--fmad=false"]}, "div.rn sqrt.rn mul.rn add.rn max min abs ex2.approx rsqrt.approx"),
        ({"compile_flags": ["--ftz=true"]}, "div.rn sqrt.rn fma.rn max min abs ex2.approx rsqrt.approx .ftz"),
        ({"pass_configs": FAST}, "div.approx sqrt.approx fma.rn max min abs ex2.approx rsqrt.approx .ftz"),
    ],
)
def test_f32_takes_one_instruction_each_as_the_flags_say(options, wanted):
    pairs = scalars(("div", "sqrt", "a * b + c", "max", "min", "abs", "exp2", "rsqrt"))
    names, flush, _ = wanted.partition(".ftz")
    assert instructions(pairs, "float32", **options) == {f"{name}{flush}.f32" for name in names.split()}


def test_fast_maths_substitutes_the_approximate_functions():
    pairs = scalars(("exp", "log", "sin", "cos", "tanh", "reciprocal"))
    wanted = {f"{name}.approx.ftz.f32" for name in ("ex2", "lg2", "sin", "cos", "rcp")}
    assert instructions(pairs, "float32", pass_configs=FAST) == {*wanted, "tanh.approx.f32", "mul.ftz.f32"}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rounded_operations_name_their_mode(dtype):
    pairs = cases(dtype, (o for o in OPERATIONS if re.fullmatch(r"ieee_\w+ r.", o.name)))
    names, modes = ("add", "sub", "mul", "fma", "rcp", "sqrt", "div"), ("rn", "rz", "rp", "rm")
    assert instructions(pairs, dtype) == {f"{name}.{mode}.f{dtype[-2:]}" for name in names for mode in modes}


@pytest.mark.parametrize("configs", [None, FAST])
@pytest.mark.parametrize(("dtype", "suffix"), [("float16", "f16x2"), ("bfloat16", "bf16x2")])
def test_sixteen_bit_vectors_go_two_at_a_time(dtype, suffix, configs):
    pairs = [(BY_NAME[name], 8) for name in ("add", "mul", "a * b + c", "max", "abs", "clamp_symmetric")]
    wanted = {f"{name}.{suffix}" for name in ("add", "mul", "fma.rn", "max", "abs", "min.NaN.xorsign.abs")}
    assert instructions(pairs, dtype, pass_configs=configs) == wanted


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_fast_maths_flushes_no_sixteen_bit_float(dtype):
    found = instructions([pair for pair in cases(dtype) if pair[1] == 1], dtype, pass_configs=FAST)
    assert "mul.ftz.f32" in found
    assert not [name for name in found if "ftz" in name and "f16" in name]


@pytest.mark.parametrize(
    ("name", "dtype", "reason"),
    [("ieee_add rz", "float16", "rounding mode 'rz'"), ("ieee_frsqrt", "float64", "not supported for float64")],
)
def test_what_cuda_lacks_is_refused(name, dtype, reason):
    with pytest.raises(UnsupportedError, match=f"{name.split()[0]}.*{reason}"):
        emitted(applying(scalars([name]), dtype, 128))


def test_a_bf16_vector_takes_the_hardware_tanh():
    assert "tanh.approx.f32" in instructions([(BY_NAME["tanh"], 2)], "bfloat16")


@pytest.mark.parametrize("arch", ["sm_80", "sm_100a"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_sixteen_bit_operations_compile_for_other_cards(dtype, arch):
    pairs = [(o, width) for o, width in cases(dtype) if not o.is_long and width == min(2, o.widths[-1])]
    found = instructions(pairs, dtype, arch=arch, pass_configs=FAST)
    assert f"max.{'b' * (dtype == 'bfloat16')}f16x2" in found
