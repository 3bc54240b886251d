"""Compiled kernels on disk, shared by any number of processes."""

from tilelang_cutedsl.cache.forecast import compiles_expected
from tilelang_cutedsl.cache.lock import locked
from tilelang_cutedsl.cache.store import clear, entries, get_or_build, prune

__all__ = ["clear", "compiles_expected", "entries", "get_or_build", "locked", "prune"]
