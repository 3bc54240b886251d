"""Whether this run is likely to compile, judged by the last run of the same command.

Starting the compiler early hides its start-up behind TileLang's import, but is waste for a run that only hits the
cache. A wrong guess costs time and nothing else.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
from pathlib import Path

from tilelang_cutedsl import options
from tilelang_cutedsl.compat import versions

_missed: bool | None = None
"""None until the first look-up."""


def compiles_expected() -> bool:
    with contextlib.suppress(OSError):
        return not (options.cache_enabled() and _marker().exists())
    return True


def note(hit: bool) -> None:
    global _missed
    if _missed or (hit and _missed is not None):
        return
    _missed = not hit
    with contextlib.suppress(OSError):
        if hit:
            _marker().touch()
        else:
            _marker().unlink()


def _marker() -> Path:
    """An empty file that exists when the command's last run found all its kernels."""
    command = ascii((versions.stamp(), os.getcwd(), sys.orig_argv))
    return options.cache_folders()[0] / "kernels" / f"{hashlib.sha256(command.encode()).hexdigest()}.warm"
