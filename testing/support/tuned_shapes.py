"""Kernels of the shapes that our speed passes look for, with their answers."""

import numpy as np
import tilelang.language as T
from support.assertions import check


def reverse_rows(threads=32, rows=None):
    """A block for each row, through shared memory."""
    rows = rows or T.dynamic("rows")

    @T.prim_func
    def reverse(X: T.Tensor((rows, threads), "int32"), Y: T.Tensor((rows, threads), "int32")):
        with T.Kernel(rows, threads=threads) as row:
            thread = T.get_thread_binding()
            staged = T.alloc_shared((threads,), "int32")
            staged[thread] = X[row, thread]
            Y[row, thread] = staged[threads - 1 - thread] + row

    return reverse


def widen(rows):
    """Each thread writes 64 adjacent bytes; the last warp is cut short at an odd lane."""

    @T.prim_func
    def widen(X: T.Tensor((rows, 16), "int8"), Y: T.Tensor((rows, 16), "int32")):
        with T.Kernel(T.ceildiv(rows, 128), threads=128) as block:
            row = block * 128 + T.get_thread_binding()
            wide = T.alloc_local((16,), "int32")
            if row < rows:
                for k in T.unroll(16):
                    wide[k] = X[row, k]
                for quad in T.unroll(4):
                    for k in T.vectorized(4):
                        Y[row, quad * 4 + k] = wide[quad * 4 + k]

    return widen


@T.prim_func
def histogram_and_runner_up(X: T.Tensor((64, 8), "int32"), Y: T.Tensor((64, 2), "int32")):
    with T.Kernel(1, threads=64):
        row = T.get_thread_binding()
        counts, best = T.alloc_local((5,), "int32"), T.alloc_local((2,), "int32")
        for k in T.unroll(5):
            counts[k] = 0
        best[0] = -1
        best[1] = -1
        for k in T.unroll(8):
            value = X[row, k]
            counts[value % 5] += 1
            if value > best[0]:
                best[1] = best[0]
                best[0] = value
            elif value > best[1] and value != best[0]:
                best[1] = value
        Y[row, 0] = counts[row % 5]
        Y[row, 1] = best[1]


def histogram_case():
    x = np.random.default_rng(0).integers(0, 12, (64, 8), dtype=np.int32)
    answer = [[int((row % 5 == index % 5).sum()), sorted({-1, *row.tolist()})[-2]] for index, row in enumerate(x)]
    return x, answer


DIVISIONS = 1 << 14


