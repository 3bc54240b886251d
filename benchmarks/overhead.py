"""Compile time, cold and warm, and the host's cost of a launch, under each backend."""

from __future__ import annotations

import argparse
import contextlib
import json
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import backends
from benchmarks.report.table import table

VERSION = 1
MARK = "@measure "
Measures = dict[str, dict[str, Any]]


def run_phase(phase: str, chosen: Sequence[str], cache: Path, limit_s: float) -> dict[str, Measures]:
    """Start a process per backend. They import and compile side by side, then time launches one at a time."""
    found: dict[str, Measures] = {backend: {} for backend in chosen}
    with contextlib.ExitStack() as stack:
        processes = {}
        for backend in chosen:
            process = subprocess.Popen(
                backends.python_command("benchmarks.overhead_worker", phase, backend),
                env={**backends.environment(backend, cache), "TILELANG_DISABLE_CACHE": "0"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            processes[backend] = stack.enter_context(process)
            stack.callback(process.kill)
            watchdog = threading.Timer(limit_s, process.kill)
            watchdog.start()
            stack.callback(watchdog.cancel)
        for backend, process in processes.items():
            found[backend].update(_read(process, f"{phase} compiles"))
        for backend, process in processes.items() if phase == "warm" else ():
            assert process.stdin is not None
            process.stdin.close()
            found[backend].update(_read(process, "launches"))
    return found


def _read(process: subprocess.Popen[str], stage: str) -> Measures:
    measures: Measures = {}
    for line in process.stdout or ():
        if MARK in line:
            if (measure := json.loads(line.partition(MARK)[2])) is None:
                return measures
            measures[measure.pop("name")] = measure
    return {**measures, stage: {"error": f"the process ended with status {process.wait()}"}}


def render(found: dict[str, Measures]) -> str:
    def cell(measure: dict[str, Any] | None) -> str:
        if measure is None or "error" in measure:
            return "-"
        return f"{measure['value']:.2f}" + (f" (noise {measure['noise']:.0%})" if "noise" in measure else "")

    names = dict.fromkeys(name for measures in found.values() for name in measures)
    lines = table(["", *found], ([name, *(cell(measures.get(name)) for measures in found.values())] for name in names))
    for backend, measures in found.items():
        lines += [f"- {backend}, {name}: {m['error']}" for name, m in measures.items() if "error" in m]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overhead", description=__doc__)
    parser.add_argument("--backend", nargs="+", choices=backends.BACKENDS, default=backends.BACKENDS)
    parser.add_argument("--out", type=Path, help="also write the figures as JSON")
    parser.add_argument("--time-limit", type=float, default=90, metavar="S", help="for each of the two phases")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (run_phase(p, arguments.backend, Path(cache), arguments.time_limit) for p in ("cold", "warm"))
    found = {backend: {**cold[backend], **warm[backend]} for backend in cold}
    print(render(found))
    if arguments.out:
        arguments.out.write_text(json.dumps({"version": VERSION, "backends": found}, indent=1))
    if any("error" in measure for measures in found.values() for measure in measures.values()):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
