"""Every element-wise operation of the language, and kernels that apply many of them at once."""

import operator
import random
from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np
import tilelang.language as T
from tilelang import tvm

HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
INTEGERS = tuple(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))
WORDS, SINGLE = ("int32", "uint32"), ("float32",)
NATIVE = ("float16", "float32", "float64")
"""TVM has no `pow` or `isnan` for bfloat16."""
THREADS = 128
_UP_TO_FOUR = (1, 2, 4)  # the CUDA backend has no longer vectors of booleans
_SCALAR = (1,)  # TileLang does not vectorise the operation


class Operation(NamedTuple):
    name: str
    function: Callable
    """Takes three values of one type, and gives that type."""
    dtypes: tuple[str, ...]
    is_long: bool = False
    """It takes tens of instructions, lane by lane."""
    widths: tuple[int, ...] = (1, 2, 4, 8, 16)


def numpy_type(dtype):
    return np.dtype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def _bits(value):
    return numpy_type(str(value.dtype)).itemsize * 8


def _first(count, function, *constants):
    return lambda *operands: function(*operands[:count], *constants)


def _named(names, count, dtypes, **options):
    return [Operation(name, _first(count, getattr(T, name)), dtypes, **options) for name in names.split()]


def _extern(name, count, dtypes, gives=None, **options):
    def call(*operands):
        return T.cast(T.call_pure_extern(gives or operands[0].dtype, name, *operands[:count]), operands[0].dtype)

    return Operation(name, call, dtypes, widths=_SCALAR, **options)


def _intrinsic(name):
    return lambda a, b, _: T.call_intrin(a.dtype, tvm.ir.Op.get(name), a, b)


def _converted(name, count, function, dtypes):
    return Operation(name, lambda *x: T.cast(function(*x[:count]), x[0].dtype), dtypes, widths=_UP_TO_FOUR)


def _pair(name, count):
    """Scalar operands are doubled up, and the second lane of the result is kept."""

    def call(*operands):
        pairs = [T.Shuffle([x, y], [0, 1]) for x, y in zip(operands[1:] + operands[:1], operands, strict=True)]
        return T.Shuffle([getattr(T, name)(*pairs[:count])], [1])

    return Operation(name, call, (*HALVES, *SINGLE), widths=_SCALAR)


def _rounded(name, count, mode):
    dtypes = FLOATS if mode == "rn" else FLOATS[2:]
    return Operation(f"{name} {mode}", _first(count, getattr(T, name), mode), dtypes, widths=_SCALAR)


def _integer_division(function):
    """The divisor is neither 0 nor -1."""
    return lambda a, b, _: function(a, (b | T.cast(4, b.dtype)) & ~T.cast(2, b.dtype))


def _by_seven(function):
    return lambda a, *_: function(a, T.cast(7, a.dtype))


def _shift(function):
    return lambda a, b, _: function(a, b & T.cast(_bits(b) - 1, b.dtype))


def _exponent(value):
    return T.cast(T.reinterpret(value, f"uint{_bits(value)}"), "int32") % 64 - 32


