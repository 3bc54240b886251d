"""What passed, what failed, and which failures count against a backend."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from benchmarks.backends import BACKENDS
from benchmarks.report.table import table
from benchmarks.results import FAILURES, Record, function_of

_COLUMNS = ("passed", "skipped", "failed", "about CUDA C or its adapter", "CUDA fails too")


def regressions(records: Sequence[Record], backends: Collection[str] = BACKENDS) -> list[Record]:
    """Failures that are not about the CUDA backend's internals, and that it is not known to share."""
    return [record for record, column in _judged(records) if column == "failed" and record["backend"] in backends]


def summary(records: Sequence[Record], most_causes: int | None = 20) -> list[str]:
    by_run: dict[tuple[str, str, str], list[tuple[Record, str]]] = defaultdict(list)
    for record, column in _judged(records):
        by_run[record["suite"], record["phase"], record["backend"]].append((record, column))
    rows = []
    for run, judged in sorted(by_run.items()):
        counts = Counter(column for _, column in judged)
        functions = {function_of(record["case"]) for record, _ in judged}
        built = {kernel["key"]: kernel["backend"] for record, _ in judged for kernel in record.get("kernels", ())}
        builders = ", ".join(f"{count} {name}" for name, count in Counter(filter(None, built.values())).most_common())
        seconds = sum(record.get("seconds", 0) for record, _ in judged) / len(judged)
        rows.append([*run, len(functions), *(counts[column] for column in _COLUMNS), builders, f"{seconds:.2f}"])
    header = ["suite", "phase", "backend", "functions", *_COLUMNS, "kernels built by", "worker-s a case"]
    return table(header, rows) + _causes(regressions(records), most_causes)


def excused(records: Sequence[Record]) -> list[str]:
    """Every failure that `regressions` leaves out, with the reason."""
    rows = [
        [record["backend"], record["suite"], record["case"], record.get("about", column), record["error"][:120]]
        for record, column in _judged(records)
        if column in _COLUMNS[3:]
    ]
    return table(["backend", "suite", "case", "why it does not count", "error"], sorted(rows)) if rows else []


def _judged(records: Sequence[Record]) -> list[tuple[Record, str]]:
    on_cuda = {(r["suite"], r["case"]) for r in records if r["backend"] == "cuda" and r["outcome"] in FAILURES}

    def column(record: Record) -> str:
        if record["outcome"] not in FAILURES:
            return str(record["outcome"])
        if record["backend"] == "cuda":
            return "failed"
        if "about" in record:
            return _COLUMNS[3]
        return _COLUMNS[4] if (record["suite"], record["case"]) in on_cuda else "failed"

    return [(record, column(record)) for record in records]


def _causes(failures: Sequence[Record], most: int | None) -> list[str]:
    """Failures grouped by their message, commonest first."""
    causes: dict[tuple[str, str, str], list[Record]] = defaultdict(list)
    for record in failures:
        causes[record["backend"], record["outcome"], re.sub(r"\d+", "0", record["error"])[:70]].append(record)
    lines = []
    for (backend, outcome, _), alike in sorted(causes.items(), key=lambda item: -len(item[1]))[:most]:
        lines.append(f"- {len(alike)} {outcome} on {backend}: {alike[0]['error'][:200]}")
        lines += [f"  - {record['suite']} {record['case'][: most and 130]}" for record in alike[: most and 1]]
    if most is not None and len(causes) > most:
        lines.append(f"- and {len(causes) - most} more causes")
    return [*lines, ""] if lines else []
