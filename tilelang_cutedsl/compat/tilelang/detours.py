"""The writes that act on one kernel, whichever backend builds it: who defined it, where it goes, and what it cost."""

from __future__ import annotations

import inspect
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import tilelang
from tilelang.jit import JITImpl
from tilelang.jit.kernel import JITKernel

from tilelang_cutedsl.compat.tilelang.patching import replaces

Route = Callable[[Any, Any, Any], AbstractContextManager[dict[str, Any]]]
"""Takes a PrimFunc, a target and an execution backend. Gives the arguments to change, and surrounds the compile."""
Witness = Callable[[JITKernel, str, float], None]
"""Sees each kernel that TileLang has made itself, with its origin and the seconds that this took."""


def install(route: Route, witness: Witness) -> None:
    """After the other hooks, so that these run first."""

    @replaces(JITImpl, "get_tir")
    def define(original: Any, jit: JITImpl, /, *args: Any, **kwargs: Any) -> Any:
        func = original(jit, *args, **kwargs)
        func.cutedsl_jitted = python_function(jit)
        return func

    def compile(original: Any, func: Any = None, *args: Any, **kwargs: Any) -> Any:
        with route(func, kwargs.get("target"), kwargs.get("execution_backend")) as changes:
            return original(func, *args, **{**kwargs, **changes})

    for module in ("tilelang.cache", "tilelang.jit"):
        replaces(sys.modules[module], "cached")(compile)

    @replaces(JITKernel, "__init__")
    def construct(original: Any, kernel: JITKernel, *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(original).bind(kernel, *args, **kwargs).arguments
        if given.get("func") is None or given.get("from_database"):
            return original(kernel, *args, **kwargs)
        started = time.monotonic()
        with route(given["func"], given.get("target", "auto"), given.get("execution_backend")) as changes:
            original(kernel, **{name: value for name, value in {**given, **changes}.items() if value is not kernel})
        return witness(kernel, "compile", time.monotonic() - started)

    @replaces(JITKernel, "from_database")
    def load(original: Any, *args: Any, **kwargs: Any) -> JITKernel:
        started = time.monotonic()
        kernel = original(*args, **kwargs)
        witness(kernel, "cache", time.monotonic() - started)
        return kernel


def python_function(function: Any) -> Any:
    """The user's own, inside a `@tilelang.jit` or `@tilelang.autotune` function."""
    jit = getattr(function, "jit_impl", function)
    inner = jit.func if isinstance(jit, JITImpl) else jit
    return getattr(inner, "orig_func", inner)


def authors(func: Any) -> list[Any]:
    """The jitted function that returned a PrimFunc, and the `@T.prim_func` that it is. `with_attr` loses the second."""
    return [each for name in ("cutedsl_jitted", "orig_func") if (each := getattr(func, name, None)) is not None]


def lower(func_or_mod: Any, target: Any, **flags: bool) -> Any:
    with target:
        return tilelang.lower(func_or_mod, target=target, **flags)
