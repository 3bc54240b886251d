"""From a task to its winner: a record if one fits, or else a search that is shared, resumed and remembered."""

from __future__ import annotations

import contextlib
import logging
import math
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tqdm import tqdm

from tilelang_cutedsl import bundle, options
from tilelang_cutedsl.artifact import Artifact
from tilelang_cutedsl.autotune import keys, limits, ranks, report, search, session
from tilelang_cutedsl.autotune.report import Result
from tilelang_cutedsl.autotune.session import Session
from tilelang_cutedsl.autotune.space import Config
from tilelang_cutedsl.autotune.store import Record, Slot
from tilelang_cutedsl.autotune.task import Task
from tilelang_cutedsl.autotune.trial import CandidateError, Trial, TuningError, all_failed, causes
from tilelang_cutedsl.driver import sources
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.errors import BackendWarning, SetupError

_log = logging.getLogger("tilelang.cutedsl")
_SECONDS_BETWEEN_SAVES = 0.25
_RUNNERS_UP = 3


class Winner(NamedTuple):
    result: Result
    program: Program
    artifact: Artifact


def find_winner(task: Task) -> Winner:
    slot, settings = Slot(task), task.settings
    # Ranks meet once for a key. After that, each comes to the other sizes in its bucket in its own time.
    agreement = slot.path, id(settings.group)
    if settings.group is not None and (settings.force_retune or agreement not in task.memory):
        with ranks.joined(settings.group, settings.group_timeout) as team:
            winner = None if settings.force_retune else _from_record(task, slot.read())
            winner = winner if _all_have(winner, slot, team) and winner else _tune(task, slot, team, None)
        task.memory[agreement] = True
        return winner
    record = None if settings.force_retune else slot.read()
    if winner := _from_record(task, record):
        return winner
    if task.empty:
        # A search on no tokens checks and times nothing, so its winner must not serve the rest of a bucket.
        alone = replace(settings, group=None)
        return find_winner(replace(task, settings=alone, arguments={**task.arguments, "(empty)": task.empty}, empty=()))
    _require_tuning_possible(task)
    with slot.locked():
        latest = None if settings.force_retune else slot.read()
        if latest != record and (winner := _from_record(task, latest)):
            return winner
        return _tune(task, slot, ranks.Alone(), latest)


def recall(task: Task) -> Winner | None:
    """The recorded winner, without ever measuring."""
    return _from_record(task, Slot(task).read())


def _all_have(winner: Winner | None, slot: Slot, team: ranks.Alone) -> bool:
    messages = team.exchange([keys.digest(slot.shared), winner and keys.normalize(winner.result.config)])
    if others := [rank for rank, (problem, _) in enumerate(messages) if problem != messages[0][0]]:
        raise TuningError(f"ranks 0 and {others[0]} are tuning different kernels, spaces or settings")
    return all(config is not None and config == messages[0][1] for _, config in messages)


def _from_record(task: Task, record: Record | None) -> Winner | None:
    """A key may cover many shapes, and its winner may not suit this one. Then the runners-up are asked."""
    if record is None or record.winner is None:
        return None
    others = [trial for trial in record.trials if trial.ok and trial.config != record.winner][:_RUNNERS_UP]
    known = next((trial.latency_ms for trial in record.trials if trial.config == record.winner), record.latency_ms)
    problem = None
    for config, latency in [(record.winner, known), *((trial.config, trial.latency_ms) for trial in others)]:
        try:
            built = _build(task, config)
        except CandidateError as error:
            problem = problem or str(error)
            continue
        if problem:
            _warn(f"the recorded winner of `{task.name}`, {record.winner!r}, {problem}. Using {config!r}.")
        return Winner(Result(task.name, config, latency, record.reference_ms, record.trials, True, record.path), *built)
    _warn(f"the recorded winner of `{task.name}`, {record.winner!r}, {problem}. Tuning again.")
    return None


