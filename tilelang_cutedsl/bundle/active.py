"""The bundles that TILELANG_CUTEDSL_BUNDLE names."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tilelang_cutedsl import options
from tilelang_cutedsl.artifact import Artifact
from tilelang_cutedsl.bundle.file import Bundle
from tilelang_cutedsl.errors import SetupError


def find_kernels(key: str, arch: str) -> Iterator[Artifact]:
    """From each bundle that has the key, in order."""
    bundles = _open(options.bundle_paths())
    if not any(arch in bundle.archs for bundle in bundles):
        for bundle in bundles:
            bundle.require_arch(arch)
    return (bundle.artifact(key) for bundle in bundles if key in bundle.kernels)


def find_record(name: str) -> Any | None:
    """The JSON document that was recorded under `name`."""
    found = (bundle.records[name] for bundle in _open(options.bundle_paths()) if name in bundle.records)
    return copy.deepcopy(next(found, None))


def require_compiling_allowed(missing: str) -> None:
    """In strict mode, raise SetupError about what the bundles lack."""
    if options.strict():
        where = ", ".join(map(str, options.bundle_paths())) or "TILELANG_CUTEDSL_BUNDLE is not set"
        error = SetupError(
            f"{missing} is not in the bundle ({where}), and TILELANG_CUTEDSL_STRICT forbids compiling. "
            "Record a run that uses it with `tilelang-cutedsl bundle record`."
        )
        error.is_refusal = True
        raise error


@functools.lru_cache(maxsize=1)
def _open(paths: tuple[Path, ...]) -> list[Bundle]:
    return [Bundle(path) for path in paths]
