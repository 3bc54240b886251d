"""A tuning's result, and how it is shown."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tilelang_cutedsl.autotune.space import Config
from tilelang_cutedsl.autotune.trial import Trial
from tilelang_cutedsl.errors import SetupError

_REASON_COLUMNS = 140
_BARS = 40


@dataclass
class Result:
    name: str
    config: Config
    """The winner."""
    latency_ms: float | None
    reference_ms: float | None
    trials: list[Trial] = field(repr=False)
    """The winner, then the other working configs by speed, then the failures."""
    cached: bool
    """Whether it came from a record, with nothing measured now."""
    path: Path | None = None
    """Of the record."""
    seconds: float = 0.0
    transport: str | None = None
    """How tensors reached the measuring process."""
    kernel: Any = field(default=None, repr=False)
    output: Any = field(default=None, repr=False)
    """What the winner returned, if it was launched."""

    def summary(self) -> str:
        working = sum(trial.ok for trial in self.trials)
        took = "from its record" if self.cached else f"in {self.seconds:.1f} s"
        speed = f" takes {self.latency_ms * 1e3:.2f} us" if self.latency_ms else ""
        return f"Tuned `{self.name}` {took}: {self.config!r}{speed}; {working} of {len(self.trials)} configs work"

    def table(self) -> str:
        rows = [("", "time (us)", "+/-", "vs best", "runs", "config")]
        for place, trial in enumerate(self.trials, 1):
            if trial.latency_ms is None:
                reason = str(trial.reason).partition("\n")[0][:_REASON_COLUMNS]
                rows.append(("", trial.status, "", "", "", f"{trial.config}  ({_printable(reason)})"))
                continue
            ratio = f"{trial.latency_ms / self.latency_ms:.2f}x" if self.latency_ms else ""
            runs = str(trial.runs) if trial.same_as is None else "twin"
            times = f"{trial.latency_ms * 1e3:.2f}", f"{(trial.margin_ms or 0) * 1e3:.2f}"
            rows.append((str(place), *times, ratio, runs, str(trial.config)))
        widths = [max(len(row[column]) for row in rows) for column in range(5)]
        lines = ("  ".join([*map(str.rjust, row[:5], widths), row[5]]) for row in rows)
        return "\n".join([self.summary(), *lines])

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Save a bar chart of the fastest configs, in the format that the file's suffix names."""
        try:
            from matplotlib.figure import Figure
        except ImportError:
            raise SetupError("a plot needs matplotlib. Run: pip install 'tilelang-cutedsl[plot]'") from None
        shown = [trial for trial in self.trials if trial.ok][:_BARS][::-1]
        figure = Figure(figsize=(10, 1.2 + 0.28 * len(shown)), layout="constrained")
        axes = figure.subplots()
        axes.barh(
            range(len(shown)),
            [(trial.latency_ms or 0) * 1e3 for trial in shown],
            xerr=[(trial.margin_ms or 0) * 1e3 for trial in shown],
            color=["tab:green" if trial.config == self.config else "tab:gray" for trial in shown],
        )
        axes.set_yticks(range(len(shown)), [str(trial.config) for trial in shown], fontsize=8, parse_math=False)
        axes.set_xlabel("microseconds, from a cold L2 (95% margins)")
        axes.set_title(self.name, parse_math=False)
        figure.savefig(path)


def ranked(trials: Iterable[Trial], winner: int | None) -> list[Trial]:
    return sorted(trials, key=lambda t: (t.index != winner, t.latency_ms or math.inf, t.same_as is not None, t.index))


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
