"""Compile an emitted module in this process."""

from __future__ import annotations

import contextlib
import linecache
import os
import re
import tempfile
import traceback
import types
from collections.abc import Iterator
from pathlib import Path

from tilelang_cutedsl.artifact import Binary
from tilelang_cutedsl.errors import CompileError, SetupError, ToolchainError
from tilelang_cutedsl.support.file_digests import FileDigest
from tilelang_cutedsl.toolchain.cubin import describe_kernel, embedded_ptx

_MODULE = "kernel.py"


@contextlib.contextmanager
def loaded(source: str, directory: Path) -> Iterator[types.ModuleType]:
    """The module, run from a file in `directory` since kernels are staged from their source. Nothing else keeps it."""
    path = directory / _MODULE
    path.write_text(source, encoding="utf-8")
    module = types.ModuleType("tilelang_cutedsl_kernel")
    module.__file__ = str(path)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
        yield module
    finally:
        linecache.cache.pop(str(path), None)
        module.__dict__.clear()


def build(source: str, keep_dir: Path | None = None) -> Binary:
    """`keep_dir` receives the module, its MLIR, its PTX and its cubin."""
    keep_dir = keep_dir and keep_dir.absolute()
    with tempfile.TemporaryDirectory(prefix="tilelang-cutedsl-") as scratch:
        try:
            with loaded(source, Path(scratch)) as module, _keeping_mlir(keep_dir), _working_in(scratch):
                built, names = module.build(os.curdir), module.KERNELS
        except SetupError:
            raise
        except CompileError as error:
            error.module_line = _line_in(Path(scratch, _MODULE), error)
            raise
        except (Exception, SystemExit) as error:
            message = re.sub(r"\x1b\[\d+m", "", str(error)).strip()
            failure = ToolchainError(f"CuTeDSL could not compile the kernel: {type(error).__name__}: {message}")
            failure.module_line = _line_in(Path(scratch, _MODULE), error)
            raise failure from error
        finally:
            if keep_dir is not None:
                for file in Path(scratch).iterdir():
                    (keep_dir / file.name).write_bytes(file.read_bytes())
    kernels = tuple(describe_kernel(built.cubin, *pair) for pair in zip(names, built.symbols, strict=True))
    ptx = embedded_ptx(built.cubin) if built.ptx is None else built.ptx
    return Binary(ptx, built.cubin, kernels, tuple(map(FileDigest.of, built.headers)))


def _line_in(path: Path, error: BaseException | None) -> int | None:
    """The innermost line of the module that the error passed through. The DSL wraps those that a kernel raises."""
    line = None
    while error is not None:
        frames = traceback.walk_tb(error.__traceback__)
        line = [line, *(number for frame, number in frames if frame.f_code.co_filename == str(path))][-1]
        if isinstance(error, SyntaxError) and error.filename == str(path):
            line = error.lineno
        error = error.__cause__ or error.__context__
    return line


@contextlib.contextmanager
def _working_in(directory: str) -> Iterator[None]:
    """NVRTC looks for headers in the working folder, which no key covers. And the DSL cannot quote every path."""
    previous = os.open(os.curdir, os.O_PATH)
    try:
        os.chdir(directory)
        yield
    finally:
        os.fchdir(previous)
        os.close(previous)


def _keeping_mlir(directory: Path | None) -> contextlib.AbstractContextManager[object]:
    if directory is None:
        return contextlib.nullcontext()
    from tilelang_cutedsl.compat import cutedsl  # The client imports this module too.

    directory.mkdir(parents=True, exist_ok=True)
    return cutedsl.watching_traces(lambda module: (directory / "kernel.mlir").write_text(str(module)))
