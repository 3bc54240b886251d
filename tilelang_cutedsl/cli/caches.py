"""`tilelang-cutedsl cache`."""

from __future__ import annotations

import math

from tilelang_cutedsl import cache, options
from tilelang_cutedsl.errors import SetupError


def show() -> int:
    written, *only_read = options.cache_folders()
    entries = cache.entries()
    limit = options.cache_limit_bytes()
    print(f"folder   {written}{'' if options.cache_enabled() else ' (switched off)'}")
    for folder in only_read:
        print(f"also     {folder} (read only)")
    print(f"kernels  {len(entries)}")
    print(f"size     {sum(entry.size for entry in entries) / 2**20:.1f} MB")
    print(f"limit    {f'{limit / 2**20:g} MB' if limit else 'none'}")
    return 0


def clear() -> int:
    print(f"removed {cache.clear()} kernels")
    return 0


def prune(megabytes: float) -> int:
    if not math.isfinite(megabytes):
        raise SetupError(f"the size to shrink to must be a number of megabytes, not {megabytes}")
    print(f"removed {cache.prune(int(max(megabytes, 0) * 2**20))} kernels")
    return 0
