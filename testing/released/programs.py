"""What the stored files were made from. Their keys cover this code, docstrings too, so no function here may change."""

import tilelang
import tilelang.language as T

N = 1024
THREADS = [{"threads": count} for count in (64, 96, 128)]
ROOTS = """
__device__ float cube_root(float x) { return cbrtf(x); }
"""


def scale(factor=2.0, size=256):
    @T.prim_func
    def scale(x: T.Tensor((size,), "float32"), y: T.Tensor((size,), "float32")):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(size):
                y[i] = x[i] * factor

    return scale


def shift_rows(X, offset: T.float32, width=256):
    """Eager, with a dynamic grid, a scalar, shared memory and an output of its own."""
    rows = T.dynamic("rows")
    X: T.Tensor((rows, width), T.float32)
    Y = T.empty((rows, width), T.float32)
    with T.Kernel(T.ceildiv(rows, 2), threads=128) as pair:
        staged = T.alloc_shared((2, width), T.float32)
        T.copy(X[pair * 2, 0], staged, disable_tma=True)
        for row, i in T.Parallel(2, width):
            Y[pair * 2 + row, i] = staged[row, width - 1 - i] + offset
    return Y


def recorded(threads):
    """The fixture's name is its key, which this function is part of. Neither may change."""
    assert 1024 % threads == 0, "threads must divide n"

    @T.prim_func
    def main(X: T.Tensor((N,), "float32"), Y: T.Tensor((N,), "float32")):
        with T.Kernel(N // threads, threads=threads) as b:
            Y[b * threads + T.get_thread_binding()] = X[b * threads + T.get_thread_binding()] + 1.0

    return main


def decorated():
    """A new object each time, since it remembers its winners."""

    @tilelang.autotune(configs=THREADS[::2])
    @tilelang.jit(out_idx=[-1])
    def add_one(size, threads=32):
        @T.prim_func
        def add_one(X: T.Tensor((size,), "float32"), Y: T.Tensor((size,), "float32")):
            with T.Kernel(size // threads, threads=threads) as b:
                Y[b * threads + T.get_thread_binding()] = X[b * threads + T.get_thread_binding()] + 1.0

        return add_one

    return add_one


def best_ratio():
    """One warp to a block, a short branch, and loads behind a division: a knob for each."""
    n = T.dynamic("n")

    @T.prim_func
    def best_ratio(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(n // 32, threads=32) as b:
            i = b * 32 + T.get_thread_binding()
            best, second = T.alloc_var("float32", 0.0), T.alloc_var("float32", 0.0)
            ratio, at = T.alloc_var("float32"), T.alloc_var("int32", 0)
            for j in T.unroll(4):
                ratio = 1.0 / X[i ^ j]
                if ratio > best:
                    second = best
                    best = ratio
                    at = j
                elif ratio > second:
                    second = ratio
            Y[i] = best - second + at

    return best_ratio


def row_roots():
    """For the edited module, with a little of each family of device functions."""

    @T.prim_func
    def row_roots(X: T.Tensor((4, 128), "bfloat16"), Y: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=128, prelude=ROOTS):
            staged, wide = T.alloc_shared((4, 128), "bfloat16"), T.alloc_fragment((4, 128), "float32")
            total = T.alloc_fragment((4,), "float32")
            T.copy(X, staged)
            for row, i in T.Parallel(4, 128):
                wide[row, i] = T.exp(staged[row, 127 - i].astype("float32"))
            T.reduce_sum(wide, total, dim=1)
            for row in T.Parallel(4):
                T.atomic_add(Y[row], T.call_extern("float32", "cube_root", total[row]) * 3.0)

    return row_roots
