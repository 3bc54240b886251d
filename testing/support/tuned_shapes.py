"""Kernels of the shapes that our speed passes look for, with their answers."""

import numpy as np
import tilelang.language as T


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
