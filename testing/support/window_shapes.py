"""Kernels that copy a window of a shared tile to or from a window of a tensor."""

import math
from typing import NamedTuple

import numpy as np
import tilelang.language as T

STEPS = 3


class Shape(NamedTuple):
    tile: tuple[int, ...]
    window: tuple[slice, ...]
    margin: int = 0
    """Columns of the tensor on each side of the copied ones."""
    pitch: int = 0
    """Of a layout that pads the rows."""

    @property
    def extents(self):
        return np.empty(self.tile)[self.window].shape

    @property
    def tensor(self):
        return (STEPS, *self.extents[:-1], self.extents[-1] + 2 * self.margin)

    def place(self, step):
        return (
            step,
            *(slice(0, size) for size in self.extents[:-1]),
            slice(self.margin, self.margin + self.extents[-1]),
        )


_ = np.s_
GAPS = {
    "left columns": Shape((8, 72), _[0:8, 0:64]),
    "right columns": Shape((8, 72), _[0:8, 8:72]),
    "into a window": Shape((8, 72), _[0:8, 0:64], margin=32),
    "half of a plain tile": Shape((8, 128), _[0:8, 64:128]),
    "across two swizzled halves": Shape((8, 128), _[0:8, 32:96], margin=32),
    "rows and columns": Shape((8, 72), _[2:6, 0:64]),
    "one row off its alignment": Shape((8, 68), _[1:2, 0:64]),
    "rows off a line": Shape((8, 16), _[1:5, 0:16], margin=8),
    "columns in three dimensions": Shape((2, 4, 72), _[0:2, 0:4, 0:64]),
    "rows in three dimensions": Shape((2, 8, 64), _[0:2, 0:4, 0:64]),
    "a start off the tensor's alignment": Shape((1, 64), _[0:1, 0:64], margin=4),
    "a layout that pads": Shape((8, 64), _[0:8, 0:64], pitch=72),
}
RUNS = {
    "rows": Shape((8, 72), _[2:6, 0:72]),
    "one row": Shape((8, 72), _[3:4, 0:64]),
    "one matrix": Shape((2, 8, 64), _[1:2, 0:8, 0:64], margin=32),
}
SWIZZLED_HALF = Shape((8, 128), _[0:8, 64:128], margin=32)


def _allocate(shape):
    tile = T.alloc_shared(shape.tile, "float16")
    if shape.pitch:
        T.annotate_layout({tile: T.Layout(shape.tile, lambda i, j: i * shape.pitch + j)})
    return tile


def storing(shape, threads, move=T.copy):
    @T.prim_func
    def store(Whole: T.Tensor((STEPS, *shape.tile), "float16"), Out: T.Tensor(shape.tensor, "float16")):
        with T.Kernel(STEPS, threads=threads) as step:
            tile = _allocate(shape)
            T.copy(Whole[(step, *(slice(0, size) for size in shape.tile))], tile)
            move(tile[shape.window], Out[shape.place(step)])

    return store


def adding(source, target):
    return T.atomic_add(target, source, use_tma=True)


def loading(shape, threads):
    @T.prim_func
    def load(A: T.Tensor(shape.tensor, "float16"), Out: T.Tensor((STEPS, *shape.extents), "float32")):
        with T.Kernel(1, threads=threads):
            tile = _allocate(shape)
            for step in T.Pipelined(STEPS, num_stages=2):
                T.copy(A[shape.place(step)], tile[shape.window])
                T.copy(tile[shape.window], Out[(step, *(slice(0, size) for size in shape.extents))])

    return load


def _numbered(shape):
    return (np.arange(math.prod(shape)) % 2039).astype(np.float16).reshape(shape)


def store_case(shape, adds=False):
    """The arguments, and what the last must become."""
    whole, out = _numbered((STEPS, *shape.tile)), np.ones(shape.tensor, np.float16)
    want = out.copy()
    want[shape.place(slice(None))] = whole[(slice(None), *shape.window)] + adds
    return whole, out, want


def load_case(shape):
    a = _numbered(shape.tensor)
    want = a[shape.place(slice(None))].astype(np.float32)
    return a, np.zeros(want.shape, np.float32), want
