"""Which process a compile runs in."""

from __future__ import annotations

import contextlib
import logging
import os
import threading
from collections.abc import Iterator

from tilelang_cutedsl import options
from tilelang_cutedsl.artifact import Artifact
from tilelang_cutedsl.driver import sample, stages
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.errors import ToolchainError
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.toolchain import failure, jobs
from tilelang_cutedsl.toolchain.pool import JobError, Pool

# Under TileLang's logger, so that `tilelang.set_log_level` applies.
_log = logging.getLogger("tilelang.cutedsl")


class _Contention:
    """Counts the compiles that start while another one is running in this process."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._running = 0
        self.overlaps = 0

    @contextlib.contextmanager
    def measure(self) -> Iterator[bool]:
        with self._lock:
            overlapping = self._running > 0
            self.overlaps += overlapping
            self._running += 1
        try:
            yield overlapping
        finally:
            with self._lock:
                self._running -= 1


_contention = _Contention()
_whole_pool = Pool(f"{__name__}:_preload")
_OVERLAPS_WORTH_WORKERS = 3
_REPRODUCE = '''\
"""Compiles program.json in this process."""

from pathlib import Path

from tilelang_cutedsl.driver import stages
from tilelang_cutedsl.driver.program import Program

program = Program.from_json(Path(__file__).with_name("program.json").read_text(encoding="utf-8"))
stages.compile_program(program.func, program.options, program.out_idx)
'''


def compile(program: Program) -> Artifact:
    """Lowering and emitting hold the GIL much of the time, so concurrent compiles move to workers once those are up."""
    options.require_compilable(program.options.arch)
    if options.announce_compiles():
        _log.info("Compiling kernel `%s` through CuTeDSL", program.name)
    with _contention.measure() as overlapping:
        if overlapping and _contention.overlaps >= _OVERLAPS_WORTH_WORKERS and options.worker_count() > 2:
            _whole_pool.start()  # It loads TileLang in the background, which takes seconds.
        if overlapping and _whole_pool.is_ready():
            # This process gets a second try: it may have ops that the user registered, and it raises TileLang's
            # exceptions with their own types.
            with contextlib.suppress(JobError):
                return compile_in_a_worker(program)
        return stages.compile_program(program.func, program.options, program.out_idx)


def compile_in_a_worker(program: Program) -> Artifact:
    """JobError stands for an error that may be the worker's alone."""
    try:
        return _whole_pool.run(f"{__name__}:_compile_json", program.to_json(), time_limit=options.compile_time_limit())
    except JobError as job:
        if job.error is None or isinstance(job.error, ToolchainError):
            raise job.error or _report(program, job) from None
        raise


def _report(program: Program, job: JobError) -> ToolchainError:
    files = {"program.json": program.to_json(), "reproduce.py": _REPRODUCE}
    return failure.report(f"the compile of `{program.name}` {job}", job.output, files)


def _compile_json(text: str) -> Artifact:
    program = Program.from_json(text)
    return stages.compile_program(program.func, program.options, program.out_idx)


def _preload() -> None:
    jobs.preload()
    with contextlib.suppress(Exception):  # Only a warm-up.
        stages.compile_program(sample.increment(), CompileOptions(options.ARCH_WITHOUT_GPU))
