"""Time plain tensor-core kernels beside the CUDA backend and NVIDIA's libraries, and compare their bits.

The exit status is 1 if a kernel fails here, or if the optional passes change a bit of its result.
"""

from __future__ import annotations

import argparse
import functools
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks import backends, sources
from benchmarks.report.table import table

if TYPE_CHECKING:
    from benchmarks.libraries.problems import Problem

Row = dict[str, Any]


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
        problems = _problems(arguments)
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            seconds = list(pool.map(_compile_times, [arguments] * len(problems), range(len(problems))))
        builds = [_built(problem) for problem in problems]
        rows = []
        for problem, kernels, compile_s in zip(problems, builds, seconds, strict=True):
            if arguments.tune and problem.library:
                kernels["tuned"] = _tuned(problem)
            rows.append({"name": problem.name, "flops": problem.flops, "compile_s": compile_s})
            rows[-1] |= _measured(problem, kernels)
            if arguments.out:
                arguments.out.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    print(report(rows))
    return int(not all(row.get("same_bits") for row in rows))


def _problems(arguments: argparse.Namespace) -> list[Problem]:
    from benchmarks.libraries import problems  # TileLang reads its variables when it is imported.

    return [*problems.with_libraries(arguments.examples), *problems.swept(arguments.sweep, arguments.seed)]


def _compile_times(arguments: argparse.Namespace, number: int) -> dict[str, float]:
    """It fills the cache."""
    seconds: dict[str, float] = {}
    _built(_problems(arguments)[number], seconds)
    return seconds


def _built(problem: Problem, seconds: dict[str, float] | None = None) -> dict[str, Any]:
    import tilelang

    import tilelang_cutedsl

    compilers: dict[str, Callable[..., Any]] = {
        "cuda": functools.partial(tilelang.compile, target="cuda"),
        "ours": tilelang_cutedsl.compile,
        "plain": functools.partial(tilelang_cutedsl.compile, compile_flags="--cutedsl-no-optional"),
    }
    kernels, program = {}, problem.program()
    for name, compile in compilers.items():
        started = time.perf_counter()
        try:
            kernels[name] = compile(program, **problem.settings)
        except Exception as error:
            print(f"{problem.name}: {name}: {error}"[:500], file=sys.stderr)
        else:
            ({} if seconds is None else seconds)[name] = time.perf_counter() - started
    return kernels


def _tuned(problem: Problem) -> Any:
    import tilelang

    import tilelang_cutedsl

    os.environ["TILELANG_CUTEDSL_TUNE"] = "1"
    tilelang_cutedsl.enable()
    return tilelang.compile(problem.program(), target="cutedsl", **problem.settings)


def _measured(problem: Problem, kernels: dict[str, Any]) -> Row:
    import torch

    from benchmarks import timer

    torch.manual_seed(0)
    tensors, results = problem.arguments(), {}
    for name, kernel in kernels.items():
        last = tensors[-1].clone()
        returned = kernel(*tensors[:-1], last)
        results[name] = (returned if isinstance(returned, torch.Tensor) else last).view(torch.uint8)
    if "ours" not in results or "plain" not in results:
        return {}
    same = {name: torch.equal(result, results["plain"]) for name, result in results.items()}
    calls = {name: lambda kernel=kernel: kernel(*tensors) for name, kernel in kernels.items() if name != "plain"}
    calls |= {"library": problem.library(*tensors)} if problem.library else {}
    us, noise = timer.side_by_side(calls)
    passes = kernels["ours"].artifact.summary.applied_passes
    same_bits = same["ours"] and same.get("tuned", True)
    return {"us": us, "noise": noise, "same_bits": same_bits, "same_as_cuda": same.get("cuda"), "passes": passes}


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
