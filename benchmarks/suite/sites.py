"""Where kernels are written. Each `with T.Kernel(...)` in a package's source is one site."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

_OPENERS = ("Kernel", "ClusterKernel")


class Site(NamedTuple):
    file: str
    line: int
    function: str
    """The outermost one around it. PrimFuncs are mostly called `main` or `kernel`."""

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


def sites_under(source: Path) -> list[Site]:
    return [site for path in sorted(source.rglob("*.py")) for site in _sites_in(path, source)]


@functools.cache
def _sites_in(path: Path, source: Path) -> list[Site]:
    text = path.read_bytes()
    if b"Kernel(" not in text:
        return []
    functions: dict[int, str] = {}
    for outer in ast.walk(ast.parse(text)):  # outer nodes come first
        if isinstance(outer, ast.FunctionDef):
            for node in ast.walk(outer):
                if isinstance(node, ast.Call) and getattr(node.func, "attr", None) in _OPENERS:
                    functions.setdefault(node.lineno, outer.name)
    return [Site(str(path.relative_to(source)), line, name) for line, name in sorted(functions.items())]


class Tracker:
    """Notes the sites that TileLang's frontend runs."""

    def __init__(self, source: Path) -> None:
        self._source = source
        self._seen: list[Site] = []

    def install(self) -> None:
        import tilelang.language

        for name in _OPENERS:
            setattr(tilelang.language, name, self._noting(getattr(tilelang.language, name)))

    def take(self) -> list[Site]:
        """Those run since the last time."""
        seen, self._seen = self._seen, []
        return list(dict.fromkeys(seen))

    def _noting(self, opener: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(opener)
        def open_kernel(*args: Any, **kwargs: Any) -> Any:
            caller = sys._getframe(1)
            if (path := Path(caller.f_code.co_filename)).is_relative_to(self._source):
                self._seen += [site for site in _sites_in(path, self._source) if site.line == caller.f_lineno]
            return opener(*args, **kwargs)

        return open_kernel
