"""Each kernel's bandwidth against its size, under the two limits of one that memory bounds."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tilelang_cutedsl.cli.profile.rows import Card, Row

_MOST_NAMED = 10


def save(rows: Sequence[Row], card: Card, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 6), layout="constrained")
    axes = figure.subplots()
    sizes = [row.size / row.sized_launches for row in rows]
    ridge = card.copy_rate * card.floor_us * 1e3
    corners = [min(*sizes, ridge) / 2, ridge, max(*sizes, ridge) * 2]
    roof = [min(card.copy_rate, size / card.floor_us / 1e3) for size in corners]
    axes.loglog(corners, roof, color="black", label=f"{card.floor_us:.1f} us, and {card.copy_rate:,.0f} GB/s")
    total = sum(row.us for row in rows)
    for place, (row, size) in enumerate(zip(rows, sizes, strict=True)):
        looks = {"label": f" {row.name[:48]}"} if place < _MOST_NAMED else {"color": "lightgray"}
        axes.scatter(size, row.rate or 0, s=20 + 600 * row.us / total, alpha=0.8, **looks)  # type: ignore[arg-type]
    axes.set(xlabel="bytes in a launch's tensors", ylabel="GB/s", title=f"{card.name}: a larger dot takes more time")
    for text in figure.legend(loc="outside right upper", fontsize=8, markerscale=0.6).get_texts():
        text.set_parse_math(False)
    figure.savefig(path)
