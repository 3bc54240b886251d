"""A small kernel, for warming workers up and for checking an installation."""

from typing import Any

from tilelang_cutedsl.compat.tilelang.language import T

SIZE = 1024


def increment() -> Any:
    """y = x + 1, on SIZE float32 values."""

    @T.prim_func
    def increment(x: T.Tensor((SIZE,), "float32"), y: T.Tensor((SIZE,), "float32")) -> None:  # type: ignore[valid-type]
        with T.Kernel(1, threads=128):
            for i in T.Parallel(SIZE):
                y[i] = x[i] + 1

    return increment
