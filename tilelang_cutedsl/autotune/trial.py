"""What became of each config."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from tilelang_cutedsl.autotune import keys
from tilelang_cutedsl.autotune.space import Config, SearchSpace
from tilelang_cutedsl.errors import Error

FAILURES = {
    "rejected": "raised an error while the kernel was being defined",
    "compile": "did not compile",
    "resources": "did not fit the GPU",
    "timeout": "ran out of time",
    "execution": "failed on the GPU",
    "mismatch": "gave wrong results",
}
_REASON_CHARACTERS = 1500
_CAUSES_SHOWN = 8


@dataclass
class Trial:
    index: int
    """The config's place in the search space."""
    config: Config
    status: str = "ok"
    """Or a key of FAILURES."""
    reason: str | None = None
    latency_ms: float | None = None
    margin_ms: float | None = None
    """Half the width of the latency's 95% confidence interval."""
    runs: int = 0
    same_as: int | None = None
    """The index of a trial with the same code and launch, which was timed in this one's place."""
    group: int | None = None
    """Trials whose results agree with each other share a number."""

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    def fail(self, status: str, reason: str) -> None:
        self.status, self.reason = status, reason.strip()[:_REASON_CHARACTERS]
        self.latency_ms, self.margin_ms, self.runs = None, None, 0

    def to_json(self) -> dict[str, Any]:
        return {name: keys.normalize(value) for name, value in vars(self).items() if value is not None}

    @classmethod
    def from_json(cls, data: Mapping[str, Any], space: SearchSpace) -> Trial:
        """Raises ValueError, TypeError or LookupError if `data` is damaged."""
        known = {field.name: data[field.name] for field in fields(cls) if field.name in data}
        trial = cls(**{**known, "config": space.at(data["index"])})
        numbers = (trial.latency_ms, trial.margin_ms or 0, trial.runs, trial.same_as or 0, trial.group or 0)
        is_whole = all(isinstance(number, (int, float)) for number in numbers) if trial.ok else trial.status in FAILURES
        if not is_whole or trial.index < 0 or not keys.same(trial.config, data["config"]):
            raise ValueError(f"trial {trial.index} is incomplete, or is not that config of the search space")
        return trial


class CandidateError(Exception):
    """A failure that costs one config only."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class TuningError(Error, RuntimeError):
    """Tuning found no winner."""

    trials: tuple[Trial, ...] = ()


def all_failed(name: str, trials: Iterable[Trial]) -> TuningError:
    trials = tuple(trials)
    if not trials:
        return TuningError(f"Auto-tuning failed: predicate_fn rejected every config of `{name}`")
    error = TuningError(f"Auto-tuning failed: none of the {len(trials)} configs of `{name}` works.\n{causes(trials)}")
    error.trials, error.is_refusal = trials, any(trial.status != "rejected" for trial in trials)
    return error


def causes(trials: Iterable[Trial]) -> str:
    """The failures, grouped by their messages without the numbers, each with an example."""
    groups: dict[tuple[str, str], list[Trial]] = {}
    for trial in sorted(trials, key=lambda trial: trial.index):
        if not trial.ok:
            gist = re.sub(r"\d[\d,.]*", "", str(trial.reason).partition("\n")[0])
            groups.setdefault((trial.status, gist), []).append(trial)
    lines = []
    for example, *others in sorted(groups.values(), key=len, reverse=True)[:_CAUSES_SHOWN]:
        lines.append(f"  {len(others) + 1} {FAILURES[example.status]}, such as {example.config!r}:")
        lines += [f"    {line}" for line in str(example.reason).splitlines()]
    if len(groups) > _CAUSES_SHOWN:
        lines.append(f"  and {len(groups) - _CAUSES_SHOWN} rarer causes")
    return "\n".join(lines)
