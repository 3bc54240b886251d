"""The phases of a run: many cases at once, or one at a time on an otherwise idle card."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from benchmarks.results import Key
from benchmarks.suite.catalog import Group
from benchmarks.suite.journal import Journal
from benchmarks.suite.nursery import START_LIMIT_S, Nursery
from benchmarks.suite.process import Lost, Process, Stopped
from benchmarks.suite.sampling import Selection, case_seed
from benchmarks.suite.schedule import Job, Schedule


@dataclass(frozen=True)
class Phase:
    name: str
    timing: str = "once"
    repeat: int = 0
    tunes: bool = False

    def takes(self, job: Job) -> bool:
        if job.group.suite.compared and job.backend != "ours":
            return False  # our process times both builds, on the same memory
        return not self.tunes or (job.backend == "ours" and job.round == 0)

    def key(self, job: Job) -> Key:
        return Key(job.group.name, job.case, job.backend, self.name, self.repeat)


class Runner:
    def __init__(
        self, nurseries: Mapping[str, Nursery], journal: Journal, stop: threading.Event, workers: int, limit_s: float
    ) -> None:
        self._nurseries, self._journal, self._stop = nurseries, journal, stop
        self._workers, self._limit_s = workers, limit_s
        self.jobs: list[Job] = []
        """Every chosen case, whether it has a result or not."""

    def start(self) -> None:
        self._together([nursery.start for nursery in self._nurseries.values()])
        for backend, nursery in self._nurseries.items():
            warning = "" if nursery.forkable else "; importing TileLang initialised CUDA, so workers start slowly"
            self._journal.say(f"{backend}: ready, on {nursery.card or 'no GPU'}{warning}")

    def run_together(self, selections: Mapping[Group, Selection], phase: Phase, backends: Sequence[str]) -> None:
        """Collect the groups and run their cases on all workers. Running begins with the first group collected."""
        start, schedule = time.monotonic(), Schedule(len(selections) * len(backends))
        turns = threading.Semaphore(self._workers)

        def collect(backend: str, group: Group) -> None:
            try:
                with turns:
                    functions = self.collect(backend, group, selections[group], phase)
                for jobs in functions:
                    schedule.add(self._unfinished(jobs, phase))
            finally:
                schedule.producer_done()

        collectors = [partial(collect, backend, group) for group in selections for backend in backends]
        try:
            self._together([*collectors, *[partial(self._work, schedule, phase)] * self._workers])
            self._retry_out_of_memory(phase, backends)
        finally:
            facts = {"phase": phase.name, "backends": backends, "workers": self._workers}
            card = self._nurseries[backends[0]].card
            self._journal.write({"kind": "pass", **facts, "card": card, "seconds": time.monotonic() - start})

    def collect(self, backend: str, group: Group, selection: Selection, phase: Phase) -> list[list[Job]]:
        """The jobs of each function in a group. A file that cannot be collected counts as a case."""
        try:
            found = self._nurseries[backend].collect(group, selection)
        except Lost as lost:
            found = {"functions": {}, "forkable": True, "broken": dict.fromkeys(group.files, lost.result)}
        for file, result in found["broken"].items():
            if self._journal.outcome(key := phase.key(Job(backend, group, file, 0))) is None:
                self._journal.expect(1)
                self._journal.write_case(key, result)
        if not found["forkable"]:
            self._journal.say(f"{group.name}: collecting {group.files[0]} and its group initialised CUDA")
        functions = [
            [Job(backend, group, case, place) for place, case in enumerate(cases)]
            for cases in found["functions"].values()
        ]
        self.jobs.extend(job for jobs in functions for job in jobs)
        return functions

    def run_alone(self, after: Phase, phase: Phase) -> None:
        """Run the cases that passed in `after` one at a time, each under its backends in turn."""
        passed = [job for job in self.jobs if phase.takes(job) and self._journal.outcome(after.key(job)) == "passed"]
        # Hashing the backend with the case keeps any one backend from always going first.
        passed.sort(key=lambda j: (j.round, j.group.name, j.case, case_seed(j.case + j.backend, phase.repeat)))
        jobs = self._unfinished(passed, phase)
        homes = list(dict.fromkeys(job.home for job in jobs))
        workers = {(backend, group): self._nurseries[backend].worker(group) for backend, group in homes}
        self._together([partial(_warm_up, worker, phase.timing) for worker in workers.values()])
        try:
            for job in jobs:
                if worker := self._attempt(job, phase, workers.pop(job.home, None)):
                    workers[job.home] = worker
        finally:
            for worker in workers.values():
                worker.kill()

    def measure_copy_rate(self) -> None:
        nursery = next(iter(self._nurseries.values()))
        process = nursery.blank()
        try:
            rate = process.ask("copy_rate", limit_s=START_LIMIT_S)
            self._journal.write({"kind": "copy", "card": nursery.card, "gb_per_s": rate})
        except Lost as lost:
            self._journal.say(f"the copy rate could not be measured: {lost}")
        process.kill()

    def _unfinished(self, jobs: Iterable[Job], phase: Phase) -> list[Job]:
        unfinished = [job for job in jobs if self._journal.outcome(phase.key(job)) in (None, "out-of-memory")]
        self._journal.expect(len(unfinished))
        return unfinished

    def _retry_out_of_memory(self, phase: Phase, backends: Sequence[str]) -> None:
        workers = self._workers
        while workers > 1 and (jobs := self._unfinished((j for j in self.jobs if j.backend in backends), phase)):
            workers, schedule = max(1, workers // 4), Schedule()
            self._journal.say(f"{len(jobs)} out of memory: retrying, {workers} at a time")
            for job in jobs:
                schedule.add([job])
            self._together([partial(self._work, schedule, phase)] * workers)

    def _work(self, schedule: Schedule, phase: Phase) -> None:
        worker, home = None, None
        familiar: set[str] = set()
        while job := schedule.take(home, familiar):
            if worker is not None and job.home != home:
                worker.kill()
                worker = None
                familiar.clear()
            worker, home = self._attempt(job, phase, worker), job.home
            familiar.add(job.function)
        if worker is not None:
            worker.kill()

    def _attempt(self, job: Job, phase: Phase, worker: Process | None) -> Process | None:
        """Run a job and record it. Returns the worker if it is fit for another."""
        start = time.monotonic()
        try:
            worker = worker or self._nurseries[job.backend].worker(job.group)
            result, fit = worker.ask("run", job.case, phase.timing, phase.tunes, limit_s=self._limit_s)
            if result.get("traceback") is not None and (output := worker.output().strip(".FEsx\n")):
                result["output"] = output
        except Lost as lost:
            result, fit = {**lost.result, "seconds": time.monotonic() - start}, False
        self._journal.write_case(phase.key(job), {**result, "kernels": list(worker.kernels.values()) if worker else []})
        if worker is not None and not fit:
            worker.kill()
        return worker if fit else None

    def _together(self, tasks: Sequence[Callable[[], None]]) -> None:
        def guarded(task: Callable[[], None]) -> None:
            try:
                task()
            except Stopped:
                pass
            except BaseException:
                self._stop.set()
                raise

        with ThreadPoolExecutor(max(1, len(tasks))) as pool:
            list(pool.map(guarded, tasks))
        if self._stop.is_set():
            raise Stopped


def _warm_up(worker: Process, timing: str) -> None:
    with contextlib.suppress(Lost):
        worker.ask("warm_up", timing, limit_s=START_LIMIT_S)
