"""One product, with many endings and many ways to load it, for the passes that change its tiles and its stores."""

from types import SimpleNamespace

import numpy as np
import tilelang.language as T
from tilelang.layout import make_linear_layout

TILE, DEPTH, STEPS = 128, 32, 4
F16, F32 = "float16", "float32"


@T.macro
def loads(k, step):
    T.copy(k.A[k.top, step * DEPTH], k.a)
    T.copy(k.B[step * DEPTH, k.left], k.b)
    T.gemm(k.a, k.b, k.acc)


@T.macro
def copy(k):
    T.copy(k.acc, k.C[k.top, k.left])


@T.macro
def nothing(k):
    pass


def product(
    end=copy, step=loads, first=nothing, *, m=384, n=384, grid=None, stages=2, threads=128, scope="shared.dyn",
    out=F16, strides=None,
):  # fmt: skip
    """`m` and `n` may be names. `D` is a second output, and `Keys` holds small positive numbers."""
    m, n = (T.dynamic(size) if isinstance(size, str) else size for size in (m, n))
    columns, rows = grid or (T.ceildiv(n, TILE), T.ceildiv(m, TILE))

    @T.prim_func
    def product(
        A: T.Tensor((m, DEPTH * STEPS), F16),
        B: T.Tensor((DEPTH * STEPS, n), F16),
        Keys: T.Tensor((m,), "int32"),
        C: T.StridedTensor((m, n), strides or (n, 1), out),
        D: T.Tensor((m, n), F32),
        shift: T.int32,
    ):
        with T.Kernel(columns, rows, threads=threads) as (x, y):
            a, b = T.alloc_shared((TILE, DEPTH), F16, scope), T.alloc_shared((DEPTH, TILE), F16, scope)
            acc = T.alloc_fragment((TILE, TILE), F32)
            tensors = {"A": A, "B": B, "Keys": Keys, "C": C, "D": D, "a": a, "b": b, "acc": acc}
            k = SimpleNamespace(**tensors, m=m, n=n, x=x, y=y, top=y * TILE, left=x * TILE, shift=shift)
            first(k)
            T.clear(acc)
            for turn in T.Pipelined(STEPS, num_stages=stages):
                step(k, turn)
            end(k)

    return product


def arguments(m=384, n=384, out=F16):
    """Small integers, so that every sum is exact."""
    random = np.random.default_rng(0)
    shapes = (m, DEPTH * STEPS), (DEPTH * STEPS, n), (m, n), (m, n)
    a, b, c, d = (
        random.integers(-2, 3, shape).astype(dtype) for shape, dtype in zip(shapes, (F16, F16, out, F32), strict=True)
    )
    return [a, b, random.integers(1, 5, m, np.int32), c, d, 8]


def each(value=lambda k, i, j: k.acc[i, j], place=lambda k, i, j: (k.top + i, k.left + j), guard=lambda k, i, j: True):
    """An ending that stores element by element."""

    @T.macro
    def elements(k):
        for i, j in T.Parallel(TILE, TILE):
            if guard(k, i, j):
                k.C[place(k, i, j)] = value(k, i, j)

    return elements


def at(place):
    @T.macro
    def placed(k):
        T.copy(k.acc, k.C[place(k)])

    return placed


def under(condition):
    @T.macro
    def guarded(k):
        if condition(k):
            copy(k)
        else:
            T.fill(k.D[k.top : k.top + TILE, k.left : k.left + TILE], 1)

    return guarded


def then(first, second):
    @T.macro
    def both(k):
        first(k)
        second(k)

    return both


def with_resident_tile(skips="nothing"):
    """A tile is loaded once, for a pipeline of `steps` steps. The result is staged in that tile's place."""

    @T.prim_func
    def resident(
        X: T.Tensor((384, TILE), F16), W: T.Tensor((1024, TILE), F16), C: T.Tensor((384, TILE), F16), steps: T.int32
    ):
        with T.Kernel(3, threads=128) as block:
            x, w = T.alloc_shared((TILE, TILE), F16), T.alloc_shared((TILE, TILE), F16)
            acc = T.alloc_fragment((TILE, TILE), F32)
            T.copy(X[block * TILE, 0], x)
            T.clear(acc)
            if steps > 0 if skips == "the loop" else True:
                for step in T.Pipelined(steps if skips == "nothing" else 8, num_stages=2):
                    if step < steps if skips == "steps" else True:
                        T.copy(W[step * TILE, 0], w)
                        T.gemm(x, w, acc)
            T.copy(acc, C[block * TILE, 0])

    return resident


