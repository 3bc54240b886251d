"""The pytest plugin inside a worker: it collects a sample, then runs single cases on request."""

from __future__ import annotations

import functools
import gc
import random
import re
import sys
import time
import traceback
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import numpy
import pytest
import torch

from benchmarks import timer
from benchmarks.results import FAILURES, Record
from benchmarks.suite import triage
from benchmarks.suite.assertions import Place, place_of
from benchmarks.suite.sampling import Candidate, Selection, case_seed, has_zero_tokens

_OUT_OF_MEMORY = re.compile(r"out of memory|OUT_OF_MEMORY|OutOfMemoryError|_ALLOC_FAILED")
_MEMORY_TO_KEEP = 1 << 30


class Plugin:
    def __init__(self, root: Path, selection: Selection, serve: Callable[[], None]) -> None:
        self._root, self._selection, self._serve = root, selection, serve
        self._items: dict[str, pytest.Item] = {}
        self._result: Record = {}
        self._timing = ""
        self.functions: dict[str, list[str]] = {}
        """The chosen cases of each function, in running order."""
        self.broken: dict[str, Record] = {}
        """Files that could not be collected."""
        self.failed_at: Place | None = None
        """Set with a result's `about`."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        config.option.run_benchmark = self._selection.benchmarks  # TileKernels' --run-benchmark

    @pytest.hookimpl(wrapper=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> Generator[None, Any, Any]:
        # Sampling here spares pytest from building, and workers from inheriting, items that never run.
        function = metafunc.definition.nodeid
        if bool(metafunc.definition.get_closest_marker("benchmark")) != self._selection.benchmarks:
            metafunc.definition.own_markers = [m for m in metafunc.definition.own_markers if m.name != "parametrize"]
            return (yield)
        result = yield
        calls = {f"{function}[{call.id}]": call for call in metafunc._calls}
        candidates = [Candidate(case, has_zero_tokens(call.params), _skips(call.marks)) for case, call in calls.items()]
        self.functions[function] = self._selection.choose(candidates or [Candidate(function)])
        if calls:
            metafunc._calls = [calls[case] for case in self.functions[function]] or metafunc._calls[:1]
        return result

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            text = str(report.longrepr).strip()
            self.broken[report.nodeid] = _failure("error", text.splitlines()[-1], text)
        elif report.skipped:
            self.broken[report.nodeid] = {"outcome": "skipped", "error": _skip_reason(report)}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._items = {item.nodeid: item for item in session.items}
        for item in session.items:
            if not isinstance(item, pytest.Function) or hasattr(item, "_testcase"):
                self.functions[item.nodeid] = self._selection.choose([Candidate(item.nodeid)])
        chosen = {name: [case for case in cases if case in self._items] for name, cases in self.functions.items()}
        self.functions = {name: cases for name, cases in chosen.items() if cases}
        self._serve()
        return True

    def run(self, case: str, timing: str) -> Record:
        """Run a case. `timing` is "once", "own", "published" or a method of `timer.measure`."""
        seed = case_seed(case, self._selection.seed)
        random.seed(seed)
        numpy.random.seed(seed)
        torch.manual_seed(seed)
        self._result, self._timing = {"outcome": "passed"}, timing
        item, start = self._items[case], time.perf_counter()
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        self._check_card()
        return {**self._result, "seconds": time.perf_counter() - start}

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if self._result["outcome"] in FAILURES:
            return report
        if report.skipped:
            self._result.update(outcome="skipped", error=_skip_reason(report))
        elif report.failed and call.excinfo is None:
            self._result.update(_failure("failed", str(report.longrepr), ""))
        elif report.failed and call.excinfo is not None:
            error = call.excinfo.value
            outcome = "failed" if call.when == "call" else "error"
            trace = "".join(traceback.format_exception(error))
            self._result.update(_failure(outcome, f"{type(error).__name__}: {error}", trace))
            if about := triage.subject(error, self._root):
                self._result["about"] = about
                self.failed_at = place_of(error)
        return report

    @pytest.fixture
    def benchmark_timer(self) -> Any:
        """Stands in where a suite has no such fixture of its own."""
        from tilelang.profiler import do_bench

        return lambda call, **options: do_bench(call, **options) * 1e3

    @pytest.fixture
    def benchmark_record(self) -> Any:
        return self._record

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, Any]:
        value = yield
        if fixturedef.argname == "benchmark_timer":
            value = functools.partial(self._time, value)
        elif fixturedef.argname == "benchmark_record":
            value = self._record
        fixturedef.cached_result = (value, *fixturedef.cached_result[1:])
        return value

    def _time(self, suites_timer: Callable[..., float], call: Callable[[], Any], **overrides: Any) -> float:
        if self._timing == "once":
            call()
            return 1.0  # the caller divides by it; nothing records it
        if self._timing == "published":
            timing: Record = {"us": suites_timer(call, **{**overrides, "backend": "event"}), "method": "published"}
        elif self._timing == "own":
            timing = {"us": suites_timer(call, **overrides), "method": "own"}
        else:
            timing = timer.measure(call, self._timing)
        self._result.setdefault("timings", []).append(timing)
        return float(timing["us"])

    def _record(self, *, kernel: str, operation: str, time_us: float, **figures: Any) -> None:
        figures = {**(figures.get("extras") or {}), **figures}
        for timing in self._result.get("timings", ()):
            if timing["us"] == time_us and "label" not in timing:
                timing.update(label=f"{kernel}/{operation}", gb_per_s=figures.get("bandwidth_gbs"))
                timing.update({"tflops": figures["tflops"]} if "tflops" in figures else {})
                return

    def _check_card(self) -> None:
        """Charge a late fault to the case that caused it, and leave memory for the other workers."""
        for name in ("last_type", "last_value", "last_traceback", "last_exc"):  # they hold the failed case's tensors
            vars(sys).pop(name, None)
        if not torch.cuda.is_initialized():
            return
        try:
            torch.cuda.synchronize()
            if torch.cuda.memory_allocated() > _MEMORY_TO_KEEP:
                gc.collect()
            if torch.cuda.memory_reserved() > _MEMORY_TO_KEEP:
                torch.cuda.empty_cache()
        except RuntimeError as error:
            if self._result["outcome"] not in FAILURES:
                self._result.update(_failure("failed", f"after the case: {error}", ""))
            self._result.pop("about", None)
            self._result["fault"] = True


def _failure(outcome: str, error: str, trace: str) -> Record:
    if _OUT_OF_MEMORY.search(error):
        outcome = "out-of-memory"
    return {"outcome": outcome, "error": " ".join(error[:2000].split())[:400], "traceback": _shorten(trace)}


def _shorten(trace: str) -> str:
    """The last frames and the start of the message, which may hold a whole kernel."""
    message = trace.rfind('  File "')
    return trace[max(0, message - 1800) : max(0, message) + 1500]


def _skips(marks: list[pytest.Mark]) -> bool:
    return any(m.name in ("skip", "xfail", "perf") or (m.name == "skipif" and m.args[:1] == (True,)) for m in marks)


def _skip_reason(report: Any) -> str:
    if hasattr(report, "wasxfail"):
        return f"expected failure: {report.wasxfail}"[:200]
    return str(report.longrepr[-1] if isinstance(report.longrepr, tuple) else report.longrepr)[:200]
