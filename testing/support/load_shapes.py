"""Kernels whose loads may or may not be moved, with their answers."""

import numpy as np
import tilelang.language as T
from support.assertions import check

UNCHECKED = {"tl.disable_safe_memory_legalize": True}
"""Only the kernels' own conditions keep their loads in bounds."""
NOWHERE = -(2**30)
"""An index that faults if it is used."""


def rows_kernel(step):
    @T.prim_func
    def rows(P: T.Tensor((64, 8), "int32"), X: T.Tensor((64, 8), "float32"), Y: T.Tensor((64, 8), "float32")):
        with T.Kernel(1, threads=64):
            step(P, X, Y, T.get_thread_binding())

    return rows


@T.macro
def divided(P, X, Y, row):
    for k in T.unroll(8):
        Y[row, k] = 3.0 / X[(row + k) % 64, k]


@T.macro
def gathered(P, X, Y, row):
    places = T.alloc_local((8,), "int32")
    for k in T.serial(8):
        places[k] = P[row, k]
    for k in T.serial(8):
        place = places[k]
        if place >= 0:
            Y[row, k] = T.sqrt(X[place, k])
        else:
            Y[row, k] = -1.0


@T.macro
def gathered_at_once(P, X, Y, row):
    for k in T.unroll(8):
        place = P[row, k]
        Y[row, k] = 3.0 / T.if_then_else(place >= 0, X[place, k] + 1.0, 2.0)


@T.macro
def after_a_division(P, X, Y, row):
    share = 3.0 / X[row, 0]
    Y[row, 0] = share
    Y[row, 1] = T.max(share, X[63 - row, 5])


@T.macro
def after_a_return(P, X, Y, row):
    place = P[row, 0]
    Y[row, 0] = 3.0 / X[row, 0]
    if place < 0:
        T.thread_return()
    Y[row, 1] = X[place, 1]


@T.macro
def left_early(P, X, Y, row):
    for k in T.unroll(8):
        if P[row, k] < 0:
            T.loop_break()
        Y[row, k] = 3.0 / X[P[row, k], k]


@T.macro
def ahead_in_place(P, X, Y, row):
    for k in T.unroll(4):
        ahead = P[row, k] & 3
        Y[row, k + ahead] = 3.0 / Y[row, k + ahead] + 1.0


@T.macro
def running_index(P, X, Y, row):
    total = T.alloc_var("int32", init=0)
    for k in T.unroll(8):
        Y[row, k] = 3.0 / X[total % 64, k]
        total += T.max(P[row, k], 0)


STEPS = {
    "divided": (divided, 8),
    "gathered": (gathered, 8),
    "gathered at once": (gathered_at_once, 8),
    "after a division": (after_a_division, 2),
    "after a return": (after_a_return, 1),
    "left early": (left_early, 1),
    "ahead in place": (ahead_in_place, 1),
    "running index": (running_index, 1),
}
"""Each with the number of its loads of floats that can start before the first division."""


def rows_case(name):
    """The arguments, and Y afterwards."""
    rng = np.random.default_rng(0)
    p = np.where(rng.random((64, 8)) < 0.7, rng.integers(0, 64, (64, 8)), NOWHERE).astype(np.int32)
    x, y = rng.uniform(1, 9, (2, 64, 8)).astype(np.float32)
    answer, rows, columns = y.copy(), np.arange(64), np.arange(8)
    valid, places = p >= 0, np.maximum(p, 0)
    match name:
        case "divided":
            answer = 3 / x[(rows[:, None] + columns) % 64, columns]
        case "gathered":
            answer = np.where(valid, np.sqrt(x[places, columns]), np.float32(-1))
        case "gathered at once":
            answer = 3 / np.where(valid, x[places, columns] + 1, np.float32(2))
        case "after a division":
            answer[:, 0], answer[:, 1] = 3 / x[:, 0], np.maximum(3 / x[:, 0], x[::-1, 5])
        case "after a return":
            answer[:, 0], answer[:, 1] = 3 / x[:, 0], np.where(valid[:, 0], x[places[:, 0], 1], y[:, 1])
        case "left early":
            answer = np.where(valid.cumprod(1), 3 / x[places, columns], y)
        case "ahead in place":
            for k in range(4):
                column = k + (p[:, k] & 3)
                answer[rows, column] = 3 / answer[rows, column] + 1
        case "running index":
            answer = 3 / x[(places.cumsum(1) - places) % 64, columns]
    return (p, x, y), answer


@T.prim_func
def flags_around_a_check(
    A: T.Tensor((64,), "int8"), B: T.Tensor((64,), "int8"), Y: T.Tensor((64,), "int32"), scale: T.int32
):
    with T.Kernel(1, threads=64):
        row = T.get_thread_binding()
        first = A[row]
        check(scale > 0)
        is_skipped = B[row] != 0
        if is_skipped:
            T.thread_return()
        Y[row] = first * scale


@T.prim_func
def weighted_sum(W: T.Tensor((256,), "bfloat16"), X: T.Tensor((64, 256), "float32"), Y: T.Tensor((256,), "float32")):
    """The weights are loaded and widened long before they are used."""
    with T.Kernel(1, threads=64):
        weights, total = T.alloc_fragment((256,), "float32"), T.alloc_fragment((256,), "float32")
        tile = T.alloc_shared((1, 256), "float32")
        T.copy(W, weights)
        T.clear(total)
        for step in T.Pipelined(64, num_stages=2):
            T.copy(X[step, 0], tile)
            for i in T.Parallel(256):
                total[i] += tile[0, i]
        for i in T.Parallel(256):
            Y[i] = total[i] * weights[i]


WITH_CP_ASYNC = {"tl.disable_warp_specialized": True}


@T.prim_func
def triples(X: T.Tensor((4, 64, 3), "int32"), Y: T.Tensor((4, 64, 3), "int32")):
    with T.Kernel(1, threads=64):
        row, words = T.get_thread_binding(), T.alloc_local((3,), "int32")
        for part in T.unroll(4):
            for k in T.unroll(3):
                words[k] = X[part, row, 2 - k] // (k + 3)
            for k in T.serial(3):
                Y[part, row, k] = words[k]


def triples_case():
    x = np.random.default_rng(0).integers(0, 1000, (4, 64, 3), dtype=np.int32)
    return x, x[:, :, ::-1] // np.arange(3, 6)
