"""The dotted names that a user knows a kernel by. Its PrimFunc's own is often just `main`."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Mapping
from typing import Any

from tilelang_cutedsl.compat.tilelang import detours

_NOT_THE_USERS = frozenset({"tilelang", "tilelang_cutedsl", *sys.stdlib_module_names})


def of_kernel(func: Any) -> list[str]:
    """The one to show comes first, and the PrimFunc's own last."""
    own = "".join(func.attrs.get("global_symbol", "main"))
    names = [name for author in detours.authors(func) for name in of_function(author)]
    return [*(names or [f"{caller}.{own}" for caller in _caller()]), own]


def of_function(function: Any) -> list[str]:
    function = detours.python_function(function)
    while isinstance(function, functools.partial):
        function = detours.python_function(function.func)
    path = getattr(function, "__qualname__", type(function).__qualname__).replace(".<locals>", "")
    module = getattr(function, "__module__", None) or ""
    return [f"{name}.{path}" for name in _module_names(getattr(sys.modules.get(module), "__dict__", {}), module)]


def _caller() -> list[str]:
    """The module that asked for this compile."""
    frame: Any = sys._getframe()
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in _NOT_THE_USERS:
        frame = frame.f_back
    return _module_names(frame.f_globals, str(frame.f_globals.get("__name__"))) if frame else []


def _module_names(module: Mapping[str, Any], name: str) -> list[str]:
    """A script goes by its file's name too, and has the same names in the processes that it spawns."""
    if name not in ("__main__", "__mp_main__"):
        return [name]
    stem = os.path.basename(module.get("__file__") or "").removesuffix(".py")
    return list(filter(None, [getattr(module.get("__spec__"), "name", stem), "__main__"]))
