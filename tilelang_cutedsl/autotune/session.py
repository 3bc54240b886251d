"""One search: candidates compile in a pool while the finished ones are checked and timed."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import json
import time
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import Any

from tilelang_cutedsl import options
from tilelang_cutedsl.artifact import Artifact
from tilelang_cutedsl.autotune import limits, race
from tilelang_cutedsl.autotune.check import Agreement, Reference, Results
from tilelang_cutedsl.autotune.measure.arguments import Arguments
from tilelang_cutedsl.autotune.measure.card import Card
from tilelang_cutedsl.autotune.measure.client import Bench, written_views
from tilelang_cutedsl.autotune.search import Search
from tilelang_cutedsl.autotune.task import Candidate, Task
from tilelang_cutedsl.autotune.trial import CandidateError, Trial, causes
from tilelang_cutedsl.driver import sources
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.errors import BackendWarning, CompileError, SetupError
from tilelang_cutedsl.runtime.signature import read_parameters
from tilelang_cutedsl.toolchain.forked import ForkedPool
from tilelang_cutedsl.toolchain.pool import JobError

_pool = ForkedPool()
_CLOSE_ENOUGH_TO_RERUN, _MOST_RERUNS = 1.1, 4


@dataclass
class Entry:
    """A candidate that ran in this session."""

    candidate: Candidate
    artifact: Artifact
    seconds: float
    """Of a run, with everything around it."""
    fastest_ms: float


@contextlib.contextmanager
def opened(task: Task, card: Card, observe: Callable[[Session, Trial], None]) -> Iterator[Session]:
    """The measuring process starts first, and is ready by the time that anything has compiled."""
    with contextlib.ExitStack() as stack:
        bench = stack.enter_context(contextlib.closing(Bench(card, task.settings.timeout)))
        threads = ThreadPoolExecutor(options.worker_count(), "tilelang-cutedsl")
        stack.enter_context(_pool.opened())
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)
        yield Session(task, card, bench, threads, observe)


class Session:
    """The user's callbacks all run in the calling thread."""

    def __init__(
        self,
        task: Task,
        card: Card,
        bench: Bench,
        threads: ThreadPoolExecutor,
        observe: Callable[[Session, Trial], None],
    ) -> None:
        self._task, self._settings, self._card = task, task.settings, card
        self._threads, self._observe = threads, observe
        self.bench = bench
        self.trials: dict[int, Trial] = {}
        self.entries: dict[int, Entry] = {}
        self.found: dict[Program, sources.Found] = {}
        """Where each candidate's kernel came from."""
        self.is_adopting = False
        self._first_with_code: dict[bytes, tuple[int, list[Any]]] = {}
        self._reference = Reference(task.settings, card) if task.settings.ref_prog else None
        self._agreement = Agreement(task.settings, exact=task.defends_default)
        self._deadline = time.monotonic() + (task.settings.budget or float("inf"))

    def explore(self, search: Search, within_budget: bool = True) -> None:
        pending: dict[Future[Artifact], tuple[int, Candidate]] = {}
        while not (within_budget and self.is_out_of_time()):
            has_room = len(pending) < search.lookahead * options.worker_count()
            if has_room and (index := search.propose()) is not None:
                if candidate := self._prepare(index, search):
                    pending[self._threads.submit(self._compile, candidate.program)] = index, candidate
            elif not pending:
                return
            elif done := wait(pending, 0.1, FIRST_COMPLETED).done:
                future = min(done, key=lambda future: pending[future][0])
                index, candidate = pending.pop(future)
                with self._attempt(index, search) as trial:
                    self._measure(trial, candidate, future.result())
        for future in pending:
            future.cancel()

    def adopt(self, trials: Iterable[Trial]) -> None:
        """Take in the trials of another rank or an interrupted run. Only those that could win are run again."""
        groups = _by_group(trial for trial in trials if trial.index not in self.trials)
        self.trials.update((trial.index, trial) for group in groups for trial in group if not trial.ok)
        groups = [group for group in groups if group[0].ok]
        reruns = [finalists(group) or [group[0].index] for group in groups]
        self.is_adopting = True
        self._run_all([index for chosen in reruns for index in chosen])
        for group, chosen in zip(groups, reruns, strict=True):
            # The others agreed with these where they ran, so they vote with them here.
            leader = next((self.trials[i] for i in chosen if i in self.trials and self.trials[i].ok), None)
            others = [trial for trial in group if trial.index not in chosen]
            if leader is None:
                self._run_all([trial.index for trial in others])
            else:
                self.trials.update((trial.index, replace(trial, group=leader.group)) for trial in others)
        self.is_adopting = False

    def decide(self, among: Collection[int] | None = None) -> int | None:
        """Drop the candidates that disagree, race the rest, and return the winner."""
        self._vote()
        winner = None
        while winner is None and (field := self._field(among)):
            winner = self._race(field)
        if winner is None and self._rerun_the_rest(among):
            return self.decide(among)
        for trial in self.trials.values():
            if trial.ok and trial.same_as in self.trials:
                self._mirror(trial, self.trials[trial.same_as])
        return winner

    def reference_ms(self, index: int) -> float | None:
        if self._reference is None:
            return None
        return self._reference.latency_ms(self._arguments(self.entries[index].candidate))

    def is_out_of_time(self) -> bool:
        return time.monotonic() > self._deadline and any(self.trials[index].ok for index in self.entries)

    def _run_all(self, indices: Sequence[int]) -> None:
        self.explore(Search(indices, len(indices)), within_budget=False)

    @contextlib.contextmanager
    def _attempt(self, index: int, search: Search) -> Iterator[Trial]:
        trial = Trial(index, self._task.space.at(index))
        try:
            yield trial
        except CandidateError as error:
            trial.fail(error.status, str(error))
            # Its frames lead back to it, and would hold the session's tensors until a garbage collection.
            error.__traceback__ = error.__context__ = None
        self.trials[index] = trial
        search.report(trial)
        self._observe(self, trial)

    def _prepare(self, index: int, search: Search) -> Candidate | None:
        try:
            candidate = self._task.prepare(self._task.space.at(index))
        except CandidateError as error:
            with self._attempt(index, search):
                raise error
            return None
        if candidate is None:
            search.withdraw(index)
        return candidate

    def _compile(self, program: Program) -> Artifact:
        limit = self._settings.compile_time_limit or options.compile_time_limit()
        try:
            self.found[program] = _pool.run(f"{__name__}:_compile_in_worker", program.to_json(), time_limit=limit)
            return self.found[program].artifact
        except JobError as job:
            if isinstance(job.error, SetupError):
                raise job.error from None
            if job.error is not None:
                raise CandidateError("compile", _gist(job.error)) from None
            status = "timeout" if "did not finish" in str(job) else "compile"
            raise CandidateError(status, f"the compile {job}") from None

    def _arguments(self, candidate: Candidate) -> Arguments:
        return Arguments(candidate.inputs(), self._card)

    def _measure(self, trial: Trial, candidate: Candidate, artifact: Artifact) -> None:
        if reason := limits.excess(artifact, self._card.device):
            raise CandidateError("resources", reason)
        arguments = self._arguments(candidate)
        if (twin := self._twin(trial.index, candidate, artifact, arguments)) is not None:
            self._mirror(trial, twin)
            return
        seconds = self._run_and_check(trial, candidate, artifact, arguments)
        samples = self.bench.time(trial.index, artifact, arguments, race.first_runs(seconds), seconds)
        trial.latency_ms, trial.margin_ms, trial.runs = race.estimate(samples)
        self.entries[trial.index] = Entry(candidate, artifact, seconds, min(samples))

    def _twin(self, index: int, candidate: Candidate, artifact: Artifact, arguments: Arguments) -> Trial | None:
        code = hashlib.sha256(artifact.binary.cubin + json.dumps(artifact.plan, sort_keys=True).encode()).digest()
        first, views = self._first_with_code.setdefault(code, (index, arguments.views))
        # A tensor that a callback makes anew may take an old one's address, but then a second call gives it away.
        is_twin = first != index and views == arguments.views == self._arguments(candidate).views
        return self.trials.get(first) if is_twin else None

    def _mirror(self, trial: Trial, original: Trial) -> None:
        vars(trial).update(vars(original), index=trial.index, config=trial.config, same_as=original.index, runs=0)

    def _run_and_check(self, trial: Trial, candidate: Candidate, artifact: Artifact, arguments: Arguments) -> float:
        # An earlier candidate may have written over the inputs, so a difference counts only on fresh copies.
        for is_fresh in (False, True):
            outputs, seconds = self.bench.run(trial.index, artifact, arguments)
            if self._settings.skip_check:
                break
            results = self._fetch(artifact, arguments, outputs)
            try:
                checked = self._reference.check(results, arguments) if self._reference else None
            except CandidateError:
                if is_fresh:
                    raise
            else:
                if checked is not None:
                    trial.group = self._agreement.place_checked(checked, candidate.family)
                    break
                trial.group = self._agreement.place(results, candidate.family, may_dissent=is_fresh)
                if trial.group is not None:
                    break
            del results
            self.bench.drop_arguments()
        return seconds

    def _fetch(self, artifact: Artifact, arguments: Arguments, outputs: Sequence[Any]) -> Results:
        parameters = read_parameters(artifact.plan)
        inputs = [parameter for parameter in parameters if not parameter.output]
        if unknown := {*(self._settings.compare or ())} - {parameter.name for parameter in parameters}:
            raise ValueError(f"compare names {sorted(unknown)}, which `{artifact.name}` does not have")
        names = [parameters[index].name for index in artifact.plan["outputs"]]
        written = written_views(artifact, arguments)
        chosen = self._settings.compare
        if chosen is not None and {*chosen}.isdisjoint([*names, *(parameter.name for parameter, _ in written)]):
            raise ValueError(f"compare={list(chosen)} names nothing that `{artifact.name}` returns or writes")
        return Results(
            returned={name: self.bench.fetch_output(output) for name, output in zip(names, outputs, strict=True)},
            written={parameter.name: self.bench.fetch_argument(view) for parameter, view in written},
            positions={parameter.name: inputs.index(parameter) for parameter, _ in written},
        )

    def _vote(self) -> None:
        voters = collections.defaultdict(list)
        for trial in self.trials.values():
            if trial.ok and trial.group is not None and trial.same_as is None:
                voters[trial.group].append(trial.index)
        losers, had_tie = self._agreement.verdict(voters)
        dropped = [trial for trial in self.trials.values() if trial.ok and trial.group in losers]
        for trial in dropped:
            trial.fail("mismatch", losers[trial.group or 0])
        if dropped and not self._task.defends_default:
            tie = "No result has a majority, so the earliest config's is trusted. " if had_tie else ""
            advice = "Pass" if self._reference else "Give a ref_prog to settle it, or"
            warnings.warn(
                f"configs of `{self._task.name}` give different results. {tie}{advice} skip_check=True if they may "
                f"differ.\n{causes(dropped)}",
                BackendWarning,
                stacklevel=1,
            )

    def _field(self, among: Collection[int] | None) -> list[int]:
        """With several ranks, each races the same candidates."""
        if among is not None:
            originals = (self.trials[index].same_as for index in among if index in self.trials)
            among = {*among, *(index for index in originals if index is not None)}
        fastest = {
            index: entry.fastest_ms
            for index, entry in self.entries.items()
            if self.trials[index].ok and (among is None or index in among)
        }
        if not fastest or among is not None:
            return list(fastest)
        default = self._default()
        return list(dict.fromkeys([*race.contenders(fastest), *([default] if default in fastest else [])]))

    def _default(self) -> int | None:
        if not self._task.defends_default or 0 not in self.trials:
            return None
        return 0 if self.trials[0].same_as is None else self.trials[0].same_as

    def _race(self, field: Sequence[int]) -> int | None:
        expected = {index: self.entries[index].fastest_ms for index in field}
        leaders, estimates = race.run(expected, self._time, self._settings.rep)
        for index, estimate in estimates.items():
            self.trials[index].latency_ms, self.trials[index].margin_ms, self.trials[index].runs = estimate
        default = self._default()
        if leaders and default in estimates and not race.clearly_slower(estimates[default], estimates[leaders[0]]):
            return default
        return leaders[0] if leaders else None

    def _time(self, index: int, count: int) -> list[float] | None:
        entry = self.entries[index]
        try:
            return self.bench.time(index, entry.artifact, self._arguments(entry.candidate), count, entry.seconds)
        except CandidateError as error:
            self.trials[index].fail(error.status, str(error))
            return None

    def _rerun_the_rest(self, among: Collection[int] | None) -> bool:
        """When every rerun has failed, the adopted trials that were too slow to be run again get their turn."""
        rest = [index for index, trial in self.trials.items() if trial.ok and index not in self.entries]
        rest = [index for index in rest if self.trials[index].same_as is None and among is None]
        self._run_all(rest)
        return any(index in self.entries for index in rest)


def finalists(trials: Iterable[Trial]) -> list[int]:
    """Of each group of agreeing trials, the few that could be the fastest."""
    chosen = []
    for group in _by_group(trial for trial in trials if trial.ok and trial.same_as is None):
        bar = (group[0].latency_ms or 0) * _CLOSE_ENOUGH_TO_RERUN
        chosen += [trial.index for trial in group[:_MOST_RERUNS] if (trial.latency_ms or 0) <= bar]
    return chosen


def _by_group(trials: Iterable[Trial]) -> list[list[Trial]]:
    """Each is sorted by latency. Failures form a group of their own."""
    groups = collections.defaultdict(list)
    for trial in sorted(trials, key=lambda trial: (trial.latency_ms or 0, trial.index)):
        groups[trial.group if trial.ok else "failed"].append(trial)
    return list(groups.values())


def _gist(error: BaseException) -> str:
    """TVM's errors bury their message under a C++ backtrace."""
    if isinstance(error, CompileError):
        return str(error)
    return "\n".join(line for line in str(error).splitlines() if line.strip() and not line.startswith("  File "))


def _compile_in_worker(text: str) -> sources.Found:
    return sources.lookup_or_compile(Program.from_json(text))
