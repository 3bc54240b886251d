"""Compare the backends in the suite runner's results, as Markdown."""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from benchmarks import results
from benchmarks.report import outcomes, plot, speed, stacks
from benchmarks.report.table import number, table
from benchmarks.results import Record

WORST_CASES = 12


def render(records: Sequence[Record], full: bool) -> str:
    cases = list(results.latest(records).values())
    rows = speed.rows_of(cases)
    sections = {
        "Outcomes": outcomes.summary(cases, None if full else 20),
        "Failures that do not count": outcomes.excused(cases) if full else [],
        "Stacks": stacks.render(records),
        "Wall time": _wall_times(records),
        # Every attempt, because a retry finds its kernels in the cache.
        "Cold compile": speed.cold_compiles([record for record in records if record["kind"] == "case"]),
    }
    if rows:
        rates = [record["gb_per_s"] for record in records if record["kind"] == "copy"]
        rate = median(rates) if rates else None
        sections["Kernel speed"] = speed.overall(rows)
        sections["With TILELANG_CUTEDSL_TUNE=1"] = speed.tuned(rows)
        sections["Families"] = [f"Copy rate: {number(rate, '.0f', ' GB/s')}.", "", *speed.families(rows, rate)]
        sections["Cases" if full else "Worst cases"] = speed.cases(rows, None if full else WORST_CASES)
    body = [line for title, lines in sections.items() if lines for line in (f"## {title}", "", *lines)]
    return "\n".join([f"# Results on {_card(records)}", "", *body])


def _card(records: Sequence[Record]) -> str:
    return " and ".join(sorted({record["card"] for record in records if record.get("card")})) or "no GPU"


def _wall_times(records: Sequence[Record]) -> list[str]:
    seconds: dict[tuple[str, str, int], float] = defaultdict(float)
    for record in records:
        if record["kind"] == "pass":
            seconds[record["phase"], ", ".join(record["backends"]), record["workers"]] += record["seconds"]
    rows = [[*run, f"{total:.0f}"] for run, total in seconds.items()]
    return table(["phase", "backends", "workers", "seconds"], rows) if rows else []


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="where a case is in several files, the last one counts")
    parser.add_argument("--full", action="store_true", help="list every failure and every timed case")
    parser.add_argument("--stacks", action="store_true", help="only the tables of docs/stacks.md")
    parser.add_argument("--plot", type=Path, metavar="IMAGE", help="also draw the families' speeds (.png, .svg)")
    arguments = parser.parse_args(argv)
    records = results.read(arguments.results)
    print("\n".join(stacks.render(records)) if arguments.stacks else render(records, arguments.full))
    if arguments.plot:
        plot.save(speed.rows_of(list(results.latest(records).values())), _card(records), arguments.plot)


if __name__ == "__main__":
    main()