_NUMBERS = FLOATS + INTEGERS
_DIVISIONS = ("floordiv", "floormod", "truncdiv", "truncmod")
_ROUNDED = {"add": 2, "sub": 2, "mul": 2, "fmaf": 3, "frcp": 1, "fsqrt": 1, "fdiv": 2}
OPERATIONS = (
    *(Operation(name, _first(2, getattr(operator, name)), _NUMBERS) for name in ("add", "sub", "mul")),
    *(_converted(name, 2, getattr(operator, name), _NUMBERS) for name in ("eq", "ne", "lt", "le", "gt", "ge")),
    *_named("min max", 2, _NUMBERS),
    *_named("abs", 1, _NUMBERS),
    *_named("clamp", 3, _NUMBERS),
    Operation("neg", _first(1, operator.neg), FLOATS + INTEGERS[::2]),
    Operation("a * b + c", lambda a, b, c: a * b + c, _NUMBERS),
    Operation("c - a * b", lambda a, b, c: c - a * b, _NUMBERS),
    Operation("select", lambda a, b, c: T.Select(a < b, a, c), _NUMBERS),
    Operation("if_then_else", lambda a, b, c: T.if_then_else(a < b, a, c), _NUMBERS),
    Operation("cube", lambda a, *_: T.pow(a, 3), _NUMBERS),
    # Floats
    Operation("div", _first(2, operator.truediv), FLOATS, True),
    Operation("reciprocal", lambda a, *_: T.cast(1, a.dtype) / a, FLOATS, True),
    Operation("third", lambda a, *_: a / T.cast(3, a.dtype), FLOATS, True),
    Operation("1 / sqrt(a)", lambda a, *_: T.cast(1, a.dtype) / T.sqrt(a), FLOATS, True),
    Operation("a / sqrt(b)", lambda a, b, _: a / T.sqrt(b), FLOATS, True),
    Operation("a / b + c", lambda a, b, c: a / b + c, FLOATS, True),
    Operation("a * b + c * c", lambda a, b, c: a * b + c * c, FLOATS),
    Operation("a * b - c * c", lambda a, b, c: a * b - c * c, FLOATS),
    Operation("exp(a) + b", lambda a, b, _: T.exp(a) + b, FLOATS, True),
    Operation("log(a) + b", lambda a, b, _: T.log(a) + b, FLOATS, True),
    Operation("round away", _first(1, T.round, "ties-away-from-zero"), FLOATS),
    Operation("ldexp", lambda a, b, _: T.ldexp(a, _exponent(b)), FLOATS, True),
    Operation("below infinity", lambda a, *_: T.max(a, -T.infinity(a.dtype)), FLOATS),
    *(_converted(name, 1, getattr(T, name), NATIVE) for name in ("isnan", "isinf", "isfinite")),
    *_named("floor ceil trunc round nearbyint", 1, FLOATS),
    *_named("copysign fmul", 2, FLOATS),
    *_named("fma", 3, FLOATS),
    *_named("clamp_symmetric", 2, FLOATS[:3]),
    *_named("exp exp2 exp10 log log2 log10 log1p sqrt rsqrt sigmoid erf", 1, FLOATS, is_long=True),
    *_named("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh", 1, FLOATS, is_long=True),
    *_named("pow", 2, NATIVE, is_long=True),
    *_named("atan2 hypot fmod nextafter", 2, FLOATS, is_long=True),
    *_named("__exp __exp10 __log __log2 __log10 __sin __cos __tan", 1, FLOATS[:3], is_long=True, widths=_SCALAR),
    *_named("fast_rcp", 1, SINGLE, widths=_SCALAR),
    *_named("ieee_frsqrt", 1, FLOATS[:3], widths=_SCALAR),
    *(_rounded(f"ieee_{name}", count, mode) for name, count in _ROUNDED.items() for mode in ("rn", "rz", "ru", "rd")),
    *(_pair(f"{name}2", 2) for name in ("add", "sub", "mul", "min", "max")),
    _pair("fma2", 3),
    _pair("abs2", 1),
    *(Operation(name, _intrinsic(f"tl.{name}"), HALVES, widths=_SCALAR) for name in ("min_nan", "max_nan")),
    *(_extern(name, 1, SINGLE, is_long=True) for name in ("expm1f", "erfcf", "cbrtf", "roundf", "__saturatef")),
    *(_extern(name, 2, SINGLE) for name in ("__fdividef", "fdividef", "__powf", "fmaxf", "fdimf")),
    # Integers
    *(Operation(name, _integer_division(getattr(T, name)), INTEGERS, True, _UP_TO_FOUR) for name in _DIVISIONS),
    *(Operation(f"{name} 7", _by_seven(getattr(T, name)), INTEGERS, widths=_UP_TO_FOUR) for name in _DIVISIONS),
    *(Operation(name, _shift(getattr(T, name)), INTEGERS) for name in ("shift_left", "shift_right")),
    *_named("bitwise_and bitwise_or bitwise_xor", 2, INTEGERS),
    *_named("bitwise_not", 1, INTEGERS),
    *_named("popcount", 1, INTEGERS, widths=_UP_TO_FOUR),
    *(_converted(name, 1, getattr(T, name), INTEGERS[4:]) for name in ("clz", "__ffs")),
    Operation("__fns", lambda a, b, c: T.cast(getattr(T, "__fns")(a, b & 31, T.int32(c & 15) - 8), a.dtype), WORDS),
    *(_extern(name, 3, WORDS, "uint32") for name in ("__byte_perm", "__funnelshift_l", "__funnelshift_rc")),
    *(_extern(name, 2, WORDS, "int32") for name in ("__mulhi", "__mul24")),
    *(_extern(name, 2, WORDS, "uint32") for name in ("__umulhi", "__umul24")),
    _extern("__brev", 1, WORDS, "uint32"),
    _extern("__dp4a", 3, WORDS),
    _extern("__brevll", 1, INTEGERS[6:], "uint64"),
    _extern("__mul64hi", 2, INTEGERS[6:], "int64"),
    _extern("__umul64hi", 2, INTEGERS[6:], "uint64"),
)
BY_NAME = {operation.name: operation for operation in OPERATIONS}