@T.macro
def named_places(k):
    for i, j in T.Parallel(TILE, TILE):
        row, column = k.top + i, k.left + j
        if row < k.m and column < k.n:
            k.C[row, column] = k.acc[i, j] + k.C[row, column]


@T.macro
def second_output(k):
    T.copy(k.acc, k.D[k.top, k.left])


@T.macro
def row_scales(k):
    scales = T.alloc_fragment((TILE,), F32)
    T.copy(k.Keys[k.top], scales)
    for i, j in T.Parallel(TILE, TILE):
        k.acc[i, j] *= scales[i]


@T.macro
def named_load(k):
    for i, j in T.Parallel(TILE, TILE):
        key = k.Keys[k.top + i]
        k.C[k.top + i, k.left + j] = k.acc[i, j] * key


@T.macro
def own_tile(k):
    tile = T.alloc_shared((TILE, TILE), F16)
    T.copy(k.acc, tile)
    T.copy(tile, k.C[k.top, k.left])


@T.macro
def halves_of_a_plain_tile(k):
    tile = T.alloc_shared((TILE, TILE), F16)
    T.annotate_layout({tile: make_linear_layout(tile)})
    T.copy(k.acc, tile)
    T.copy(tile[0:4, :], k.C[k.top : k.top + 4, k.left : k.left + TILE])


@T.macro
def loop_from_the_row(k):
    for i, j in T.Parallel(TILE, TILE):
        for turn in T.serial(i, i + 2):
            k.acc[i, j] += turn % 3


@T.macro
def loop_from_the_tile(k):
    for turn in T.serial(k.top, k.top + 2):
        for i, j in T.Parallel(TILE, TILE):
            k.acc[i, j] += turn % 3


@T.macro
def rows_of_a_given_count(k):
    for i, j in T.Parallel(k.shift, TILE):
        k.D[k.top + i, k.left + j] = 1


@T.macro
def table(k):
    keys = T.alloc_shared((384,), "int32")
    T.copy(k.Keys, keys)
    for i, j in T.Parallel(TILE, TILE):
        k.acc[i, j] += keys[k.top + i]


@T.macro
def assumed_key(k):
    for i, j in T.Parallel(TILE, TILE):
        key = k.Keys[k.top + i]
        T.assume(key > 0)
        k.acc[i, j] += key


@T.macro
def sum_of_each_thread(k):
    total = T.alloc_var(F32)
    for i, j in T.Parallel(TILE, TILE):
        total += k.acc[i, j]
    for i, j in T.Parallel(TILE, TILE):
        k.acc[i, j] += total
    if total > 0:
        copy(k)


@T.macro
def normalised(k):
    sums = T.alloc_fragment((TILE,), F32)
    T.reduce_sum(k.acc, sums)
    for i, j in T.Parallel(TILE, TILE):
        k.acc[i, j] /= T.abs(sums[i]) + 1


@T.macro
def less_its_columns_sums(k):
    sums = T.alloc_fragment((TILE,), F32)
    T.reduce_sum(k.acc, sums, dim=0)
    for i, j in T.Parallel(TILE, TILE):
        k.acc[i, j] -= sums[j]


@T.macro
def normalised_in_a_layout_of_its_own(k):
    tile, again = T.alloc_shared((TILE, TILE), F32), T.alloc_fragment((TILE, TILE), F32)
    T.copy(k.acc, tile)
    T.copy(tile, again)
    normalised(SimpleNamespace(acc=again))
    T.copy(again, k.C[k.top, k.left])


@T.macro
def read_back(k):
    for i, j in T.Parallel(TILE, TILE):
        k.D[k.top + i, k.left + j] = k.C[k.top + i, k.left + j] + k.acc[i, j]


@T.macro
def narrow_fma(k):
    for i, j in T.Parallel(TILE, TILE):
        scaled = T.float16(k.acc[i, j]) * k.A[k.top + i, 0]
        k.C[k.top + i, k.left + j] = scaled + k.A[k.top + i, 1]


@T.macro
def through_an_address(k):
    out = T.make_tensor_from_addr(T.reinterpret(T.int64(k.Keys[0]), "handle"), (384, 384), F16)
    T.copy(k.acc, out[k.top, k.left])


@T.macro
def atomic_sum(k):
    T.atomic_add(k.D[k.top, k.left], k.acc)


@T.macro
def own_loop_width(k):
    for i, j in T.Parallel(TILE, TILE, coalesced_width=2):
        k.acc[i, j] += 1


@T.macro
def may_overlap(k):
    T.annotate_restrict_buffers(k.A, k.C)


@T.macro
def swizzled(k):
    T.use_swizzle(2)


