"""The compiler's stages, and where a kernel comes from: an edited module, a bundle, the cache or a compile."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilelang_cutedsl import (
    bundle,
    cache,
    container,
    deep_stack,
    emit,
    host,
    includes,
    ir,
    lowering,
    passes,
    sample,
    toolchain,
)
from tilelang_cutedsl import options as settings
from tilelang_cutedsl.artifact import Artifact, Binary
from tilelang_cutedsl.errors import CompileError, ForeignCallError, ToolchainError, UnsupportedError
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.passes import two_blocks
from tilelang_cutedsl.program import Program
from tilelang_cutedsl.toolchain import failure, jobs
from tilelang_cutedsl.toolchain.pool import JobError, Pool

_OLDEST_SM = 80
# Under TileLang's logger, so that `tilelang.set_log_level` applies.
_log = logging.getLogger("tilelang.cutedsl")


def emit_source(lowered: lowering.Lowered, options: CompileOptions) -> str:
    """The CuTeDSL module for a lowered program's kernels."""
    folders = includes.search_path(options)

    def emit_module() -> str:
        alignments = host.checked_alignments(lowered.func, lowered.host, lowered.device)
        kernels = ir.read_module(lowered.device, lowered.func, alignments, folders)
        return emit.emit_module(passes.legalize(kernels, options), options)

    try:
        return deep_stack.retry_if_deep(emit_module)
    except emit.UnsupportedCall as error:
        # Lowering keeps the lines of most statements, but the program as written has them all.
        raise UnsupportedError(error.message, ir.find_call(lowered.func, error.op) or error.location) from None


def compile_program(
    func: Any,
    options: CompileOptions,
    out_idx: Sequence[int] = (),
    source: str | None = None,
    time_limit: float | None = None,
) -> Artifact:
    """Compile a PrimFunc, with no cache. `out_idx` lists the parameters that a call allocates and returns.

    `source` stands in for the emitted module. `time_limit` covers CuTeDSL's part.
    """
    if options.sm < _OLDEST_SM:
        raise UnsupportedError(f'CuTeDSL needs sm_{_OLDEST_SM} or later; for {options.arch}, keep target="cuda"')
    toolchain.start()
    return deep_stack.run_if_deep(func, lambda: _run_stages(func, options, out_idx, source, time_limit))


def _run_stages(
    func: Any, options: CompileOptions, out_idx: Sequence[int], source: str | None, time_limit: float | None
) -> Artifact:
    lowered = lowering.lower(func, options)
    try:
        if source is None:
            source, binary = _emit_and_build(lowered, options, time_limit)
        else:
            binary = toolchain.build(source, time_limit=time_limit)
    except ForeignCallError as error:
        raise CompileError(error.message, ir.find_call(func, error.function)) from None
    plan = host.build_plan(lowered.func, lowered.host, lowered.device, binary.kernels, out_idx)
    return Artifact(str(func.attrs["global_symbol"]), options.arch, source, binary, plan)


def _emit_and_build(lowered: lowering.Lowered, options: CompileOptions, time_limit: float | None) -> tuple[str, Binary]:
    source = emit_source(lowered, options)
    binary = toolchain.build(source, time_limit=time_limit)
    # Only ptxas knows whether a kernel does with the registers that a second block leaves it.
    if two_blocks.TRACE in source and any(kernel.local_bytes for kernel in binary.kernels):
        flags = (*options.compile_flags, settings.flag_without("two-blocks"))
        if (roomy := emit_source(lowered, replace(options, compile_flags=flags))) != source:
            return roomy, toolchain.build(roomy, time_limit=time_limit)
    return source, binary


def obtain(program: Program) -> Artifact:
    """The kernel for a program that the user will run. It joins the bundle being recorded, if there is one."""
    edit_path = _edit_path(program)
    if edit_path is not None and edit_path.exists():
        artifact = _edited(program, edit_path)
    else:
        artifact = lookup_or_compile(program)
        if edit_path is not None:
            container.write_atomically(edit_path, artifact.source.encode())
    if settings.record_folder() is not None:
        bundle.note_kernel(bundle.Item(program.key, program.signature(), artifact), program.to_json())
    return artifact


