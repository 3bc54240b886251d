"""Quicker answers to the questions that TileLang's passes put to Z3; see `src/prover/solver.h`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

import tilelang  # noqa: F401 - loads the library below

from tilelang_cutedsl.compat import _prover
from tilelang_cutedsl.compat.tilelang import package

NEEDS_A_NEW_THREAD = package.is_before("0.1.14")
"""Each thread keeps the first Z3 context that it makes, and only one that is made inside `shortcuts` is ours."""


@functools.cache
def install() -> bool:
    """False for a build of TileLang that is linked in some other way. Lowering is then only slower."""
    return _prover.install(b"libtvm_compiler.so")


@contextlib.contextmanager
def shortcuts() -> Iterator[dict[str, int]]:
    """Covers this thread alone. At the end, the dictionary counts how the questions were answered."""
    install()
    counts: dict[str, int] = {}
    _prover.begin()
    try:
        yield counts
    finally:
        counts.update(_prover.end())
