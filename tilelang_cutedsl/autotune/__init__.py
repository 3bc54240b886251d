"""Find the fastest config of a kernel, at no risk to the calling process.

Names load on first use: the measuring process imports this package, and must start without torch and TileLang.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilelang_cutedsl.autotune.report import Result
    from tilelang_cutedsl.autotune.space import Config, SearchSpace
    from tilelang_cutedsl.autotune.store import clear_cache
    from tilelang_cutedsl.autotune.trial import Trial, TuningError
    from tilelang_cutedsl.integration.tuning.decorator import configure
    from tilelang_cutedsl.integration.tuning.function import tune

__all__ = ["Config", "Result", "SearchSpace", "Trial", "TuningError", "clear_cache", "configure", "tune"]

_HOMES = {
    "Config": "autotune.space",
    "Result": "autotune.report",
    "SearchSpace": "autotune.space",
    "Trial": "autotune.trial",
    "TuningError": "autotune.trial",
    "clear_cache": "autotune.store",
    "configure": "integration.tuning.decorator",
    "tune": "integration.tuning.function",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"tilelang_cutedsl.{_HOMES[name]}"), name)
