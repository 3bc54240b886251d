"""Every way to hold `Y = X + 1` and `Y += X`. The simulated card runs these by their names, as a real one would."""

import tilelang
import tilelang.language as T

WIDTH = 128
CONFIGS = [{"threads": 64}, {"threads": 128}]


def increment_program(width=WIDTH, threads=128):
    rows = T.dynamic("rows")

    @T.prim_func
    def increment(X: T.Tensor((rows, width), "float32"), Y: T.Tensor((rows, width), "float32")):
        with T.Kernel(rows * (width // threads), threads=threads) as b:
            i = b * threads + T.get_thread_binding()
            Y[i // width, i % width] = X[i // width, i % width] + 1.0

    return increment


def increment(X, threads=128):
    """One kernel for every number of rows."""
    rows, width = T.dynamic("rows"), T.const("width")
    X: T.Tensor((rows, width), T.float32)
    Y = T.empty((rows, width), T.float32)
    with T.Kernel(rows * (width // threads), threads=threads) as b:
        i = b * threads + T.get_thread_binding()
        Y[i // width, i % width] = X[i // width, i % width] + 1.0
    return Y


def increment_static(X, threads=128):
    """A kernel for each number of rows."""
    rows = T.const("rows")
    X: T.Tensor((rows, WIDTH), T.float32)
    Y = T.empty((rows, WIDTH), T.float32)
    with T.Kernel(rows * (WIDTH // threads), threads=threads) as b:
        i = b * threads + T.get_thread_binding()
        Y[i // WIDTH, i % WIDTH] = X[i // WIDTH, i % WIDTH] + 1.0
    return Y


def accumulate(X, Y, threads=128):
    rows = T.dynamic("rows")
    X: T.Tensor((rows, WIDTH), T.float32)
    Y: T.Tensor((rows, WIDTH), T.float32)
    with T.Kernel(rows * (WIDTH // threads), threads=threads) as b:
        i = b * threads + T.get_thread_binding()
        Y[i // WIDTH, i % WIDTH] += X[i // WIDTH, i % WIDTH]


def tuned(function, **jit_options):
    return tilelang.autotune(configs=CONFIGS)(tilelang.jit(**jit_options)(function))


def incrementer(kind):
    """A function of `x`, as a user's model would write it."""
    if kind == "kernel":
        return tilelang.compile(increment_program(), out_idx=-1)
    if kind == "lazy":
        factory = tilelang.jit(out_idx=-1)(increment_program)
        return lambda x: factory(x.shape[1])(x)
    if kind == "tuned":
        return tuned(increment)
    return tilelang.jit({"eager": increment, "static": increment_static}[kind])


def accumulator(kind):
    if kind == "kernel":
        return tilelang.jit(accumulate).compile()
    return tuned(accumulate) if kind == "tuned" else tilelang.jit(accumulate)
