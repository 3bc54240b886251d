"""Switching on: what happens before and after TileLang is imported."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Callable

from tilelang_cutedsl import cache, options, toolchain
from tilelang_cutedsl.compat import versions
from tilelang_cutedsl.errors import SetupError


def enable() -> None:
    options.request_backend()
    around_import(lambda: importlib.import_module("tilelang"))


def around_import(import_tilelang: Callable[[], object]) -> None:
    if "tilelang_cutedsl.integration.patches" not in sys.modules:
        _start_toolchain()
    import_tilelang()
    tilelang = sys.modules["tilelang"]
    versions.require(versions.TILELANG, getattr(tilelang, "__version__", None))
    if tilelang.env.is_light_import():
        return
    importlib.import_module("tilelang_cutedsl.integration.patches").install()
    if not _package_is_loading():
        # Now, and not during the first compile or cache hit.
        importlib.import_module("tilelang_cutedsl.integration.kernel")
        versions.stamp()


def _start_toolchain() -> None:
    """CuTeDSL loads on another core while TileLang loads on this one."""
    is_spawned = "--multiprocessing-fork" in sys.orig_argv  # Mostly data loaders, which import but never compile.
    with contextlib.suppress(SetupError, OSError):  # A compile will report it, and a cache hit does not care.
        if not (is_spawned or options.bundle_paths()) and cache.compiles_expected():
            toolchain.start()


def _package_is_loading() -> bool:
    """Whether TileLang's import began inside one of ours, which the compiler's modules may need complete."""
    return any(
        name.startswith("tilelang_cutedsl.") and getattr(module.__spec__, "_initializing", False)
        for name, module in list(sys.modules.items())
    )
