"""Every test runs with the plugin on and a cache of its own session's."""

import os
import shutil
import site
import sys
import tempfile
from pathlib import Path

import pytest


def pytest_configure(config):
    # xdist workers inherit the controller's folder.
    if not hasattr(config, "workerinput"):
        cache = tempfile.mkdtemp(prefix="tilelang-cutedsl-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
        os.environ["TILELANG_CACHE_DIR"] = cache
    os.environ.setdefault("TILELANG_PRINT_ON_COMPILATION", "0")
    for name in ("BUNDLE", "EDIT", "EXCLUDE", "RECORD", "REPORT", "STRICT", "VERIFY"):
        os.environ.pop(f"TILELANG_CUTEDSL_{name}", None)
    os.environ["TILELANG_TARGET"] = "cutedsl"
    _install_hook()


def _install_hook():
    """Switches on at TileLang's import, so tests that never import it stay quick. Installing the package does this."""
    if "tilelang" in sys.modules:
        import tilelang_cutedsl

        tilelang_cutedsl.enable()
    elif "_tilelang_cutedsl_hook" not in sys.modules:
        site.addsitedir(str(Path(__file__).parents[1] / "tilelang_cutedsl" / "startup" / "hook"))


def pytest_collection_modifyitems(items):
    needing_gpu = [item for item in items if item.get_closest_marker("gpu")]
    if needing_gpu and not _has_gpu():
        for item in needing_gpu:
            item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU"))


def _has_gpu():
    import torch

    return torch.cuda.is_available()
