"""Which config to try next."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterable, Iterator
from typing import Any

from tilelang_cutedsl.autotune.space import SearchSpace
from tilelang_cutedsl.autotune.task import Settings
from tilelang_cutedsl.autotune.trial import Trial
from tilelang_cutedsl.errors import SetupError

_LARGEST_SHUFFLE = 100_000
_MODEL_TRIALS = 100
_ASKS_PER_PROPOSAL = 30


class Search:
    """Proposes indices in a given order, up to `limit` of them, and never one twice."""

    lookahead = 2
    """Candidates under way for each compile worker."""

    def __init__(self, order: Iterable[int], limit: int) -> None:
        self.limit = limit
        self._order = iter(order)
        self._seen: set[int] = set()
        self._used = 0

    def propose(self) -> int | None:
        """None when there is nothing to try, at least until another report."""
        index = self._next() if self._used < self.limit else None
        if index is not None:
            self._seen.add(index)
            self._used += 1
        return index

    def report(self, trial: Trial) -> None:
        """Also takes the trials of an earlier run."""
        self._used += trial.index not in self._seen
        self._seen.add(trial.index)

    def withdraw(self, index: int) -> None:
        """The predicate refused it, so it does not count."""
        self._used -= 1

    def _next(self) -> int | None:
        return next((index for index in self._order if index not in self._seen), None)


class _OneAtATime(Search):
    """The first config, then each change of one parameter, then all the changes that helped together."""

    def __init__(self, space: SearchSpace, limit: int | None) -> None:
        self._space, self._first = space, space.at(0)
        changes = [{**self._first, name: value} for name, values in space.axes.items() for value in values]
        found = (space.index_of(config) for config in (self._first, *changes))
        self._singles = list(dict.fromkeys(index for index in found if index is not None))
        self._latencies: dict[int, float] = {}
        super().__init__(self._singles, limit or len(self._singles) + 1)

    def report(self, trial: Trial) -> None:
        super().report(trial)
        self._latencies[trial.index] = trial.latency_ms or math.inf

    def withdraw(self, index: int) -> None:
        super().withdraw(index)
        self._latencies[index] = math.inf

    def _next(self) -> int | None:
        if (index := super()._next()) is not None or not self._latencies.keys() >= {*self._singles}:
            return index
        combined = dict(self._first)
        for single in sorted(self._singles, key=self._latencies.__getitem__, reverse=True):
            if self._latencies[single] < self._latencies[0]:
                combined.update((k, v) for k, v in self._space.at(single).items() if v != self._first.get(k))
        index = self._space.index_of(combined)
        return None if index in self._seen else index


class _Model(Search):
    """Optuna's tree-structured Parzen estimator. Where it only repeats itself, a random config takes its turn."""

    lookahead = 1

    def __init__(self, space: SearchSpace, order: Iterable[int], limit: int, seed: int, share: tuple[int, int]) -> None:
        super().__init__(order, limit)
        try:
            import optuna
        except ImportError:
            raise SetupError("strategy='model' needs Optuna. Run: pip install 'tilelang-cutedsl[optuna]'") from None
        self._optuna, self._space, self._share = optuna, space, share
        self._axes: dict[str, list[Any]] = {}
        self._distributions: dict[str, Any] = {}
        for name, values in space.axes.items():
            if all(type(value) in (int, float) for value in values):  # Neighbouring numbers behave alike.
                self._axes[name] = sorted(values)
                self._distributions[name] = optuna.distributions.IntDistribution(0, len(values) - 1)
            else:
                self._axes[name] = values
                self._distributions[name] = optuna.distributions.CategoricalDistribution(range(len(values)))
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed + share[0]))
        optuna.logging.set_verbosity(verbosity)

    def report(self, trial: Trial) -> None:
        super().report(trial)
        self._tell(trial.index, trial.latency_ms or math.inf)

    def withdraw(self, index: int) -> None:
        super().withdraw(index)
        self._tell(index, math.inf)

    def _tell(self, index: int, latency: float) -> None:
        positions = {name: self._axes[name].index(value) for name, value in self._space.at(index).items()}
        distributions = {name: self._distributions[name] for name in positions}
        self._study.add_trial(
            self._optuna.trial.create_trial(params=positions, distributions=distributions, value=latency)
        )

    def _next(self) -> int | None:
        rank, ranks = self._share
        for _ in range(_ASKS_PER_PROPOSAL):
            asked = self._study.ask(self._distributions)
            self._study.tell(asked, state=self._optuna.trial.TrialState.FAIL)  # The model ignores these.
            index = self._space.index_of({name: self._axes[name][at] for name, at in asked.params.items()})
            if index is not None and index not in self._seen and index % ranks == rank:
                return index
        return super()._next()


def over_space(space: SearchSpace, settings: Settings, rank: int = 0, ranks: int = 1) -> Search:
    """This rank's share of the search."""
    if settings.strategy == "one_at_a_time":
        return _OneAtATime(space, settings.max_iter) if rank == 0 else Search((), 0)
    size = len(space)
    unlimited = size if settings.strategy == "random" or settings.budget else _MODEL_TRIALS
    wanted = min(settings.max_iter or unlimited, size)
    limit = len(range(rank, wanted, ranks))
    mine = range(rank, size, ranks)
    if wanted == size and settings.budget is None:
        return Search(mine, limit)
    # The first config is often the author's choice, and breaks a tie between results.
    order = itertools.chain(mine[:1], _shuffled(mine, settings.seed))
    if settings.strategy == "model":
        return _Model(space, order, limit, settings.seed, (rank, ranks))
    return Search(order, limit)


def over_pinned(space: SearchSpace, rank: int = 0, ranks: int = 1) -> Search:
    mine = range(len(space), len(space) + len(space.pinned))[rank::ranks]
    return Search(mine, len(mine))


def _shuffled(indices: range, seed: int) -> Iterator[int]:
    generator = random.Random(seed)
    if len(indices) > _LARGEST_SHUFFLE:
        yield from (generator.choice(indices) for _ in indices)
        yield from indices
    else:
        yield from generator.sample(indices, len(indices))
