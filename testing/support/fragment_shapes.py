"""Kernels that change a part of a fragment, and copy all of it in and out. Each change doubles its part."""

import numpy as np
import tilelang.language as T

SHAPE = (16, 64)


@T.macro
def first_rows(A, part):
    for i, j in T.Parallel(4, 64):
        part[i, j] *= 2


@T.macro
def middle_rows(A, part):
    for i, j in T.Parallel(4, 64):
        part[i + 2, j] *= 2


@T.macro
def first_columns(A, part):
    for i, j in T.Parallel(16, 20):
        part[i, j] *= 2


@T.macro
def copied_rows(A, part):
    T.copy(A[16:20, :], part[0:4, :])


@T.macro
def rows_across_registers(A, part):
    for i, j in T.Parallel(4, 64):
        part[i + 6, j] *= 2


PARTS = {
    first_rows: np.s_[:4],
    middle_rows: np.s_[2:6],
    first_columns: np.s_[:, :20],
    copied_rows: np.s_[:4],
}


def changing(change):
    @T.prim_func
    def update(A: T.Tensor((32, 64), "float32"), Out: T.Tensor(SHAPE, "float32")):
        with T.Kernel(1, threads=128):
            held = T.alloc_fragment(SHAPE, "float32")
            T.copy(A[:16, :], held)
            change(A, held)
            T.copy(held, Out)

    return update


def case(change):
    """The arguments, and what the last must become."""
    want = np.arange(1, 1025, dtype=np.float32).reshape(SHAPE)
    a = np.concatenate([want, want * 2])
    want[PARTS[change]] *= 2
    return a, np.zeros_like(want), want
