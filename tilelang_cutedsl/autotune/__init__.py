"""Find the fastest config of a kernel, at no risk to the calling process.

Names load on first use: the measuring process imports this package, and must start without torch and TileLang.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilelang_cutedsl.autotune.entry.decorator import configure
    from tilelang_cutedsl.autotune.entry.function import tune
    from tilelang_cutedsl.autotune.report import Result
    from tilelang_cutedsl.autotune.space import Config, SearchSpace
    from tilelang_cutedsl.autotune.store import clear_cache
    from tilelang_cutedsl.autotune.trial import Trial, TuningError

__all__ = ["Config", "Result", "SearchSpace", "Trial", "TuningError", "clear_cache", "configure", "tune"]

_HOMES = {
    "Config": "space",
    "Result": "report",
    "SearchSpace": "space",
    "Trial": "trial",
    "TuningError": "trial",
    "clear_cache": "store",
    "configure": "entry.decorator",
    "tune": "entry.function",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
