"""`tilelang-cutedsl report`."""

from __future__ import annotations

import collections
import sys
from pathlib import Path

from tilelang_cutedsl import options
from tilelang_cutedsl.driver import ledger
from tilelang_cutedsl.errors import SetupError

_ROW = "{:9}{:9}{:>8}{:>11}  {}"


def show(path: Path | None) -> int:
    if (path := path or options.report_file()) is None:
        raise SetupError("run your program with TILELANG_CUTEDSL_REPORT=FILE, and give that file here")
    entries, damaged = ledger.read(path)
    rows = collections.defaultdict(list)
    for entry in entries:
        rows[entry.kernel, entry.signature, entry.key, entry.backend, entry.origin].append(entry)
    print(_ROW.format("backend", "origin", "seconds", "processes", "kernel"))
    for (kernel, signature, key, backend, origin), same in sorted(rows.items()):
        seconds, processes = max(each.seconds for each in same), len({each.process for each in same})
        print(_ROW.format(backend, origin, f"{seconds:.3f}", processes, f"{kernel}  {signature}  {key}"))
    for backend in sorted({entry.backend for entry in entries}):
        built = [entry for entry in entries if entry.backend == backend and entry.origin != "refused"]
        compiles = [entry.seconds for entry in built if entry.origin == "compile"]
        kernels = len({entry.key for entry in built})
        print(f"{backend}: {kernels} kernels, {len(compiles)} compiles, {sum(compiles):.1f} s compiling")
    if damaged:
        print(f"tilelang-cutedsl: left out {damaged} damaged lines of {path}", file=sys.stderr)
    return 0
