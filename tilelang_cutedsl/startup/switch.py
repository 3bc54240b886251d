"""Switching on: what happens before and after TileLang is imported."""

from __future__ import annotations

import contextlib
import importlib
import sys
import threading
from collections.abc import Callable

from tilelang_cutedsl import cache, options, toolchain
from tilelang_cutedsl.compat import contract, versions
from tilelang_cutedsl.errors import SetupError

_lock = threading.Lock()
_is_on = False


def enable() -> None:
    options.request_backend()
    around_import(lambda: importlib.import_module("tilelang"))


def around_import(import_tilelang: Callable[[], object]) -> None:
    if not _is_on:
        _start_toolchain()
    options.anchor_paths("TILELANG_CACHE_DIR")
    import_tilelang()
    from tilelang_cutedsl.compat.tilelang import package

    versions.require(versions.TILELANG, package.version())
    if package.is_light_import():
        return
    contract.admit_tilelang()
    try:
        _install()
        if not _package_is_loading():
            # Now, and not during the first compile or cache hit.
            importlib.import_module("tilelang_cutedsl.integration.kernel")
            versions.stamp()
    except (AttributeError, ImportError, TypeError):
        # A build from source can have a supported version's number without its names.
        contract.require(versions.TILELANG)
        raise


def _install() -> None:
    """The imports wait until here because they need TileLang."""
    global _is_on
    from tilelang_cutedsl.autotune.entry import hooks as tuning
    from tilelang_cutedsl.compat.tilelang import device_asserts
    from tilelang_cutedsl.integration import backend

    with _lock:
        if not _is_on:
            backend.install(tuning.adopt)
            tuning.install()
            device_asserts.keep()
            _is_on = True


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
