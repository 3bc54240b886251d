"""The far end of `process.Process`: obeys the runner's requests, one at a time, until the connection closes."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import gc
import importlib
import os
import pkgutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from multiprocessing import reduction
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

import psutil
import pytest
import torch

from benchmarks import timer
from benchmarks.results import Record
from benchmarks.suite import card, rehearsal, token_counts
from benchmarks.suite.assertions import Dropped
from benchmarks.suite.catalog import Group
from benchmarks.suite.cuda_text import CudaText
from benchmarks.suite.launches import Launches
from benchmarks.suite.plugin import Plugin
from benchmarks.suite.recorder import Note, Recorder
from benchmarks.suite.sampling import Selection

_MOST_RESIDENT_BYTES = 7 << 30


class Server:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._sending = threading.Lock()
        self._pretending = False
        self._card: dict[str, Any] | None = None
        self._cuda_text = CudaText()
        self._launches: Launches | None = None
        self._plugin: Plugin
        self._recorder: Recorder

    def serve(self) -> NoReturn:
        try:
            while True:
                request, arguments = self._connection.recv()
                self._send("reply", getattr(self, request)(*arguments))
        except (EOFError, ConnectionError):
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    def _send(self, kind: str, content: Any) -> None:
        with self._sending:
            self._connection.send((kind, content))

    def start(self, backend: str, pretend: bool, rehearse: bool) -> Record:
        found = None if rehearse else card.probe()
        self._pretending = pretend and found is None
        properties = self._card = card.H100 if self._pretending else found
        card.answer_torch(properties)
        importlib.import_module("tilelang")
        faulthandler.enable(2)  # after TVM has installed its handler, so that both stacks are printed
        if backend == "ours" and "tilelang_cutedsl" not in sys.modules:
            raise SystemExit("TILELANG_TARGET=cutedsl had no effect: install tilelang-cutedsl with pip.")
        if properties is not None:
            card.answer_tvm(properties)
        if rehearse:
            rehearsal.pretend_to_have_a_gpu()
        return {"card": properties and properties["name"], "forkable": not card.driver_is_initialised()}

    def preload(self, modules: Sequence[str]) -> bool:
        """Import each `module`, or call each `module:function`. Returns whether forking is still safe."""
        for name in modules:
            with contextlib.suppress(ImportError):
                loaded = pkgutil.resolve_name(name if ":" in name else f"{name}:")
                if ":" in name:
                    loaded()
        return not card.driver_is_initialised()

    def fork(self, log: Path) -> int:
        """Copy this process. Parent and child each reply on their own connection."""
        handle = reduction.recv_handle(self._connection)
        gc.freeze()  # or the child's collector would touch, and so copy, every page
        if child := os.fork():
            os.close(handle)
            return child
        os.setpgid(0, 0)
        self._connection.close()
        self._connection = Connection(handle)
        os.set_inheritable(handle, False)
        with log.open("ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        return os.getpid()

    def reap(self, child: int) -> int | None:
        ended, status = os.waitpid(child, os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if ended else None

    def collect(self, group: Group, selection: Selection, backend: str, keep_in: Path | None, as_is: bool) -> NoReturn:
        """Collect a group, reply, and go on serving from inside pytest's session."""
        gc.disable()  # collecting makes millions of objects, and little garbage
        _adapt_to(group, selection.benchmarks, as_is)
        if selection.tokens and group.suite.generators:
            token_counts.fix(group.suite.generators, selection.tokens)
        self._recorder = Recorder(self._note, keep_in)
        self._recorder.install(backend)
        if backend == "ours":
            self._cuda_text.install()
        self._plugin = Plugin(group.root, selection, self._reply_with_cases)
        plugins: list[Any] = [self._plugin]
        if group.suite.asks_triton and self._card is not None:
            with contextlib.suppress(ImportError):  # the suite's own import reports it
                card.answer_triton(self._card)
        if group.suite.compared:
            self._launches = Launches(backend, Path(os.environ["SUITE_SOURCE"]))
            self._launches.install(self._recorder)
            plugins.append(self._launches)
        # Output is not captured, because forks would share the capture's files: each process has its own log.
        options = ["-s", "-q", "--tb=native", "-p", "no:cacheprovider", "-p", "no:faulthandler", "-W", "ignore"]
        options += ["-c", os.devnull, f"--rootdir={group.root}", f"--confcutdir={group.root}"]
        status = pytest.main([*options, *group.files], plugins=plugins)
        raise RuntimeError(f"pytest stopped before it could run a case, with status {status}")

    def _reply_with_cases(self) -> None:
        gc.freeze()
        gc.enable()
        plugin = self._plugin
        found = {"functions": plugin.functions, "broken": plugin.broken}
        self._send("reply", {**found, "forkable": not card.driver_is_initialised()})
        self.serve()

    def _note(self, note: Note) -> None:
        self._send("kernel", dict(note))

    def run(self, case: str, timing: str, tunes: bool) -> tuple[Record, bool]:
        """The case's result, and whether this process is fit for another."""
        if tunes:
            os.environ["TILELANG_CUTEDSL_TUNE"] = "1"
        if not self._pretending:
            card.release()
        self._recorder.start_case()
        self._cuda_text.was_read = False
        run = functools.partial(self._plugin.run, case, timing)
        result = run() if self._launches is None else self._launches.watch(run, "once" if timing == "own" else timing)
        may_be_text = self._launches is None and (self._cuda_text.was_read or "about" in result)
        if result["outcome"] == "failed" and may_be_text and not result.get("fault"):
            result = self._run_past_the_text(case, timing, result)
        spoilt = result.get("fault") or result["outcome"] == "out-of-memory"
        return result, not spoilt and psutil.Process().memory_info().rss < _MOST_RESIDENT_BYTES

    def _run_past_the_text(self, case: str, timing: str, first: Record) -> Record:
        with self._cuda_text.shown(), Dropped() as dropped:
            second = self._plugin.run(case, timing)
            while "about" in second and dropped.add(self._plugin.failed_at):
                second = self._plugin.run(case, timing)
        if second["outcome"] in ("passed", "skipped"):
            return {"about": "cuda-source", **first, "otherwise": second["outcome"]}
        return second if "about" in first else first

    def warm_up(self, timing: str) -> None:
        """Create the CUDA context and start the profiler, which takes seconds that workers can spend side by side."""
        if not self._pretending:
            card.release()
        if not self._pretending and torch.cuda.is_available():
            values = torch.zeros(1, device="cuda")
            timer.measure(values.zero_, timing)

    def copy_rate(self) -> float:
        card.release()
        return timer.copy_rate()


def _adapt_to(group: Group, benchmarks: bool, as_is: bool) -> None:
    os.chdir(group.root)
    sys.path.insert(0, str(group.root))
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # pytest-benchmark's options clash with TileKernels'
    for name in [name for name in os.environ if name.startswith(("PYTEST_XDIST", "PYTEST_ADDOPTS"))]:
        del os.environ[name]
    for name, value in {**group.suite.environment, **({} if benchmarks else group.suite.test_environment)}.items():
        os.environ.setdefault(name, value)
    for old, new in group.suite.aliases.items():
        sys.modules.setdefault(old, importlib.import_module(new))
    if group.suite.eager and not as_is:
        torch.compile = _leaving_eager(torch.compile, group.suite.eager)


def _leaving_eager(compile_function: Callable[..., Any], names: Sequence[str]) -> Callable[..., Any]:
    def compile_others(*args: Any, **kwargs: Any) -> Any:
        return args[0] if args and getattr(args[0], "__name__", "") in names else compile_function(*args, **kwargs)

    return compile_others


def main() -> None:
    faulthandler.register(signal.SIGUSR1, 2)
    handle = int(sys.argv[1])
    os.set_inheritable(handle, False)
    Server(Connection(handle)).serve()
