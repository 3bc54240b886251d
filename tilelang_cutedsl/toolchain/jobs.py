"""Builds, as jobs for the pool."""

from __future__ import annotations

import contextlib
from pathlib import Path

from tilelang_cutedsl import options
from tilelang_cutedsl.artifact import Binary
from tilelang_cutedsl.compat import contract, versions
from tilelang_cutedsl.errors import CompileError, SetupError, ToolchainError
from tilelang_cutedsl.toolchain import dsl, failure, warm_up, worker
from tilelang_cutedsl.toolchain.descriptors import Descriptor
from tilelang_cutedsl.toolchain.pool import JobError, Pool

_REPRODUCE = '''\
"""Compiles kernel.py in this process, and leaves the intermediate files in build/."""

from pathlib import Path

from tilelang_cutedsl.toolchain import dsl

folder = Path(__file__).resolve().parent
(folder / "build").mkdir(exist_ok=True)
dsl.build((folder / "kernel.py").read_text(encoding="utf-8"), folder / "build")
'''

_pool = Pool(f"{__name__}:preload")


def start() -> None:
    """Load CuTeDSL in the background, so that it is ready when the first source is."""
    if not worker.inside:
        versions.require(versions.DSL)
        _pool.start()


def build(source: str, keep_dir: Path | None = None) -> Binary:
    """Compile an emitted module in a worker. `keep_dir` receives the MLIR and other intermediate files."""
    if worker.inside:
        return _build_here(source, keep_dir)
    versions.require(versions.DSL)
    versions.warn_if_untested(versions.DSL)
    limit = options.compile_time_limit()
    try:
        return _pool.run(f"{__name__}:_build_here", source, keep_dir and keep_dir.absolute(), time_limit=limit)
    except JobError as job:
        if job.error is not None:
            raise job.error from None
        raise _report(source, f"CuTeDSL {job}", job.output) from None


def try_to_build(source: str, stop: Descriptor | None) -> Binary | None:
    """As `build`, but a failure gives None and leaves no report. So does `stop`, once it can be read."""
    with contextlib.suppress(CompileError, JobError):
        if worker.inside:
            return dsl.build(source)
        return _pool.run(f"{dsl.__name__}:build", source, time_limit=options.compile_time_limit(), stop=stop)
    return None


def preload() -> None:
    # A first compile imports and initialises much that later ones share. If it fails, so will they, and say why.
    with contextlib.suppress(Exception):
        dsl.build(warm_up.SOURCE)


def _build_here(source: str, keep_dir: Path | None) -> Binary:
    contract.check_if_untested(versions.DSL)
    try:
        return dsl.build(source, keep_dir)
    except Exception as error:
        if isinstance(error, (CompileError, SetupError)) and not isinstance(error, ToolchainError):
            raise
        reason = error.message if isinstance(error, ToolchainError) else f"{type(error).__name__}: {error}"
        raise _report(source, reason, worker.printed(), error) from None


def _report(source: str, reason: str, output: str, cause: BaseException | None = None) -> ToolchainError:
    return failure.report(reason, output, {"kernel.py": source, "reproduce.py": _REPRODUCE}, cause)
