"""A picture of each kernel family's speed against the CUDA backend."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from benchmarks.report.speed import Row, by_family, mean


def save(rows: Sequence[Row], card: str, path: Path) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise SystemExit("--plot needs matplotlib: pip install matplotlib") from None

    compared = by_family([row for row in rows if row.ratio("cuda")])
    if not compared:
        raise SystemExit("--plot needs cases that were timed under both ours and cuda.")
    ratios = {family: [row.ratio("cuda") or 0.0 for row in members] for family, members in compared.items()}
    means = {family: mean(values) or 0.0 for family, values in ratios.items()}
    names = sorted(means, key=means.__getitem__)
    figure = Figure(figsize=(8, 1.2 + 0.13 * len(names)), layout="constrained")
    axes = figure.subplots()
    axes.barh(range(len(names)), [means[name] - 1 for name in names], left=1, color="#8fbfe0", label="geometric mean")
    points = [(ratio, place) for place, name in enumerate(names) for ratio in ratios[name]]
    axes.scatter(*zip(*points, strict=True), s=6, color="#1d3557", label="one case", zorder=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(names)), names, fontsize=7, parse_math=False)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_ylim(-1, len(names))
    axes.set_xlabel(f"Speed relative to TileLang's CUDA backend\n{card}")
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=130)
