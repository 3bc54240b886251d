"""Pipelined loops that loading ahead would break, and some that it would not. With no stages, each is its own model."""

import re

import tilelang.language as T
from support.sources import prim_func

STEPS = 6


@T.macro
def _emit(Out, k, tile, width):
    for i in T.Parallel(width):
        Out[k, i] = tile[i] + 1


@T.macro
def read_through_a_view(A, Out, k, tile, width):
    T.copy(A[k, :], tile)
    halves = T.reshape(tile, (2, width // 2))
    for i in T.Parallel(width):
        Out[k, i] = halves[i // (width // 2), i % (width // 2)]


@T.macro
def read_as_bytes(A, Out, k, tile, width):
    T.copy(A[k, :], tile)
    raw = T.view(tile, (width * 4,), "uint8")
    for i in T.Parallel(width):
        Out[k, i] = tile[i] + raw[i * 4]


@T.macro
def written_through_a_view(A, Out, k, tile, width):
    row = T.reshape(tile, (1, width))
    T.copy(A[k : k + 1, :], row)
    _emit(Out, k, tile, width)


@T.macro
def used_only_through_a_view(A, Out, k, tile, width):
    row = T.reshape(tile, (1, width))
    T.copy(A[k : k + 1, :], row)
    for i in T.Parallel(width):
        Out[k, i] = row[0, i]


@T.macro
def read_before_the_load(A, Out, k, tile, width):
    _emit(Out, k, tile, width)
    T.copy(A[k, :], tile)


@T.macro
def loaded_in_some_steps(A, Out, k, tile, width):
    if k % 3 == 0:
        T.copy(A[k, :], tile)
    _emit(Out, k, tile, width)


@T.macro
def loaded_in_part(A, Out, k, tile, width):
    T.copy(A[k, : width // 2], tile[: width // 2])
    _emit(Out, k, tile, width)


@T.macro
def loaded_as_a_ring(A, Out, k, tile, width):
    T.copy(A[k, : width // 2], tile[k % 2 * (width // 2) : k % 2 * (width // 2) + width // 2])
    _emit(Out, k, tile, width)


@T.macro
def feeding_the_next_step(A, Out, k, tile, width):
    T.copy(A[k, :], tile)
    _emit(A, k + 1, tile, width)


@T.macro
def adding_to_the_next_step(A, Out, k, tile, width):
    T.copy(A[k, :], tile)
    for i in T.Parallel(width):
        T.atomic_add(A[k + 1, i], tile[i])


@T.macro
def plain(A, Out, k, tile, width):
    T.copy(A[k, :], tile)
    _emit(Out, k, tile, width)


@T.macro
def updating_in_place(A, Out, k, tile, width):
    T.copy(A[k, :], tile)
    _emit(A, k, tile, width)


@T.macro
def skipping_whole_steps(A, Out, k, tile, width):
    if k % 3 != 1:
        T.copy(A[k, :], tile)
        _emit(Out, k, tile, width)


@T.macro
def loaded_either_way(A, Out, k, tile, width):
    for i in T.Parallel(width):
        if i % 3 == 0:
            tile[i] = A[k, i]
        else:
            tile[i] = A[k + 1, i]
    _emit(Out, k, tile, width)


def indexed(change, stages, width, threads, kind="var"):
    """A loop whose load takes its row from `at[0]`, or from the variable `at`. `change` is one of `INDICES`.

    If the loop does no more than load and use, the row changes after it.
    """
    allocation = {"var": 'T.alloc_var("int32")', "local": 'T.alloc_local((1,), "int32")'}[kind]
    steps = {
        "load": "T.copy(A[at % 7, :], tile)",
        "other": "T.copy(A[at % 7, :], other)",
        "use": f"for i in T.Parallel({width}): Out[k, i] += tile[i]",
        "use other": f"for i in T.Parallel({width}): Out[k, i] = other[i] * 2",
    }
    body = "\n                ".join(steps.get(step, step) for step in change)
    source = f"""
def loop(A: T.Tensor((7, {width}), "int32"), Out: T.Tensor((7, {width}), "int32")):
    with T.Kernel(1, threads={threads}):
        tile, other = T.alloc_shared(({width},), "int32"), T.alloc_shared(({width},), "int32")
        own = {allocation}
        at = 0
        for _ in T.serial(2):
            for k in T.Pipelined({STEPS}, num_stages={stages}):
                {body}
            {"at += 2" if len(change) == 2 else ""}
"""
    return prim_func(re.sub(r"\bat\b", "own" if kind == "var" else "own[0]", source), "loop")


_ADD_INDEX = "if T.get_thread_binding() == 0: Out[6, k] = at"
INDICES = {
    "set before the load": ("at = k * 3", "load", "use"),
    "set after the loop": ("load", "use"),
    "used by both": ("at = k * 3", "load", "use", _ADD_INDEX),
    "counted and used by both": ("at += 1", "load", "use", _ADD_INDEX),
    "counted after the load": ("load", "use", "at += 1"),
    "counted between loads": ("load", "at += 1", "other", "use other", "use"),
    "read from the tile": ("load", "use", "at = tile[0] // 8 + 2"),
    "named, from a tensor": ("row = Out[6, 0]", "T.copy(A[row, :], tile)", "use", "Out[6, 0] = k"),
}

HAZARDS = (
    *(read_through_a_view, read_as_bytes, written_through_a_view, used_only_through_a_view),
    *(read_before_the_load, loaded_in_some_steps, loaded_in_part, loaded_as_a_ring),
    *(feeding_the_next_step, adding_to_the_next_step),
)
_NEED_A_START = (read_before_the_load, loaded_in_part, loaded_as_a_ring)
SAFE = (plain, updating_in_place, skipping_whole_steps, loaded_either_way)


def looping(step, stages, width, threads, reads_after=False):
    @T.prim_func
    def loop(A: T.Tensor((STEPS + 1, width), "int32"), Out: T.Tensor((STEPS + 1, width), "int32")):
        with T.Kernel(1, threads=threads):
            tile = T.alloc_shared((width,), "int32")
            if step in _NEED_A_START:
                T.fill(tile, 7)
            for k in T.Pipelined(STEPS, num_stages=stages):
                step(A, Out, k, tile, width)
            if reads_after:
                _emit(Out, STEPS, tile, width)

    return loop
