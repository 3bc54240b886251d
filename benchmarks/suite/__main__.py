"""Run outside test suites and benchmarks under this backend, TileLang's CUDA backend or its built-in CuTeDSL one."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import os
import re
import signal
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import backends, results, sources
from benchmarks.report import outcomes
from benchmarks.suite import catalog, sites
from benchmarks.suite.catalog import Group
from benchmarks.suite.journal import Journal
from benchmarks.suite.nursery import Nursery, Setup
from benchmarks.suite.process import Lost, Stopped
from benchmarks.suite.runner import Phase, Runner
from benchmarks.suite.sampling import Selection

EXIT_FAILED, EXIT_UNFINISHED = 1, 3
_COMMANDS = {
    "fetch": "download suites",
    "test": "run tests on all cores",
    "bench": "run benchmarks on all cores to compile them, then time them one at a time",
    "rehearse": "run the stacks' cases with no GPU: compile each kernel and check its arguments, but launch nothing",
    "published": "run benchmarks as TileKernels' published figure did: its event timer, no cache, 2 workers",
}


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suite", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        add = commands.add_parser(name, help=summary, description=summary).add_argument
        add("suites", nargs="+", metavar="SUITE", help=f"{', '.join(catalog.SUITES)}, NAME=FOLDER or a FOLDER of tests")
        add("--sources", type=Path, default=sources.DEFAULT_FOLDER, metavar="DIR", help="where suites are unpacked")
        if name == "fetch":
            continue
        add("--backend", nargs="+", choices=backends.BACKENDS, default=["ours"])
        add("--out", type=Path, default=Path(f"build/{name}.jsonl"), help="results; an existing file is resumed")
        add("--sample", type=_positive, metavar="N", help="cases per test function (default: all)")
        add("--seed", type=int, default=0, help="of the sample, and of each case's random numbers")
        add("--match", type=_pattern, default="", metavar="REGEX", help="only cases whose id matches")
        add("--failures-of", type=Path, metavar="RESULTS", help="only cases that failed there")
        add("--workers", type=_positive, default=2 if name == "published" else len(os.sched_getaffinity(0)))
        add("--case-timeout", type=float, default=180, metavar="S")
        add("--time-limit", type=float, metavar="S", help="stop after this long; run again to go on")
        add("--cache", type=Path, metavar="DIR", help="kernel caches (default: beside the results)")
        add("--keep-kernels", action="store_true", help="save failing cases' PrimFuncs beside the results")
        add("--list", action="store_true", help="print the chosen cases and run none; needs no GPU")
        if name == "bench":
            add("--repeats", type=int, default=1, help="timing passes; 0 only checks that the cases run")
            add("--timer", choices=("cupti", "events"), default="cupti")
            add("--own-timer", action="store_true", help="while they compile, let the cases run their own timer too")
            add("--tokens", type=_positive, metavar="N", help="in place of TileKernels' own numbers of tokens")
            add("--tune", action="store_true", help="then time each function's first case with TILELANG_CUTEDSL_TUNE=1")
    return parser.parse_args(argv)


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def select(groups: Sequence[Group], arguments: argparse.Namespace) -> dict[Group, Selection]:
    common = Selection(False, arguments.sample, arguments.seed, arguments.match)
    # A compared suite's tests are its benchmarks.
    tokens = getattr(arguments, "tokens", None)
    timed = dataclasses.replace(common, benchmarks=arguments.command != "test", tokens=tokens)
    chosen = {group: common if group.suite.compared else timed for group in groups}
    if arguments.failures_of is None:
        return chosen
    earlier = results.latest(results.read([arguments.failures_of])).items()
    failed = [key for key, record in earlier if record["outcome"] in results.FAILURES and "about" not in record]
    selections = {}
    for group, selection in chosen.items():
        only = frozenset(key.case for key in failed if key.suite == group.name)
        if files := tuple(sorted({case.partition("::")[0] for case in only}.intersection(group.files))):
            selections[dataclasses.replace(group, files=files)] = dataclasses.replace(selection, only=only)
    return selections


@contextlib.contextmanager
def stop_signal(time_limit: float | None) -> Iterator[threading.Event]:
    stop = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)
    previous = [signal.signal(number, lambda *_: stop.set()) for number in numbers]
    signal.setitimer(signal.ITIMER_REAL, time_limit or 0)
    try:
        yield stop
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in zip(numbers, previous, strict=True):
            signal.signal(number, handler)


def setup_of(backend: str, arguments: argparse.Namespace, scratch: Path) -> Setup:
    as_is = arguments.command == "published"
    cache = scratch if as_is or arguments.list else arguments.cache or arguments.out.with_suffix(".cache")
    environment = {**backends.environment(backend, cache), "TILELANG_DISABLE_CACHE": str(int(as_is))}
    keep_in, rehearse = scratch if arguments.keep_kernels else None, arguments.command == "rehearse"
    return Setup(backend, environment, scratch, keep_in, as_is, arguments.list or rehearse, rehearse)


def run_phases(runner: Runner, selections: dict[Group, Selection], arguments: argparse.Namespace) -> None:
    if arguments.command == "test":
        runner.run_together(selections, Phase("test"), arguments.backend)
    elif arguments.command == "rehearse":
        runner.run_together(selections, Phase("rehearsal", "rehearse"), arguments.backend)
    elif arguments.command == "published":
        for backend in arguments.backend:
            runner.run_together(selections, Phase("published", "published"), [backend])
    else:
        runner.run_together(selections, Phase("compile", "own" if arguments.own_timer else "once"), arguments.backend)
        for repeat in range(arguments.repeats):
            if repeat == 0 and not all(group.suite.compared for group in selections):
                runner.measure_copy_rate()
            runner.run_alone(Phase("compile"), Phase("time", arguments.timer, repeat))
        if arguments.tune:
            runner.run_alone(Phase("compile"), Phase("tuned", arguments.timer, tunes=True))


def note_sites(journal: Journal, groups: Sequence[Group]) -> None:
    """Every kernel in the source of each compared suite, so that a report can name those that no case launched."""
    for name, suite in {group.name: group.suite for group in groups if group.suite.compared}.items():
        found = sites.sites_under(Path(suite.environment["SUITE_SOURCE"]))
        wanted = {
            site.place: site.function for site in found if not any(part in site.file for part in suite.other_cards)
        }
        journal.write({"kind": "sites", "suite": name, "sites": wanted})


def list_cases(runner: Runner, selections: dict[Group, Selection], arguments: argparse.Namespace) -> None:
    with ThreadPoolExecutor(arguments.workers) as pool:
        list(pool.map(lambda g: runner.collect(arguments.backend[0], g, selections[g], Phase("list")), selections))
    for job in sorted(runner.jobs, key=lambda job: (job.group.name, job.function, job.round)):
        print(job.group.name, job.case)
    for suite, count in Counter(job.group.name for job in runner.jobs).items():
        functions = {job.function for job in runner.jobs if job.group.name == suite}
        print(f"{suite}: {count} cases of {len(functions)} functions", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(argv)
    groups = [group for suite in arguments.suites for group in catalog.groups(suite, arguments.sources)]
    if arguments.command == "fetch":
        return 0
    for group in groups:
        if arguments.command == ("published" if group.suite.compared else "rehearse"):
            raise SystemExit(f"`{arguments.command}` does not apply to the suite {group.name}.")
    selections = select(groups, arguments)
    if not selections:
        print(f"Nothing to run: none of these suites' cases failed in {arguments.failures_of}.", file=sys.stderr)
        return 0
    arguments.backend = list(dict.fromkeys(arguments.backend))
    with tempfile.TemporaryDirectory() as folder, stop_signal(arguments.time_limit) as stop:
        scratch = Path(folder)
        out = scratch / "list.jsonl" if arguments.list else arguments.out
        journal = Journal(out, scratch if arguments.keep_kernels else None)
        nurseries = {backend: Nursery(setup_of(backend, arguments, scratch), stop) for backend in arguments.backend}
        runner = Runner(nurseries, journal, stop, arguments.workers, arguments.case_timeout)
        try:
            note_sites(journal, list(selections))
            runner.start()
            (list_cases if arguments.list else run_phases)(runner, selections, arguments)
        except Stopped:
            journal.say("stopped early; the same command goes on from here")
        except Lost as lost:
            raise SystemExit(f"A worker could not start: {lost}") from None
        finally:
            for nursery in nurseries.values():
                nursery.close()
    records = list(journal.cases.values())
    if records or not arguments.list:
        journal.say(journal.progress())
        print("\n".join(outcomes.summary(records)), file=sys.stderr if arguments.list else sys.stdout)
    if stop.is_set():
        return EXIT_UNFINISHED
    if not runner.jobs and not records:
        raise SystemExit("No case was chosen.")
    return EXIT_FAILED if outcomes.regressions(records, arguments.backend) else 0


if __name__ == "__main__":
    sys.exit(main())