def _build(task: Task, config: Config) -> tuple[Program, Artifact]:
    try:
        candidate = task.prepare(config)
    except CandidateError as error:
        raise CandidateError(error.status, f"rejects this call ({error})") from None
    if candidate is None:
        raise CandidateError("rejected", "is refused by predicate_fn")
    try:
        artifact = sources.obtain(candidate.program)
    except SetupError:
        raise
    except Exception as error:
        raise CandidateError("compile", f"does not compile ({error})") from None
    if task.card and (reason := limits.excess(artifact, task.card.device)):
        raise CandidateError("resources", reason)
    return candidate.program, artifact


def _require_tuning_possible(task: Task) -> None:
    bundle.require_compiling_allowed(f"a tuning result for `{task.name}` with {task.arguments}")
    if task.card is None:
        raise SetupError(f"`{task.name}` has no tuning record for these arguments, and tuning needs a GPU")
    if task.card.is_capturing():
        raise TuningError(
            f"`{task.name}` has not been tuned for {task.arguments}, and cannot be while a CUDA graph is being "
            "captured. Call it once with such arguments before the capture."
        )


def _tune(task: Task, slot: Slot, team: ranks.Alone, old: Record | None) -> Winner:
    _require_tuning_possible(task)
    assert task.card is not None
    started = time.monotonic()
    # An old winner stays in place until there is a new one.
    resumes = team.size == 1 and not task.settings.force_retune and (old is None or old.winner is None)
    with _watching(task, slot, is_saving=resumes) as watcher, session.opened(task, task.card, watcher.see) as run:
        watcher.earlier = old.trials if old and resumes else []
        best = _search(task, run, team, watcher)
        if best is None:
            watcher.unsaved = None
            slot.discard_unfinished()
            _tell(task, run.trials.values())
            raise all_failed(task.name, run.trials.values())
        twin = run.trials[best].same_as
        entry = run.entries[best if twin is None else twin]
        reference_ms = run.reference_ms(best if twin is None else twin)
        watcher.unsaved = None
    trials = report.ranked(run.trials.values(), best)
    config, latency = trials[0].config, trials[0].latency_ms
    slot.write(Record(config, latency, reference_ms, trials))
    seconds = time.monotonic() - started
    result = Result(task.name, config, latency, reference_ms, trials, False, slot.path, seconds, run.bench.transport)
    _tell(task, trials)
    if _is_verbose(task):
        print(result.table(), file=sys.stderr)
    elif options.announce_compiles():
        _log.info("%s", result.summary())
    if twin is not None or options.edit_folder():
        return Winner(result, *_build(task, config))
    program = entry.candidate.program
    return Winner(result, program, sources.adopt(program, run.found[program]))


def _search(task: Task, run: Session, team: ranks.Alone, watcher: _Watcher) -> int | None:
    """The pinned configs, and the declared space only if none of them works."""
    space, share = task.space, (team.rank, team.size)
    best = None
    if space.pinned:
        earlier = [trial for trial in watcher.earlier if trial.index >= len(space)]
        best = _round(task, run, team, watcher, search.over_pinned(space, *share), earlier)
        failed = [trial for trial in run.trials.values() if not trial.ok]
        refused = 0 if run.is_out_of_time() else len(space.pinned) - len(run.trials)
        if lost := len(failed) + refused:
            then = f" Tuning its search space of {len(space)} configs." if best is None and len(space) else ""
            details = causes(failed) or "  predicate_fn refused them"
            count = f"{lost} of the {len(space.pinned)} pinned configs of `{task.name}`"
            _warn(f"{count} do not suit this call.{then}\n{details}")
    if best is None and len(space):
        earlier = [trial for trial in watcher.earlier if trial.index < len(space)]
        best = _round(task, run, team, watcher, search.over_space(space, task.settings, *share), earlier)
        too_big = [trial for trial in run.trials.values() if trial.status == "resources" and trial.index < len(space)]
        if best is not None and too_big and not space.is_product:
            _warn(f"{len(too_big)} of the {len(space)} configs of `{task.name}` were dropped.\n{causes(too_big)}")
    return best


