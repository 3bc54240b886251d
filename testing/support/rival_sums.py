"""Kernels that sum two products, of which only one can become an FMA."""

from functools import partial

from support.sources import prim_func

_HEADING = 'def kernel(X: T.Tensor(({1}, 32), "{0}"), Y: T.Tensor(({1}, 32), "{0}")):'
_LAUNCH = """
    with T.Kernel(1, threads=32, prelude={prelude!r}):
        t = T.get_thread_binding()
        {body}"""
_GUARDED = "T.if_then_else(t < 8, X[4, t], 1.5) * X[2, t]"
_SUM = f"X[0, t] * X[1, t] + {_GUARDED}"
# With `aliasing`, this element is not loaded again after the store, so the factors arrive in another order.
_EARLIER_USE = "Y[0, t] = X[2, t]"
_IMPORTED = 'extern "C" __device__ float twice(float x) { return x + x; }'


def kernel(*lines, dtype="float32", rows=8, prelude=None, first_launch=()):
    launches = (_LAUNCH.format(prelude=prelude, body="\n        ".join(body)) for body in (first_launch, lines) if body)
    return prim_func(_HEADING.format(dtype, rows) + "".join(launches), "kernel")


SWAPPED = {
    "float32": partial(kernel, _EARLIER_USE, f"Y[1, t] = {_SUM}"),
    "float64": partial(kernel, _EARLIER_USE, f"Y[1, t] = {_SUM}", dtype="float64"),
    "a difference": partial(kernel, _EARLIER_USE, f"Y[1, t] = X[0, t] * X[1, t] - {_GUARDED}"),
    "in two steps": partial(
        kernel,
        _EARLIER_USE,
        'total = T.alloc_local((1,), "float32")',
        "total[0] = X[0, t] * X[1, t]",
        f"total[0] += {_GUARDED}",
        "Y[1, t] = total[0]",
    ),
    "factors of one": partial(
        kernel,
        _EARLIER_USE,
        'weight = T.alloc_var("float32", 1.0)',
        f"Y[1, t] = X[0, t] * X[1, t] * weight + {_GUARDED} * weight",
    ),
    "second launch": partial(kernel, _EARLIER_USE, f"Y[1, t] = {_SUM}", first_launch=["Y[2, t] = X[4, t] * X[5, t]"]),
    "imported C": partial(
        kernel, _EARLIER_USE, f'Y[1, t] = T.call_pure_extern("float32", "twice", {_SUM})', prelude=_IMPORTED
    ),
}
KEPT = {
    "alone": partial(kernel, "Y[1, t] = X[0, t] * X[1, t] + X[2, t] * X[3, t]"),
    "a rotation": partial(
        kernel,
        "x, y, cos, sin = X[0, t], X[1, t], X[2, t], X[3, t]",
        "Y[0, t] = x * cos - y * sin",
        "Y[1, t] = x * sin + y * cos",
    ),
    "unrolled further": partial(
        kernel,
        "for i in T.serial(100):",
        "    x, y = X[i, t], X[i + 100, t]",
        "    Y[i, t] = x * X[200, t] - y * X[201, t]",
        "    Y[i + 100, t] = y * X[200, t] + x * X[201, t]",
        rows=202,
    ),
}
