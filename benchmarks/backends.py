"""The three backends: how a process selects one, and how to tell which one built a kernel."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

PROJECT = Path(__file__).resolve().parent.parent
SWITCHES = {
    "ours": {"TILELANG_TARGET": "cutedsl", "TILELANG_CUTEDSL_FORCE": "1"},
    "cuda": {},
    "builtin": {"TILELANG_DEFAULT_TARGET": "cutedsl"},
}
BACKENDS = tuple(SWITCHES)


def environment(backend: str, cache: Path) -> dict[str, str]:
    """The environment of a process that compiles with `backend` and caches only under `cache`."""
    switches = {name for chosen in SWITCHES.values() for name in chosen}
    inherited = {name: value for name, value in os.environ.items() if name not in switches}
    return {
        **inherited,
        **SWITCHES[backend],
        "TILELANG_CACHE_DIR": str(cache.resolve() / backend),
        "CUTE_DSL_CACHE_DIR": str(cache.resolve() / f"{backend}-dsl"),
        "TILELANG_PRINT_ON_COMPILATION": "0",
        "PYTHONHASHSEED": "0",
        "PYTHONUNBUFFERED": "1",
        # One process runs per core, and thread pools do not survive a fork.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
    }


def python_command(module: str, *arguments: str) -> list[str]:
    """A command that calls `main()` of one of these modules.

    The checkout goes last on the path, so that it cannot hide the installed plugin and its native launcher.
    """
    start = f"import sys; sys.path[:] = [*filter(None, sys.path), {str(PROJECT)!r}]; import {module} as m; m.main()"
    return [sys.executable, "-c", start, *arguments]


def prefer_the_installed_plugin() -> None:
    """The same, for this process and those that multiprocessing starts."""
    sys.path.sort(key=lambda folder: Path(folder).resolve() == PROJECT)


def backend_of(kernel: Any) -> str:
    """The backend that really built a JITKernel, whatever the environment asked for."""
    parts = type(kernel.adapter).__module__.split(".")
    if parts[0] == "tilelang_cutedsl":
        return "ours"
    return "builtin" if "cutedsl" in parts else str(kernel.target.kind.name)
