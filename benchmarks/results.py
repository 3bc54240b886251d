"""The runner's results: one JSON object per line, appended as each case ends. docs/benchmarks.md lists the fields."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

VERSION = 1
FAILURES = ("failed", "error", "crashed", "timeout", "out-of-memory")
# The verdicts on a launch in a compared suite.
SAME_BITS, WITHIN_TOLERANCE, DIFFERS = "bit for bit", "within tolerance", "differs"
NO_EVIDENCE, IDLE, NOT_COMPARED, REHEARSED = "not finite", "wrote nothing", "not compared", "rehearsed"
Record = dict[str, Any]


class Key(NamedTuple):
    suite: str
    case: str
    backend: str
    phase: str
    repeat: int


def key_of(record: Record) -> Key:
    return Key(*(record[field] for field in Key._fields))


def append(path: Path, record: Record) -> None:
    with path.open("ab+") as file:
        if file.tell():
            file.seek(-1, 2)
            if file.read(1) != b"\n":  # a killed run left half a line
                file.write(b"\n")
        file.write(json.dumps({"version": VERSION, **record}, default=str).encode() + b"\n")


def read(paths: Iterable[Path]) -> list[Record]:
    """Every whole line of the files, in order."""
    records = []
    for path in paths:
        if not path.is_file():
            raise SystemExit(f"{path}: no such results file.")
        for line in path.read_text(errors="replace").splitlines():
            try:
                record = json.loads(line)
            except json.JSONDecodeError:
                continue
            if not isinstance(record, dict) or record.get("version") != VERSION:
                raise SystemExit(f"{path} is not a results file of version {VERSION}.")
            records.append(record)
    return records


def latest(records: Iterable[Record]) -> dict[Key, Record]:
    """The last attempt at each case."""
    return {key_of(record): record for record in records if record["kind"] == "case"}


def function_of(case: str) -> str:
    return case.partition("[")[0]
