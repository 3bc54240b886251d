"""Float expressions that would have other values if floats were real numbers."""

import numpy as np
import tilelang.language as T

NAMES = ("cancelled", "cancelled left", "itself", "rounded", "lost part", "unequal", "negated", "either", "neither")
_SHIFT = 12582912.0


def identities():
    @T.prim_func
    def compute(
        A: T.Tensor((32,), "float32"), B: T.Tensor((32,), "float32"), Out: T.Tensor((len(NAMES), 32), "float32")
    ):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            a, b = A[t], B[t]
            total = a + b
            Out[0, t] = total - b
            Out[1, t] = a - (b + a)
            Out[2, t] = A[t] - A[t]
            Out[3, t] = (a + _SHIFT) - _SHIFT
            Out[4, t] = b - (total - a)
            Out[5, t] = T.if_then_else(a != a, 1.0, 0.0)
            is_less = a < b
            Out[6, t] = T.if_then_else(not (is_less and t >= 0), 1.0, 0.0)
            Out[7, t] = T.if_then_else(a < 0.5 or a >= 0.5, 1.0, 0.0)
            if b < 1:
                Out[8, t] = 1
            elif b >= 1:
                Out[8, t] = 2
            else:
                Out[8, t] = 3

    return compute


def inputs_and_results():
    a, b = np.random.default_rng(0).normal(size=(2, 32)).astype(np.float32)
    a[:3], b[3:6] = (np.nan, np.inf, 1e9), (np.nan, -np.inf, 1e9)
    shift = np.float32(_SHIFT)
    with np.errstate(invalid="ignore"):
        rows = [a + b - b, a - (b + a), a - a, a + shift - shift, b - (a + b - a), a != a, ~(a < b), a == a]
    return a.copy(), b.copy(), np.array([*rows, np.select([b < 1, b >= 1], [1, 2], 3)], np.float32)
