"""Kernel speed and compile time, side by side. Every ratio is the peer's time over ours: above 1, we are faster."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from statistics import geometric_mean, median, quantiles

from benchmarks.report.table import number, table
from benchmarks.results import Record, function_of

PEERS = ("cuda", "builtin")
_FP4 = re.compile(r"=e2m1|fp4")


@dataclass(frozen=True)
class Row:
    """One timed call of a case, under each backend that ran it."""

    suite: str
    case: str
    label: str
    us: Mapping[str, float]
    noise: Mapping[str, float]
    gigabytes: float | None
    teraflops: float | None
    multiplies: bool = False
    """Whether it is known to use tensor cores."""

    @property
    def family(self) -> str:
        return f"{self.suite} {PurePosixPath(self.case.partition('::')[0]).stem.removeprefix('test_')}"

    def ratio(self, *peers: str) -> float | None:
        """Against the fastest of `peers`."""
        times = [self.us[peer] for peer in peers if peer in self.us]
        return min(times) / self.us["ours"] if times and "ours" in self.us else None

    def rate(self, backend: str) -> float | None:
        return self.gigabytes / self.us[backend] * 1e6 if self.gigabytes and backend in self.us else None


def rows_of(records: Sequence[Record]) -> list[Row]:
    found: dict[tuple[str, str, int], dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        if record["phase"] in ("time", "tuned") and record["outcome"] == "passed":
            backend = "tuned" if record["phase"] == "tuned" else record["backend"]
            for index, timing in enumerate(record.get("timings", ())):
                if "label" in timing:  # the others time a reference
                    for name, each in {backend: timing, **timing.get("peers", {})}.items():
                        found[record["suite"], record["case"], index][name].append({**timing, **each})
    rows = []
    for (suite, case, _), by_backend in sorted(found.items()):
        timings = [timing for repeats in by_backend.values() for timing in repeats]
        if len({timing["method"] for timing in timings}) > 1:
            continue  # events add microseconds that CUPTI does not count
        us = {backend: median(timing["us"] for timing in repeats) for backend, repeats in by_backend.items()}
        noise = {backend: _noise(repeats) for backend, repeats in by_backend.items()}
        gigabytes = timings[0]["gb_per_s"] and timings[0]["gb_per_s"] * timings[0]["us"] / 1e6
        teraflops = timings[0].get("tflops", 0) * timings[0]["us"] / 1e6
        label, multiplies = timings[0]["label"], timings[0].get("multiplies", False)
        rows.append(Row(suite, case, label, us, noise, gigabytes, teraflops, multiplies))
    return rows


def _noise(repeats: Sequence[Record]) -> float:
    times = [timing["us"] for timing in repeats]
    return float((max(times) - min(times)) / median(times) if len(times) > 1 else repeats[0]["noise"])


def mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value]
    return geometric_mean(known) if known else None


def overall(rows: Sequence[Row]) -> list[str]:
    lines = []
    subsets = {"all": rows, "FP4": [row for row in rows if _FP4.search(row.case)]}
    for name, subset in subsets.items():
        for peers in (("cuda",), ("builtin",), PEERS):
            compared = [row for row in subset if all(row.ratio(peer) for peer in peers)]
            if ratios := [ratio for row in compared if (ratio := row.ratio(*peers))]:
                functions = {(row.suite, function_of(row.case)) for row in compared}
                against = peers[0] if len(peers) == 1 else "the better of the two"
                spread = [f"{value:.3f}x" for value in (geometric_mean(ratios), min(ratios), max(ratios))]
                under = [sum(ratio < bound for ratio in ratios) for bound in (0.97, 0.90)]
                lines.append([name, against, len(ratios), len(functions), *spread, *under])
    header = ["cases", "against", "timings", "functions", "geometric mean", "worst", "best", "< 0.97x", "< 0.90x"]
    noises = [noise for row in rows for noise in row.noise.values()]
    high = quantiles(noises, n=20, method="inclusive")[-1] if len(noises) > 1 else noises[0]
    return [*table(header, lines), f"Noise of a repeat: median {median(noises):.1%}, 95th percentile {high:.1%}.", ""]


def tuned(rows: Sequence[Row]) -> list[str]:
    """The default build's time over that with TILELANG_CUTEDSL_TUNE=1."""
    gains = [(row.us["ours"] / row.us["tuned"], row) for row in rows if {"ours", "tuned"} <= row.us.keys()]
    if not gains:
        return []
    gains.sort(key=lambda pair: -pair[0])
    ratios = [gain for gain, _ in gains]
    spread = [f"{value:.3f}x" for value in (geometric_mean(ratios), ratios[-1], ratios[0])]
    changed = [[f"{gain:.3f}x", row.family, row.label] for gain, row in gains if abs(gain - 1) > 0.03]
    return [
        *table(["timings", "geometric mean", "worst", "best"], [[len(ratios), *spread]]),
        *(table(["over the default", "family", "timing"], changed) if changed else []),
    ]


