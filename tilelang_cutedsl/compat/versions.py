"""Which toolchain is installed, and whether this release works with it."""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import re
from pathlib import Path

from tilelang_cutedsl.errors import SetupError

TILELANG = "tilelang"
DSL = "nvidia-cutlass-dsl"
SUPPORTED = {
    TILELANG: (r"0\.1\.16(\.post\d+)?(\+.*)?", "tilelang==0.1.16"),
    DSL: (r"4\.9(\.\d+)*(\+.*)?", "nvidia-cutlass-dsl[cu13]>=4.9,<4.10"),
}
"""Distribution -> (pattern of the versions that work, what to install)."""

_CUDA_C = tuple(f"nvidia-cuda-{part}" for part in ("nvrtc", "runtime", "crt", "cccl"))
_TOOLCHAIN = (TILELANG, DSL, f"{DSL}-libs-cu12", f"{DSL}-libs-cu13", *_CUDA_C)
# Editing these leaves every compiled kernel as it was.
_NOT_COMPILER = frozenset({"autotune", "bundle", "cache", "cli", "integration", "runtime", "startup"})


@functools.cache
def installed(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def require(distribution: str, found: str | None = None) -> None:
    """Raise SetupError, saying what to install, unless a supported version is there."""
    pattern, requirement = SUPPORTED[distribution]
    found = found or installed(distribution)
    if found is None or not re.fullmatch(pattern, found):
        state = f"{distribution} {found} is installed" if found else f"{distribution} is not installed"
        raise SetupError(f"tilelang-cutedsl needs {requirement}, but {state}. Run: pip install '{requirement}'")


def toolchain() -> dict[str, str]:
    return {name: version for name in _TOOLCHAIN if (version := installed(name))}


@functools.cache
def stamp() -> str:
    """A digest of everything installed that shapes a compile: the toolchain, and this compiler's own source."""
    digest = hashlib.sha256(repr(toolchain()).encode())
    package = Path(__file__).parents[1]
    for path in sorted(package.rglob("*")):
        relative = path.relative_to(package)
        is_source = path.suffix in (".py", ".h", ".cuh", ".cu")
        if is_source and relative.parts[0].removesuffix(".py") not in _NOT_COMPILER:
            digest.update(f"{relative}\0".encode() + path.read_bytes())
    return digest.hexdigest()