@T.prim_func
def divide(
    A: T.Tensor((DIVISIONS,), "int64"), B: T.Tensor((DIVISIONS,), "int64"), Y: T.Tensor((6, DIVISIONS), "int64")
):
    with T.Kernel(DIVISIONS // 128, threads=128) as block:
        i = block * 128 + T.get_thread_binding()
        Y[0, i] = A[i] // B[i]
        Y[1, i] = A[i] % B[i]
        Y[2, i] = T.truncdiv(A[i], B[i])
        Y[3, i] = T.truncmod(A[i], B[i])
        Y[4, i] = T.cast(A[i], "uint64") // T.cast(B[i], "uint64")
        Y[5, i] = T.cast(A[i], "uint64") % T.cast(B[i], "uint64")


def division_case():
    """Operands of every length and sign; half the dividends lie on a multiple of the divisor, or next to one."""
    rng = np.random.default_rng(0)
    a, b = rng.integers(-(2**63), 2**63, (2, DIVISIONS)) >> rng.integers(0, 64, (2, DIVISIONS))
    b[b == 0] = 1
    a[::2] = (a - np.fmod(a, b) + rng.integers(-1, 2, DIVISIONS))[::2]
    edges = np.array([-(2**63), 2**63 - 1, -1, 1, 2, 3, 2**32, 2**53 + 1])
    a[:64], b[:64] = np.repeat(edges, 8), np.tile(edges, 8)
    b[(a == -(2**63)) & (b == -1)] = -2
    ua, ub = a.view(np.uint64), b.view(np.uint64)
    rest = np.fmod(a, b)
    return a, b, np.stack([a // b, a % b, (a - rest) // b, rest, (ua // ub).view(np.int64), (ua % ub).view(np.int64)])


def checked_rows(dtype="int32", width=8):
    """Loops that assert something of what they load, by their names in CHECKED_ROWS."""

    def kernel(step):
        @T.prim_func
        def checked(X: T.Tensor((64, width + 1), dtype), Y: T.Tensor((64, width), dtype), limit: T.int32):
            with T.Kernel(1, threads=64):
                row, place = T.get_thread_binding(), T.alloc_var("int32", init=0)
                for k in T.unroll(width):
                    step(X, Y, row, k, place, limit)

        return checked

    @T.macro
    def copy(X, Y, row, k, place, limit):
        value = X[row, k]
        check(value >= 0)
        Y[row, k] = value + 1

    @T.macro
    def guarded(X, Y, row, k, place, limit):
        if k < limit:
            value = X[row, k]
            check(value >= 0)
            Y[row, k] = value + 1

    @T.macro
    def in_place(X, Y, row, k, place, limit):
        value = X[row, k]
        check(value >= 0)
        X[row, k] = value + 1

    @T.macro
    def carried(X, Y, row, k, place, limit):
        value = X[row, k]
        check(value >= 0)
        X[row, k + 1] = value + 1

    @T.macro
    def same_place(X, Y, row, k, place, limit):
        value = X[row, k // 2]
        check(value >= 0)
        X[row, k // 2] = value + 1

    @T.macro
    def stored_first(X, Y, row, k, place, limit):
        X[row, k] = T.cast(limit, dtype)
        value = X[row, k]
        check(value >= 0)
        Y[row, k] = value

    @T.macro
    def chased(X, Y, row, k, place: T.Ref, limit):
        value = X[row, place]
        check(value >= 0)
        Y[row, k] = value
        place = T.cast(value, "int32")

    @T.macro
    def left_early(X, Y, row, k, place, limit):
        value = X[row, k]
        check(value >= 0)
        if k == limit:
            T.loop_break()
        Y[row, k] = value + 1

    steps = (copy, guarded, in_place, carried, same_place, stored_first, chased, left_early)
    return dict(zip(CHECKED_ROWS, map(kernel, steps), strict=True))


CHECKED_ROWS = {
    **dict.fromkeys(("copy", "guarded", "in place"), True),
    **dict.fromkeys(("carried", "same place", "stored first", "chased", "left early"), False),
}
"""Whether each loop's loads may all be done first."""


def checked_rows_case(name, dtype="int32", width=8, limit=5):
    """The arguments, and X and Y afterwards."""
    x, y = np.random.default_rng(0).integers(0, width, (64, width + 1)).astype(dtype), np.zeros((64, width), dtype)
    after_x, after_y, place = x.copy(), y.copy(), np.zeros(64, int)
    for k in range(width):
        match name:
            case "copy" | "guarded" | "left early":
                after_y[:, k] = x[:, k] + 1 if name == "copy" or k < limit else 0
            case "in place" | "same place":
                after_x[:, k // (1 + (name == "same place"))] += 1
            case "carried":
                after_x[:, k + 1] = after_x[:, k] + 1
            case "stored first":
                after_x[:, k] = after_y[:, k] = limit
            case "chased":
                place = after_y[:, k] = x[np.arange(64), place]
    return (x, y, limit), (after_x, after_y)


def narrow_in_halves(zero_first):
    """Each thread stores 16 bytes, 8 at a time. Only the zeroing makes the launcher ask for 16-byte alignment."""

    @T.prim_func
    def narrow(X: T.Tensor((64, 8), "float32"), Y: T.Tensor((2, 64, 8), "float16")):
        with T.Kernel(1, threads=64):
            row, halves = T.get_thread_binding(), T.alloc_local((8,), "float16")
            if zero_first:
                for k in T.vectorized(8):
                    Y[1, row, k] = 0
            for k in T.unroll(8):
                halves[k] = X[row, k]
            for half in T.unroll(2):
                for k in T.vectorized(4):
                    Y[0, row, half * 4 + k] = halves[half * 4 + k]

    return narrow


def largest_magnitudes(dtype):
    @T.prim_func
    def largest(X: T.Tensor((64, 8), dtype), Y: T.Tensor((64,), dtype)):
        with T.Kernel(1, threads=64):
            rows, maxima = T.alloc_fragment((64, 8), dtype), T.alloc_fragment((64,), dtype)
            T.annotate_layout({rows: T.Fragment((64, 8), forward_fn=lambda row, k: (row, k))})
            T.copy(X, rows)
            T.reduce_absmax(rows, maxima, dim=1)
            T.copy(maxima, Y)

    return largest


def magnitudes_case(dtype):
    x = np.random.default_rng(0).standard_normal((64, 8)).astype(dtype)
    x[0], x[1], x[2], x[3, 5], x[4, 0], x[5, 7] = (
        -0.0,
        np.nan,
        -np.finfo(dtype).smallest_subnormal,
        np.nan,
        -np.nan,
        -np.inf,
    )
    return x, np.fmax.reduce(np.abs(x), axis=1, initial=0)


@T.prim_func
def gather_and_widen(X: T.Tensor((8, 8192), "bfloat16"), Y: T.Tensor((8192, 8), "float32")):
    with T.Kernel(64, threads=128) as block:
        column = block * 128 + T.get_thread_binding()
        halves = T.alloc_local((8,), "bfloat16")
        for k in T.unroll(8):
            halves[k] = X[k, column]
        for quad in T.unroll(2):
            for k in T.vectorized(4):
                Y[column, quad * 4 + k] = halves[quad * 4 + k]


def gather_case():
    """The bits of every bfloat16, and of the floats that they become."""
    bits = np.random.default_rng(0).permutation(1 << 16).astype(np.uint16).reshape(8, 8192)
    return bits, bits.T.astype(np.uint32) << 16
