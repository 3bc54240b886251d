"""Makes workers cheaply. Imports happen once per backend and collection once per group; workers are forks.

Where a step initialises CUDA, its process cannot be forked, and each worker repeats that step for itself.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.suite.catalog import Group
from benchmarks.suite.process import Lost, Process
from benchmarks.suite.sampling import Selection

START_LIMIT_S = 300
_COMPILERS = {
    # Forks share the compile server that their parent started.
    "ours": ("tilelang_cutedsl.integration.kernel", "tilelang_cutedsl.toolchain:start"),
    "builtin": ("cutlass", "cutlass.cute"),
    "cuda": (),
}


@dataclass(frozen=True)
class Setup:
    """What every process of one backend is given."""

    backend: str
    environment: Mapping[str, str]
    logs: Path
    keep_in: Path | None
    as_is: bool
    pretend: bool
    rehearse: bool


class Nursery:
    def __init__(self, setup: Setup, stop: threading.Event) -> None:
        self._setup, self._stop = setup, stop
        self._processes: list[Process] = []
        self._base: Process | None = None
        self._selections: dict[Group, Selection] = {}
        self._collected: dict[Group, Process] = {}
        self.card: str | None = None

    @property
    def forkable(self) -> bool:
        return self._base is not None

    def start(self) -> None:
        process, forkable = self._spawn()
        if forkable:
            self._base = self._preloaded(process, ("tilelang.testing", *_COMPILERS[self._setup.backend]))
        else:
            process.kill()

    def collect(self, group: Group, selection: Selection) -> dict[str, Any]:
        self._selections[group] = selection
        process, found = self._collect(group)
        if found["forkable"] and found["functions"]:
            # Some of TileKernels' references are under torch.compile, whose imports take seconds.
            compiles = group.suite.one_package and not selection.benchmarks
            self._collected[group] = self._preloaded(process, ["torch._inductor.compile_fx"]) if compiles else process
        else:
            process.kill()
        return found

    def worker(self, group: Group) -> Process:
        """A process that is ready to run the group's cases."""
        if (collected := self._collected.get(group)) is not None:
            try:
                return self._keep(collected.fork())
            except Lost:
                self._collected.pop(group, None)
        return self._collect(group)[0]

    def blank(self) -> Process:
        """A process that has imported TileLang and collected nothing."""
        return self._spawn()[0] if self._base is None else self._keep(self._base.fork())

    def close(self) -> None:
        for process in reversed(self._processes):
            process.kill()

    def _collect(self, group: Group) -> tuple[Process, dict[str, Any]]:
        process, setup = self.blank(), self._setup
        arguments = (group, self._selections[group], setup.backend, setup.keep_in, setup.as_is)
        return process, process.ask("collect", *arguments, limit_s=START_LIMIT_S)

    def _spawn(self) -> tuple[Process, bool]:
        process = self._keep(Process.spawn(self._setup.environment, self._setup.logs, self._stop))
        arguments = (self._setup.backend, self._setup.pretend, self._setup.rehearse)
        started = process.ask("start", *arguments, limit_s=START_LIMIT_S)
        self.card = started["card"]
        return process, started["forkable"]

    def _preloaded(self, parent: Process, modules: Sequence[str]) -> Process:
        """A fork of `parent` with the modules imported, or `parent` itself if importing them spoils forking."""
        child = self._keep(parent.fork())
        try:
            if child.ask("preload", modules, limit_s=START_LIMIT_S):
                return child
        except Lost:
            pass  # the cases that need the module will report its error
        child.kill()
        return parent

    def _keep(self, process: Process) -> Process:
        self._processes.append(process)
        return process