def lookup_or_compile(program: Program, time_limit: float | None = None, isolate: bool = False) -> Artifact:
    """The kernel from a bundle, the cache or the compiler. Safe from any thread.

    `time_limit`, in seconds, always covers CuTeDSL. It covers TileLang's lowering too when that runs in a worker, which
    `isolate` ensures at the price of waiting for `start_workers`.
    """
    if bundled := bundle.find_kernel(program.key, program.options.arch):
        return bundled
    if settings.strict():
        bundle.require_compiling_allowed(f"the kernel {program.signature()}")
    return cache.get_or_build(program.key, lambda: _compile(program, time_limit, isolate))


def compile_many(
    programs: Iterable[Program], time_limit: float | None = None, isolate: bool = False
) -> Iterator[tuple[int, Artifact | Exception]]:
    """`lookup_or_compile` on every core. Yields each program's index with its kernel or its error, as they finish.

    Closing the iterator drops the programs that have not started.
    """
    threads = ThreadPoolExecutor(settings.worker_count(), "tilelang-cutedsl")
    try:
        futures = {threads.submit(lookup_or_compile, each, time_limit, isolate): i for i, each in enumerate(programs)}
        for future in as_completed(futures):
            try:
                result: Artifact | Exception = future.result()
            except Exception as error:
                result = error
            yield futures.pop(future), result
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def start_workers() -> None:
    """Load TileLang in the background, for workers that compile whole programs. That takes seconds."""
    _whole_pool.start()


def _edit_path(program: Program) -> Path | None:
    folder = settings.edit_folder()
    return folder and folder / f"{container.file_stem(program.name, program.key)}.py"


def _edited(program: Program, path: Path) -> Artifact:
    source = path.read_text(encoding="utf-8-sig")
    _log.info("Kernel `%s` is built from %s", program.name, path)
    identity = f"{program.key}+{hashlib.sha256(source.encode()).hexdigest()}"
    return cache.get_or_build(identity, lambda: compile_program(program.func, program.options, program.out_idx, source))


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

from tilelang_cutedsl import compiler
from tilelang_cutedsl.program import Program

program = Program.from_json(Path(__file__).with_name("program.json").read_text(encoding="utf-8"))
compiler.compile_program(program.func, program.options, program.out_idx)
'''


def _compile(program: Program, time_limit: float | None, isolate: bool) -> Artifact:
    """Lowering and emitting hold the GIL much of the time, so concurrent compiles move to workers once those are up."""
    if settings.announce_compiles():
        _log.info("Compiling kernel `%s` through CuTeDSL", program.name)
    with _contention.measure() as overlapping:
        if overlapping and _contention.overlaps >= _OVERLAPS_WORTH_WORKERS and settings.worker_count() > 2:
            start_workers()
        if isolate or ((overlapping or time_limit) and _whole_pool.is_ready()):
            try:
                return _whole_pool.run(
                    f"{__name__}:_compile_json",
                    program.to_json(),
                    time_limit=time_limit or settings.compile_time_limit(),
                )
            except JobError as job:
                # Other errors get a second try here: this process may have ops that the user registered, and it
                # raises TileLang's exceptions with their own types.
                if isolate or job.error is None or isinstance(job.error, ToolchainError):
                    raise job.error or _report(program, job) from None
        return compile_program(program.func, program.options, program.out_idx, time_limit=time_limit)


def _report(program: Program, job: JobError) -> ToolchainError:
    files = {"program.json": program.to_json(), "reproduce.py": _REPRODUCE}
    return failure.report(f"the compile of `{program.name}` {job}", job.output, files)


def _compile_json(text: str) -> Artifact:
    program = Program.from_json(text)
    return compile_program(program.func, program.options, program.out_idx)


def _preload() -> None:
    jobs.preload()
    with contextlib.suppress(Exception):  # Only a warm-up.
        compile_program(sample.increment(), CompileOptions(settings.ARCH_WITHOUT_GPU))
