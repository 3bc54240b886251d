"""The modules in the folder that TILELANG_CUTEDSL_EDIT names, which stand in for emitted ones."""

from __future__ import annotations

import ast
import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from tilelang_cutedsl import options
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.errors import CompileError, Location, ToolchainError, attempting
from tilelang_cutedsl.support import container

_KNOWN_BY_VERSION = {"cutlass", "tilelang_cutedsl", *sys.stdlib_module_names}


def path_for(program: Program, key: str) -> Path | None:
    folder = options.edit_folder()
    return folder and folder / f"{container.file_stem(program.name, key)}.py"


def write(path: Path, source: str) -> None:
    with attempting(f"write to {path.parent}, which TILELANG_CUTEDSL_EDIT names"):
        container.write_atomically(path, source.encode())


def exists(path: Path | None) -> bool:
    """A link to nowhere counts, so that it is reported and not replaced."""
    return path is not None and os.path.lexists(path)


class EditedModule:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with attempting(f"read the edited module {path}"):
                self.source = path.read_text(encoding="utf-8-sig")
            self._tree = ast.parse(self.source, path)
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise self._fault("it is not UTF-8; save it in that encoding", line) from None
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            reason = f"{type(error).__name__}: {getattr(error, 'msg', error)}"
            raise self._fault(reason, getattr(error, "lineno", None)) from None

    def imports_other_code(self) -> bool:
        """Then its text does not say what it builds."""
        nodes = list(ast.walk(self._tree))
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
        return not _KNOWN_BY_VERSION.issuperset(name.partition(".")[0] for name in names)

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except CompileError as error:
            fault = self._fault(error.message, error.module_line)
            raise type(error)(fault.message, fault.location or error.location) from None

    def _fault(self, reason: str, line: int | None) -> CompileError:
        location = Location(str(self.path), line) if line else None
        return ToolchainError(f"the edited module {self.path} does not build: {reason}", location)
