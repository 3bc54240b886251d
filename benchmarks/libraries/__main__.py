"""Time plain tensor-core kernels beside the CUDA backend and NVIDIA's libraries, and compare their bits.

The exit status is 1 if a kernel fails here, or if the optional passes change a bit of its result.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import backends, sources
from benchmarks.libraries import measuring
from benchmarks.libraries.measuring import Row
from benchmarks.report.table import table


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.libraries", description=__doc__)
    add = parser.add_argument
    add("--sweep", type=int, default=0, metavar="N", help="also N seeded kernels, which have no library as a peer")
    add("--seed", type=int, default=0, help="that of the sweep's first kernel")
    add("--tune", action="store_true", help="also time the nine problems with TILELANG_CUTEDSL_TUNE=1")
    add("--sources", type=Path, default=sources.DEFAULT_FOLDER, metavar="DIR", help="where suites are downloaded")
    add("--out", type=Path, metavar="FILE", help="for the results, as JSON lines")
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(argv)
    backends.prefer_the_installed_plugin()
    arguments.examples = sources.fetch("tilelang", arguments.sources) / "examples"
    with tempfile.TemporaryDirectory() as cache:
        for name in [name for name in os.environ if name.startswith("TILELANG_")]:
            del os.environ[name]
        os.environ.update(TILELANG_CACHE_DIR=cache, TILELANG_PRINT_ON_COMPILATION="0")
        problems = measuring.problems_of(arguments)
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            seconds = list(pool.map(measuring.compile_times, [arguments] * len(problems), range(len(problems))))
        builds = [measuring.built(problem) for problem in problems]
        rows = []
        for problem, kernels, compile_s in zip(problems, builds, seconds, strict=True):
            if arguments.tune and problem.library:
                kernels["tuned"] = measuring.tuned(problem)
            rows.append({"name": problem.name, "flops": problem.flops, "compile_s": compile_s})
            rows[-1] |= measuring.measured(problem, kernels)
            if arguments.out:
                arguments.out.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    print(report(rows))
    return int(not all(row.get("same_bits") for row in rows))


def report(rows: Sequence[Row]) -> str:
    def ratios(chosen: Iterable[Row], key: str, peer: str, own: str) -> list[float]:
        return [row[key][peer] / row[key][own] for row in chosen if {peer, own} <= row.get(key, {}).keys()]

    def summary(label: str, values: Sequence[float]) -> list[Any]:
        return [label, len(values), *(f"{each(values):.2f}x" for each in (statistics.geometric_mean, min, max))]

    nine = [row for row in rows if "library" in row.get("us", {})]
    swept = [row for row in rows if row not in nine]
    columns = [name for name in ("cuda", "ours", "tuned", "library") if all(name in row["us"] for row in nine)]
    speeds = [[row["name"], *(f"{row['flops'] / row['us'][name] / 1e6:.0f}" for name in columns)] for row in nine]
    groups = {
        "The nine, against `cuda`": ratios(nine, "us", "cuda", "ours"),
        "The nine, against the libraries": ratios(nine, "us", "library", "ours"),
        "The nine tuned, against the libraries": ratios(nine, "us", "library", "tuned"),
        "The sweep, against `cuda`": ratios(swept, "us", "cuda", "ours"),
        "Cold compile, against `cuda`": ratios(rows, "compile_s", "cuda", "ours"),
    }
    noises = sorted(value for row in rows for value in row.get("noise", {}).values())
    lines = [
        *table(["TFLOP/s", *columns], speeds),
        *table(
            ["", "Kernels", "Geometric mean", "Worst", "Best"], [summary(*each) for each in groups.items() if each[1]]
        ),
        f"Noise: {statistics.median(noises):.1%} in the median, and {noises[-1]:.1%} at most." if noises else "",
        *(
            f"Under 0.97x: {row['name']}: {x:.2f}x"
            for row in rows
            for x in ratios([row], "us", "cuda", "ours")
            if x < 0.97
        ),
        *(f"FAILED, or other bits: {row['name']}" for row in rows if not row.get("same_bits")),
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    sys.exit(main())