def _round(
    task: Task, run: Session, team: ranks.Alone, watcher: _Watcher, plan: search.Search, earlier: list[Trial]
) -> int | None:
    watcher.expect(plan.limit - len(earlier))
    for trial in earlier:
        plan.report(trial)
    before = set(run.trials)
    run.adopt(earlier)
    run.explore(plan)
    if team.size == 1:
        return run.decide()
    # Each rank then runs everyone's finalists, so that they are compared with each other and on one card.
    mine = [trial for index, trial in run.trials.items() if index not in before]
    shares = [_parse(task, share) for share in team.exchange([trial.to_json() for trial in mine])]
    finalists = [index for share in shares for index in session.finalists(share)]
    for share in shares:
        run.adopt(share)
    run.decide(among=finalists)
    times = team.exchange([run.trials[index].latency_ms if index in run.trials else None for index in finalists])
    # The product weighs every rank alike, whatever the size of its own problem.
    scores = {
        index: sum(math.log(max(each[at], 1e-9)) for each in times)
        for at, index in enumerate(finalists)
        if all(each[at] is not None for each in times)
    }
    if not scores and any(time is not None for each in times for time in each):
        raise TuningError(f"no config of `{task.name}` works on every rank.\n{causes(run.trials.values())}")
    return min(scores, key=scores.__getitem__, default=None)


def _parse(task: Task, trials: Iterable[Any]) -> list[Trial]:
    return [Trial.from_json(trial, task.space) for trial in trials]


class _Watcher:
    """Shows progress, and saves it so that an interrupted search resumes."""

    def __init__(self, slot: Slot, bar: Any, is_saving: bool) -> None:
        self._slot, self._bar, self._is_saving = slot, bar, is_saving
        self._saved_at = -math.inf
        self._best_ms = math.inf
        self.earlier: list[Trial] = []
        self.unsaved: Session | None = None

    def expect(self, count: int) -> None:
        self._bar.total = self._bar.n + max(count, 0)
        self._bar.refresh()

    def see(self, run: Session, trial: Trial) -> None:
        if (trial.latency_ms or math.inf) < self._best_ms:
            self._best_ms = trial.latency_ms or math.inf
            self._bar.set_postfix_str(f"best {self._best_ms * 1e3:.1f} us", refresh=False)
        self._bar.total = max(self._bar.total or 0, self._bar.n + 1)
        self._bar.update()
        self.unsaved = run
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        if self.unsaved is not None and self._is_saving:
            # Groups are numbered anew in each run, so the earlier record stands until all of it has been taken in.
            trials = self.unsaved.trials
            if all(trial.index in trials for trial in self.earlier) and not self.unsaved.is_adopting:
                self._slot.write(Record(trials=list(trials.values())))
            self.unsaved, self._saved_at = None, time.monotonic()


@contextlib.contextmanager
def _watching(task: Task, slot: Slot, is_saving: bool) -> Iterator[_Watcher]:
    is_shown = task.settings.verbose is not False and _on_terminal()
    with tqdm(desc=f"Tuning {task.name}", unit="config", leave=False, disable=not is_shown, total=0) as bar:
        watcher = _Watcher(slot, bar, is_saving)
        try:
            yield watcher
        finally:
            watcher.save()


def _tell(task: Task, trials: Iterable[Trial]) -> None:
    for trial in sorted(trials, key=lambda trial: trial.index) if task.on_trial else ():
        task.on_trial(trial)  # type: ignore[misc]


def _on_terminal() -> bool:
    return getattr(sys.stderr, "isatty", bool)()


def _is_verbose(task: Task) -> bool:
    return _on_terminal() and options.announce_compiles() if task.settings.verbose is None else task.settings.verbose


def _warn(message: str) -> None:
    warnings.warn(message, BackendWarning, stacklevel=1)
