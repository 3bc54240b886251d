"""Small kernels for the tests of the plugin's plumbing."""

import tilelang.language as T


def scale(factor=2.0, size=256):
    @T.prim_func
    def scale(x: T.Tensor((size,), "float32"), y: T.Tensor((size,), "float32")):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(size):
                y[i] = x[i] * factor

    return scale


def including(header):
    @T.prim_func
    def including(y: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=32, prelude=f'#include "{header}"\n'):
            y[0] = T.call_extern("int32", "value")

    return including


def add_into(X, Y, offset: float = 1.0):
    rows, width = T.const("rows, width")
    X: T.Tensor((rows, width), T.float32)
    Y: T.Tensor((rows, width), T.float32)
    with T.Kernel(rows, threads=32) as row:
        for i in T.Parallel(width):
            Y[row, i] = X[row, i] + offset
