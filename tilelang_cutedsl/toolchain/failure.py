"""Turns a failed job into an error with a folder that reproduces it."""

from __future__ import annotations

import contextlib
import hashlib
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from tilelang_cutedsl import options
from tilelang_cutedsl.errors import CompileError, ToolchainError
from tilelang_cutedsl.toolchain import scratch, worker

_FOLDERS_KEPT = 50
_LINES_SHOWN = 30


def report(reason: str, output: str, files: dict[str, str], cause: BaseException | None = None) -> ToolchainError:
    """`files` must hold reproduce.py. Raises SetupError instead if the temporary folder is full."""
    scratch.require_room(worker.lasting_temp)
    lines = [reason]
    if (tail := output.strip().splitlines()[-_LINES_SHOWN:]) and output.strip() not in reason:
        lines += ["It printed:", *(f"  {line}" for line in tail)]
    if folder := _save({**files, "output.txt": f"{reason}\n\n{output}"}):
        lines.append(f"To reproduce: {shlex.join([sys.executable, str(folder / 'reproduce.py')])}")
    error = ToolchainError("\n".join(lines))
    if isinstance(cause, CompileError):
        error.location, error.module_line = cause.location, cause.module_line
    return error


def _save(files: dict[str, str]) -> Path | None:
    inputs = ascii([text for name, text in files.items() if name != "output.txt"])
    name = hashlib.sha256(inputs.encode()).hexdigest()[:16]
    with contextlib.suppress(OSError):
        folder = _fill(options.cache_folders()[0] / "failures" / name, files)
        with contextlib.suppress(OSError):
            for old in sorted(folder.parent.iterdir(), key=lambda path: path.stat().st_mtime)[:-_FOLDERS_KEPT]:
                shutil.rmtree(old, ignore_errors=True)
        return folder
    with contextlib.suppress(OSError):
        return _fill(Path(tempfile.mkdtemp(prefix="tilelang-cutedsl-failure-", dir=worker.lasting_temp)), files)
    return None


def _fill(folder: Path, files: dict[str, str]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8", errors="backslashreplace")
    folder.touch()
    return folder.absolute()