def by_family(rows: Sequence[Row]) -> dict[str, list[Row]]:
    families = defaultdict(list)
    for row in rows:
        families[row.family].append(row)
    return families


def families(rows: Sequence[Row], copy_rate: float | None) -> list[str]:
    lines = []
    for family, members in by_family(rows).items():
        # GB/s are only comparable over the same cases.
        paired = [row for row in members if row.ratio("cuda")] or members
        ratios = [number(mean([row.ratio(peer) for row in members]), ".2f", "x") for peer in PEERS]
        ours, cuda = (mean([row.rate(backend) for row in paired]) for backend in ("ours", "cuda"))
        share = ours / copy_rate if ours and copy_rate else None
        lines.append([family, len(members), *ratios, number(ours, ".0f"), number(cuda, ".0f"), number(share, ".0%")])
    return table(["family", "timings", "vs cuda", "vs builtin", "our GB/s", "cuda GB/s", "ours / copy rate"], lines)


def cases(rows: Sequence[Row], most: int | None) -> list[str]:
    """Cases from the slowest, against the better peer, upwards."""
    lines = [
        [
            number(row.ratio(*PEERS), ".3f", "x"),
            *(number(row.us.get(backend), ".2f") for backend in ("ours", *PEERS)),
            _throughput(row),
            f"{max(row.noise.values()):.1%}",
            f"{row.suite} {row.label} {row.case.partition('::')[2].partition('[')[2].removesuffix(']')}",
        ]
        for row in sorted(rows, key=lambda row: row.ratio(*PEERS) or float("inf"))[:most]
    ]
    return table(["ratio", "our us", "cuda us", "builtin us", "our rate", "noise", "case"], lines)


def _throughput(row: Row) -> str:
    if row.teraflops and "ours" in row.us:
        return f"{row.teraflops / row.us['ours'] * 1e6:.0f} TFLOP/s"
    return number(row.rate("ours"), ".0f", " GB/s")


def first_compiles(records: Sequence[Record]) -> dict[tuple[str, str], dict[str, Record]]:
    """The kernels that were in no cache, by suite and backend, and then by key."""
    found: dict[tuple[str, str], dict[str, Record]] = defaultdict(dict)
    for record in records:
        for kernel in record.get("kernels", ()):
            if "compile_s" in kernel and kernel["backend"] == record["backend"]:
                found[record["suite"], record["backend"]].setdefault(kernel["key"], kernel)
    return found


def cold_compiles(records: Sequence[Record]) -> list[str]:
    found, lines = first_compiles(records), []
    for (suite, backend), kernels in sorted(found.items()):
        ours = found.get((suite, "ours"), {}) if backend != "ours" else {}
        ratios = [cold_s(kernel) / cold_s(ours[key]) for key, kernel in kernels.items() if key in ours]
        seconds = median(map(cold_s, kernels.values()))
        share = median(kernel["lowering_s"] / cold_s(kernel) for kernel in kernels.values())
        ratio = f"{median(ratios):.2f}x over {len(ratios)} kernels" if ratios else "-"
        lines.append([suite, backend, len(kernels), f"{seconds:.2f}", f"{share:.0%}", ratio])
    return (
        table(["suite", "backend", "kernels", "median s", "lowering", "median ratio to ours"], lines) if lines else []
    )


def cold_s(kernel: Record) -> float:
    """Seconds from PrimFunc to the end of the first launch call."""
    return float(kernel["compile_s"] + kernel.get("first_launch_s", 0))