@T.macro
def cleared_by_the_product(k, step):
    T.copy(k.A[k.top : k.top + TILE, step * DEPTH : (step + 1) * DEPTH], k.a, eviction_policy="evict_first")
    T.copy(k.B[step * DEPTH, k.left], k.b)
    T.gemm(k.a, k.b, k.acc, clear_accum=step == 1)


@T.macro
def loaded_at_some_steps(k, step):
    if step % 2 == 0:
        T.copy(k.A[k.top, step * DEPTH], k.a)
    T.copy(k.B[step * DEPTH, k.left], k.b)
    T.gemm(k.a, k.b, k.acc)


@T.macro
def product_of_a_part(k, step):
    T.copy(k.A[k.top, step * DEPTH], k.a)
    T.copy(k.B[step * DEPTH, k.left], k.b)
    T.gemm(k.a[:, 0:16], k.b[0:16, :], k.acc)


@T.macro
def told_how_to_copy(k, step):
    T.copy(k.A[k.top, step * DEPTH], k.a, prefer_instruction="tma")
    T.copy(k.B[step * DEPTH, k.left], k.b)
    T.gemm(k.a, k.b, k.acc)


@T.macro
def also_of_the_output(k, step):
    old = T.alloc_shared((TILE, DEPTH), F16)
    T.copy(k.C[k.top, 0], old)
    loads(k, step)
    T.gemm(old, k.b, k.acc)


@T.macro
def last_tile_kept(k):
    T.copy(k.a, k.D[k.top, k.x * DEPTH])


@T.macro
def second_pipeline(k):
    for step in T.Pipelined(STEPS, num_stages=2):
        for i, j in T.Parallel(TILE, TILE):
            k.acc[i, j] += step


@T.macro
def repeated_product(k, step):
    T.copy(k.A[k.top, step * DEPTH], k.a)
    T.copy(k.B[step * DEPTH, k.left], k.b)
    for _ in T.serial(2):
        T.gemm(k.a, k.b, k.acc)


@T.macro
def swapped(k):
    old = T.alloc_fragment((TILE, TILE), F32)
    T.copy(k.C[k.top, k.left], old)
    copy(k)
    for i, j in T.Parallel(TILE, TILE):
        k.D[k.top + i, k.left + j] = old[i, j] + k.acc[i, j]


@T.macro
def column_scales(k):
    for i, j in T.Parallel(TILE, TILE):
        k.acc[i, j] *= k.D[0, k.left + j]


@T.macro
def under_a_shared_flag(k):
    flags = T.alloc_shared((TILE,), "int32")
    T.copy(k.Keys[0], flags)
    if flags[3] > 1:
        copy(k)


@T.macro
def under_a_variable(k):
    key = T.alloc_var("int32")
    key = k.Keys[0]
    if key > 0:
        key = 0
        copy(k)


@T.macro
def twice(k):
    for _ in T.serial(2):
        copy(k)


@T.macro
def asks_for_its_thread(k):
    k.D[k.y, T.get_thread_binding()] = 1


@T.macro
def may_leave(k):
    if k.shift < 0:
        T.thread_return()


@T.macro
def waits(k):
    left = T.alloc_var("int32")
    left = k.shift
    while left > 0:
        left -= 1


@T.macro
def array_of_each_thread(k):
    own = T.alloc_local((2,), F32)
    own[0] = 1
    for i, j in T.Parallel(TILE, TILE):
        k.acc[i, j] += own[0]


@T.macro
def through_a_view(k):
    T.copy(k.acc, T.reshape(k.C, (768, 192))[k.top, k.left])


def inside(k, i, j):
    return T.And(k.top + i < k.m, k.left + j < k.n)


RAGGED = {"m": 300, "n": 328}
ENDINGS = {
    "a copy": copy,
    "guarded elements": each(guard=inside),
    "in place": named_places,
    "old values kept": swapped,
    "two outputs": then(copy, second_output),
    "row scales": then(row_scales, copy),
    "a named load": named_load,
    "a tile of its own": own_tile,
    "a triangle": each(guard=lambda k, i, j: k.top + i >= k.left + j),
    "some rows": each(guard=lambda k, i, j: k.top + i < k.m - 3),
    "every other row": each(place=lambda k, i, j: (k.top * 2 + i * 2, k.left + j)),
    "transposed": each(place=lambda k, i, j: (k.left + j, k.top + i)),
    "an offset": at(lambda k: (k.top + 8, k.left + 8)),
    "before the start": at(lambda k: (k.top - 8, k.left - 8)),
    "a given offset": at(lambda k: (k.top + k.shift, k.left)),
    "under a flag": under(lambda k: k.shift > 0),
    "under a variable": under_a_variable,
}
"""Both axes of the grid are free with each of these."""
