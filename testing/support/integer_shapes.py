"""Integer expressions that overflow, and a kernel that uses each as a value and inside an index."""

from types import SimpleNamespace

import numpy as np
import tilelang.language as T

BUCKETS, THREADS = 1009, 64
LCG = 1103515245


@T.macro
def _named(value):
    return value


IN_TILELANG = SimpleNamespace(cast=T.cast, min=T.min, max=T.max, where=T.if_then_else, named=_named)
IN_NUMPY = SimpleNamespace(cast=np.ndarray.astype, min=np.minimum, max=np.maximum, where=np.where, named=lambda x: x)

# `a` and `b` are loaded, `t` is the thread's index and `seed` is a parameter.
# `wide` and `far` are `a` and `b` as int64.
EXPRESSIONS = {
    "square": lambda f, v: v.a * v.a,
    "linear hash": lambda f, v: v.a * LCG + 12345,
    "small multiplier": lambda f, v: v.a * 31 + 7,
    "hash of the thread": lambda f, v: v.t * LCG + 12345,
    "products of the thread": lambda f, v: (v.t * (1 << 28) * -7 + v.t * (3 << 27)) >> 9,
    "hash of a parameter": lambda f, v: (v.seed + v.t) * 65599,
    "named steps": lambda f, v: f.named(f.named(v.a * 73856093) + f.named(v.b * 19349663)),
    "sum": lambda f, v: v.a + v.b,
    "difference": lambda f, v: (v.a - v.b) // 7,
    "far offset": lambda f, v: (v.a + (1 << 30)) // (1 << 20),
    "factor that would cancel": lambda f, v: v.a * 4096 // 4096,
    "top bits": lambda f, v: (v.a * LCG) >> 20,
    "negative mask": lambda f, v: (v.a * LCG) & -256,
    "xorshift": lambda f, v: (v.a ^ (v.a << 13)) >> 17,
    "minimum": lambda f, v: f.min(v.a * 100000, 1008),
    "maximum": lambda f, v: f.max(v.a - v.b, 0),
    "sign of a product": lambda f, v: f.where(v.a * 3 > 0, v.t, -v.t),
    "sign of a square": lambda f, v: f.where(v.a * v.a >= 0, v.t, -v.t),
    "widened product": lambda f, v: f.cast(v.a * 65599, "int64"),
    "unsigned carry": lambda f, v: f.where(f.cast(v.a, "uint32") + 0x7FFFFFFF >= 0x7FFFFFFF, v.t, -v.t),
    "unsigned hash made signed": lambda f, v: f.cast(f.cast(v.a, "uint32") * LCG, "int32"),
    "low byte": lambda f, v: f.cast(f.cast(v.t * 9, "int8"), "int32"),
    "constants beyond the type": lambda f, v: v.a + 2000000000 + 2000000000,
    "constants that multiply out": lambda f, v: ((v.a + 3) * LCG) >> 4,
    "wide square": lambda f, v: v.wide * v.wide,
    "wide sum": lambda f, v: v.wide + v.far,
    "wide product of minima": lambda f, v: f.min(v.wide, v.far) * v.far,
    "wide hash": lambda f, v: v.wide * f.cast(v.t * 0 + LCG, "int64") * LCG * LCG + 1,
}


@T.macro
def _use(row, expression, A, B, Table, Out, seed, stride):
    t = T.get_thread_binding()
    a, b = A[t], B[t]
    wide, far = T.cast(A[t], "int64"), T.cast(B[t], "int64")
    values = SimpleNamespace(a=a, b=b, t=t, seed=seed, wide=wide, far=far)
    Out[row, 0, t] = expression(IN_TILELANG, values)
    Out[row, 1, t] = Table[expression(IN_TILELANG, values) % BUCKETS]
    Out[row, 2, t] = Table[t % 4 * stride + expression(IN_TILELANG, values) % BUCKETS]


def _in_turn(macro, items, *arguments):
    """Before TileLang 0.1.15, a kernel's own `for` takes no list."""
    for number, item in enumerate(items):
        macro(number, item, *arguments)


def repeated(step, value, times):
    """Each step's value gets a name, as in a loop over a list."""
    for _ in range(times):
        value = _named(step(value))
    return value


def lookups(expressions):
    """`stride` makes TileLang compute the second index in 64 bits."""

    @T.prim_func
    def look_up(
        A: T.Tensor((THREADS,), "int32"),
        B: T.Tensor((THREADS,), "int32"),
        Table: T.Tensor((4 * BUCKETS,), "int32"),
        Out: T.Tensor((len(expressions), 3, THREADS), "int64"),
        seed: T.int32,
        stride: T.int32,
    ):
        with T.Kernel(1, threads=THREADS):
            _in_turn(_use, expressions, A, B, Table, Out, seed, stride)

    return look_up


def arguments_and_results(expressions):
    a, b = np.random.default_rng(0).integers(-(2**31), 2**31, (2, THREADS)).astype(np.int32)
    t, seed = np.arange(THREADS, dtype=np.int32), 2**31 - 9
    values = SimpleNamespace(a=a, b=b, t=t, seed=np.int32(seed), wide=a.astype(np.int64), far=b.astype(np.int64))
    results = [expression(IN_NUMPY, values).astype(np.int64) for expression in expressions]
    want = np.array([[each, each % BUCKETS, t % 4 * BUCKETS + each % BUCKETS] for each in results])
    return (a.copy(), b.copy(), np.arange(4 * BUCKETS, dtype=np.int32), np.zeros_like(want), seed, BUCKETS), want