def cases(dtype, operations=OPERATIONS, seed=0):
    """Pairs of an operation and a vector width. A long operation is taken as a scalar and at one other width."""
    chooser, pairs = random.Random(f"{dtype} {seed}"), []
    for operation in operations:
        widths = [width for width in operation.widths if width * numpy_type(dtype).itemsize <= 16]
        if operation.is_long and len(widths) > 1:
            widths = [1, chooser.choice(widths[1:])]
        pairs += [(operation, width) for width in widths if dtype in operation.dtypes]
    return pairs


def applying(pairs, dtype, size):
    """`Results[case] = operation(*Operands[case])`. Cases have their own operands, so they share no subexpression."""
    widest = max(width for _, width in pairs)

    @T.macro
    def apply(Operands, Results, first, case, function, width):
        for lane in T.vectorized(width):
            at = first * width + lane
            Results[case, at] = function(Operands[case, 0, at], Operands[case, 1, at], Operands[case, 2, at])

    @T.macro
    def apply_to_all(Operands, Results, thread, case, function, width):
        if thread < size // width:
            apply(Operands, Results, thread, case, function, width)

    def apply_each(*arguments):
        for case, (operation, width) in enumerate(pairs):
            apply_to_all(*arguments, case, operation.function, width)

    @T.prim_func
    def sweep(Operands: T.Tensor((len(pairs), 3, size), dtype), Results: T.Tensor((len(pairs), size), dtype)):
        with T.Kernel(size // THREADS, threads=THREADS) as block:
            apply_each(Operands, Results, block * THREADS + T.get_thread_binding())

    assert size % THREADS == 0 and size % widest == 0
    return sweep


def operands(dtype, size, seed=0):
    """Three rows: each pair of edge values, then random ones. With room for it, a row has every 16-bit value."""
    kind, generator = numpy_type(dtype), np.random.default_rng(seed)
    rows = generator.integers(0, 256, (3, size * kind.itemsize), np.uint8).view(kind)
    with np.errstate(all="ignore"):
        if dtype in FLOATS:
            info = ml_dtypes.finfo(kind)
            edges = [0, 0.5, 1, 1.5, 2.5, 3, info.smallest_subnormal, info.tiny, info.max, np.inf]
            edges = np.array([np.nan, *(sign * float(edge) for edge in edges for sign in (1.0, -1.0))]).astype(kind)
            rows[:, ::2] = (generator.normal(size=(3, size // 2)) * 4 ** generator.normal(size=size // 2)).astype(kind)
        else:
            info = np.iinfo(kind)
            edges = np.array([0, 1, 2, 7, info.max, info.max // 2 + 1, info.min, info.min + 1], kind)
            edges = np.concatenate([edges, ~edges])
            rows[:, ::2] >>= generator.integers(0, info.bits, (3, size // 2)).astype(kind)
    count = len(edges) ** 2
    rows[0, :count], rows[1, :count] = np.repeat(edges, len(edges)), np.tile(edges, len(edges))
    if kind.itemsize == 2 and size >= count + 2**16:
        rows[0, -(2**16) :] = np.arange(2**16, dtype=np.uint16).view(kind)
    return rows


def differing(got, wanted):
    """Where the bits differ. All NaNs count as one."""
    bits = f"u{got.itemsize}"
    with np.errstate(all="ignore"):
        return (got.view(bits) != wanted.view(bits)) & ~((got != got) & (wanted != wanted))


def describe(label, wrong, **columns):
    """A heading, and the first few of the elements that `wrong` marks."""

    def show(value):
        return f"{value.item()!r} (0x{int(np.array(value).view(f'u{value.itemsize}')):X})"

    places = np.flatnonzero(wrong)
    samples = places[np.unique(np.linspace(0, len(places) - 1, 4).astype(int))]
    rows = (", ".join(f"{name} {show(column[at])}" for name, column in columns.items()) for at in samples)
    return "\n    ".join((f"{label}: {len(places)} of {len(wrong)} differ", *rows))
