"""Environment variables as text, switches, paths and numbers, for `options`."""

from __future__ import annotations

import math
import os
import sys
import warnings
from pathlib import Path
from typing import Any

from tilelang_cutedsl.errors import BackendWarning, SetupError, attempting

_PATH_LISTS = ("TILELANG_CACHE_DIR", "TILELANG_CUTEDSL_BUNDLE")
_ON, _OFF = ("1", "true", "yes", "on"), ("", "0", "false", "no", "off")


def text(name: str) -> str:
    return os.environ.get(name, "").strip()


def tilelang_env() -> Any:
    return getattr(sys.modules.get("tilelang.env"), "env", None)


def setting(name: str, default: str) -> str:
    """Programs may also set TileLang's variables by assigning to `tilelang.env`."""
    return str(getattr(tilelang_env(), name, os.environ.get(name, default))).strip()


def choice(name: str, default: str = "", others: tuple[str, ...] = ()) -> str:
    """One of "on", "off" and `others`."""
    value = setting(name, default)
    if value.lower() not in (*_ON, *_OFF, *others):
        choices = ", ".join(["1", "0", *others])
        warnings.warn(f"{name} is {value!r}, which is none of {choices}; it is off", BackendWarning, stacklevel=1)
    return "on" if value.lower() in _ON else value.lower() if value.lower() in others else "off"


def switch(name: str, default: str = "") -> bool:
    return choice(name, default) == "on"


def folder(name: str) -> Path | None:
    return next(iter(paths(name)), None)


def paths(name: str, default: str = "") -> tuple[Path, ...]:
    """A relative path is written back in full, so that it means the same after `chdir` and in child processes."""
    value = setting(name, default)
    parts = value.split(os.pathsep) if name in _PATH_LISTS else [value]
    given = [Path(os.path.expanduser(part.strip())) for part in parts if part.strip()]
    if all(path.is_absolute() for path in given):
        return tuple(given)
    with attempting(f"find the working folder, to which {name} is relative"):
        full_paths = tuple(path.absolute() for path in given)
    if name not in _PATH_LISTS or not any(os.pathsep in str(path) for path in full_paths):
        full = os.pathsep.join(map(str, full_paths))
        if text(name) == value:
            os.environ[name] = full
        if setting(name, full) != full:
            setattr(tilelang_env(), name, full)
    return full_paths


def number(name: str, default: float) -> float:
    given = setting(name, "")
    try:
        value = float(given or default)
    except ValueError:
        value = math.nan
    if not 0 <= value < 1e15:
        raise SetupError(f"{name} must be a number that is not negative, not {given!r}")
    return value
