"""Racing: slow candidates get a few runs, and close ones as many as it takes to tell them apart."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

_TRIMMED = 0.2
_Z_95 = 1.96
_WORTH_RACING = 1.15
_EVENT_JITTER_MS = 0.001
_TOO_CLOSE_TO_MATTER = 0.003
_DRIFT = 0.01
"""Clocks wander by about this much between batches, which the spread within batches does not show."""
_BATCH_MS, _OVERHEAD_MS, _LARGEST_BATCH = 2.0, 0.1, 12
_FEWEST_ROUNDS = 3
_SECONDS = 0.8


class Estimate(NamedTuple):
    ms: float
    margin_ms: float
    runs: int


def estimate(samples: Sequence[float]) -> Estimate:
    """The trimmed mean, which interruptions do not move, and its 95% margin."""
    ordered, count = sorted(samples), len(samples)
    cut = int(count * _TRIMMED)
    kept = ordered[cut : count - cut]
    if count == 1:
        return Estimate(kept[0], kept[0], 1)
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    error = statistics.stdev(winsorised) * math.sqrt(count) / len(kept)
    return Estimate(statistics.fmean(kept), _Z_95 * error, count)


def first_runs(seconds: float) -> int:
    """How often to time a newcomer whose first run took this long, loading included."""
    return 5 if seconds < 0.02 else 2 if seconds < 0.5 else 1


def contenders(fastest_ms: Mapping[int, float]) -> list[int]:
    """Judged by each one's fastest run, since compiles were competing for the host when they were first timed."""
    bar = min(fastest_ms.values()) * _WORTH_RACING + _EVENT_JITTER_MS
    return sorted((index for index, ms in fastest_ms.items() if ms <= bar), key=fastest_ms.__getitem__)


def run(
    expected_ms: Mapping[int, float], measure: Callable[[int, int], Sequence[float] | None], most_runs: int
) -> tuple[list[int], dict[int, Estimate]]:
    """The finalists, fastest first, and everyone's estimate. `measure(index, runs)` gives None for a failure.

    Candidates take turns in small batches, so that they all meet the same clocks and temperature.
    """
    samples: dict[int, list[float]] = {index: [] for index in expected_ms}
    estimates: dict[int, Estimate] = {}
    racing, deadline = list(expected_ms), time.monotonic() + _SECONDS
    batch = max(1, min(int(_BATCH_MS / (min(expected_ms.values()) + _OVERHEAD_MS)), _LARGEST_BATCH))
    rounds = 0
    while True:
        rounds += 1
        for index in racing if rounds % 2 else reversed(racing):
            if (more := measure(index, batch)) is None:
                estimates.pop(index, None)
            else:
                samples[index] += more
                estimates[index] = estimate(samples[index])
        racing = sorted((index for index in racing if index in estimates), key=lambda index: estimates[index].ms)
        if not racing:
            return [], estimates
        best = estimates[racing[0]]
        if best.runs >= 2 * batch >= 4 or rounds >= _FEWEST_ROUNDS:
            racing = [index for index in racing if not clearly_slower(estimates[index], best)]
        is_settled = len(racing) == 1 or all(estimates[i].margin_ms <= _TOO_CLOSE_TO_MATTER * best.ms for i in racing)
        if (rounds >= _FEWEST_ROUNDS and (is_settled or best.runs >= most_runs)) or time.monotonic() > deadline:
            return racing, estimates


def clearly_slower(one: Estimate, other: Estimate) -> bool:
    return one.ms - one.margin_ms > other.ms * (1 + _DRIFT) + other.margin_ms
