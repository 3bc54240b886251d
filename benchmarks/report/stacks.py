"""The tables of docs/stacks.md: how far each stack's kernels agree with the CUDA backend's, and at what cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from statistics import geometric_mean, median

from benchmarks import results
from benchmarks.report import speed
from benchmarks.report.table import table
from benchmarks.results import DIFFERS, NO_EVIDENCE, REHEARSED, SAME_BITS, WITHIN_TOLERANCE, Record

_WORST_FIRST = (DIFFERS, NO_EVIDENCE, WITHIN_TOLERANCE, SAME_BITS, REHEARSED)
_MOST_NAMED = 10
_SLOWER = 0.97


def render(records: Sequence[Record]) -> list[str]:
    sites = {record["suite"]: record["sites"] for record in records if record["kind"] == "sites"}
    if not sites:
        return []
    cases = [case for case in results.latest(records).values() if case["suite"] in sites]
    agreement, notes = [], []
    for suite, functions in sites.items():
        ours = [case for case in cases if (case["suite"], case["backend"]) == (suite, "ours")]
        verdicts = _verdicts(ours)
        counts = Counter(verdicts.values())
        releases = ", ".join(sorted({case["tilelang"] for case in ours if "tilelang" in case}))
        agreeing = [counts[SAME_BITS], counts[WITHIN_TOLERANCE]]
        agreement.append(
            [suite, releases, len(functions), len(verdicts), *agreeing, counts[DIFFERS] + counts[NO_EVIDENCE]]
        )
        missed = [
            f"`{name}` ({place.rpartition('/')[2]})" for place, name in functions.items() if place not in verdicts
        ]
        if 0 < len(missed) <= _MOST_NAMED:
            notes += [f"Not reached in {suite}: {', '.join(missed)}.", ""]
    header = [
        "Suite",
        "TileLang",
        "Kernels in its source",
        "Reached",
        "Bit for bit",
        "Within tolerance",
        "Not agreeing",
    ]
    return [*table(header, agreement), *notes, *_cold_starts(records, list(sites)), *_speeds(cases, list(sites))]


def _verdicts(cases: Sequence[Record]) -> dict[str, str]:
    """The worst of each site's launches. One that wrote nothing is no evidence either way."""
    launches = [launch for case in cases for launch in case.get("launches", ()) if launch["verdict"] in _WORST_FIRST]
    launches.sort(key=lambda launch: _WORST_FIRST.index(launch["verdict"]), reverse=True)
    return {place: launch["verdict"] for launch in launches for place in launch["sites"]}


def _cold_starts(records: Sequence[Record], suites: Sequence[str]) -> list[str]:
    found, rows = speed.first_compiles([record for record in records if record["kind"] == "case"]), []
    for suite in suites:
        both = found[suite, "ours"].keys() & found[suite, "cuda"].keys()
        ours, cuda = ([speed.cold_s(found[suite, backend][key]) for key in both] for backend in ("ours", "cuda"))
        if both:
            seconds = [f"{value:.1f} s" for value in (median(ours), median(cuda), sum(ours), sum(cuda))]
            rows.append([suite, len(both), *seconds, f"{sum(cuda) / sum(ours):.1f}x"])
    header = [
        "Cold start",
        "Compiles",
        "Median, `ours`",
        "Median, `cuda`",
        "Sum, `ours`",
        "Sum, `cuda`",
        "Ratio of sums",
    ]
    return table(header, rows) if rows else []


def _speeds(cases: Sequence[Record], suites: Sequence[str]) -> list[str]:
    timed = [(ratio, row) for row in speed.rows_of(cases) if (ratio := row.ratio("cuda"))]
    rows = []
    groups = {suite: [ratio for ratio, row in timed if row.suite == suite] for suite in suites}
    groups["Those on tensor cores"] = [ratio for ratio, row in timed if row.multiplies]
    for name, ratios in groups.items():
        if ratios:
            spread = [f"{summary(ratios):.2f}x" for summary in (geometric_mean, median, min, max)]
            rows.append([name, len(ratios), *spread])
    slower = [
        [f"{row.suite} `{row.label}`", f"{row.us['ours']:.1f} us", f"{row.us['cuda']:.1f} us", f"{ratio:.2f}x"]
        for ratio, row in sorted(timed, key=lambda pair: pair[0])
        if ratio < _SLOWER
    ]
    return [
        *(table(["Kernel speed", "Timings", "Geometric mean", "Median", "Worst", "Best"], rows) if rows else []),
        *(table([f"Under {_SLOWER}x", "`ours`", "`cuda`", "Ratio"], slower) if slower else []),
    ]
