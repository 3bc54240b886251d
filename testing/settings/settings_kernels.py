"""Kernels whose keys depend on headers and paths. `first_release.bundle` holds them, so they must stay as they are."""

import linecache

import tilelang.language as T

_CHECKED = """
import tilelang.language as T

@T.macro
def require_small(value):
    T.device_assert(value < 100, "too large")

@T.prim_func
def checked(x: T.Tensor((32,), "int32")):
    with T.Kernel(1, threads=32):
        t = T.get_thread_binding()
        T.device_assert(x[t] >= 0)
        if t < 8:
            T.device_assert(x[t] != 5, no_stack_info=True)
        for i in T.serial(2):
            require_small(x[t])
            x[t] += i
"""


def checked(folder):
    """As if its source lay in `folder`."""
    path, names = f"{folder}/model.py", {"__name__": "model"}
    linecache.cache[path] = len(_CHECKED), None, _CHECKED.splitlines(keepends=True), path
    exec(compile(_CHECKED, path, "exec"), names)
    return names["checked"]


def storing(source):
    """Stores `V`, which `source` or the flags must define."""

    @T.prim_func
    def storing(y: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1, prelude=source + "\n__device__ int value() { return V; }\n"):
            y[0] = T.call_extern("int32", "value")

    return storing
