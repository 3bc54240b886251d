"""Which toolchain is installed, and whether this release works with it."""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import re
import warnings
from pathlib import Path

from tilelang_cutedsl.errors import BackendWarning, SetupError

TILELANG = "tilelang"
DSL = "nvidia-cutlass-dsl"
TESTED = {TILELANG: ("0.1.12", "0.1.13", "0.1.14", "0.1.15", "0.1.16"), DSL: ("4.8.0", "4.8.1", "4.9.0", "4.9.1")}
"""Oldest first. An older release is refused. A newer one is held to `contract`, and gets a warning."""
_EXTRAS = {TILELANG: "", DSL: "[cu13]"}

_CUDA_C = tuple(f"nvidia-cuda-{part}" for part in ("nvrtc", "runtime", "crt", "cccl"))
_TOOLCHAIN = (TILELANG, DSL, f"{DSL}-libs-cu12", f"{DSL}-libs-cu13", *_CUDA_C, "nvidia-nvjitlink")
# Editing these leaves every compiled kernel as it was.
_NOT_COMPILER = frozenset({"autotune", "bundle", "cache", "cli", "integration", "runtime", "startup"})
_warned_of: set[str] = set()


@functools.cache
def installed(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def numbers(version: str) -> tuple[int, ...]:
    """Three of them. A post-release or a local build is taken for the release that it is named after."""
    parts = re.match(r"(\d*)\.?(\d*)\.?(\d*)", version)
    return tuple(int(part or 0) for part in parts.groups()) if parts else ()


def is_untested(distribution: str, found: str | None = None) -> bool:
    return numbers(found or installed(distribution) or "") > numbers(TESTED[distribution][-1])


def require(distribution: str, found: str | None = None) -> None:
    """Raise SetupError, saying what to install, if it is missing or too old."""
    oldest, found = TESTED[distribution][0], found or installed(distribution)
    if found is None or numbers(found) < numbers(oldest):
        state = f"{distribution} {found} is installed" if found else f"{distribution} is not installed"
        raise SetupError(f"tilelang-cutedsl needs {distribution}>={oldest}, but {state}. {how_to_get(distribution)}")


def how_to_get(distribution: str) -> str:
    """A sentence on installing a tested release."""
    from tilelang_cutedsl.compat import advice  # Launching from a bundle needs no package but torch.

    tested = TESTED[distribution]
    return advice.how_to_install(f"{distribution}{_EXTRAS[distribution]}>={tested[0]},<={tested[-1]}", releases=tested)


def untested_notice(distribution: str, found: str) -> str:
    return (
        f"{distribution} {found} is newer than {TESTED[distribution][-1]}, the last that tilelang-cutedsl was tested "
        "with. TILELANG_CUTEDSL_VERIFY=1 compares each kernel's results with the CUDA backend's."
    )


def warn_if_untested(distribution: str, found: str | None = None) -> None:
    """Once in a process."""
    found = found or installed(distribution) or ""
    if distribution not in _warned_of and is_untested(distribution, found):
        _warned_of.add(distribution)
        warnings.warn(untested_notice(distribution, found), BackendWarning, stacklevel=1)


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
