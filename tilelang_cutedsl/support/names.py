"""Python names for the user's names: kept where possible, never clashing and never code."""

from __future__ import annotations

import contextlib
import keyword
import re
import unicodedata
from collections.abc import Iterable, Iterator


def identifier(name: str, *, ascii_only: bool = False) -> str:
    """Python folds names by NFKC. Leading double underscores are left to the staging code."""
    name = unicodedata.normalize("NFKC", name)[:100]
    name = "".join(c if f"_{c}".isidentifier() and (c.isascii() or not ascii_only) else "_" for c in name)
    name = re.sub(r"^__+", "_", name)
    return name if name.isidentifier() and name != "_" else f"v{name}"


class Names:
    """Hands out names that are unique among those in scope; a block's names are free again after it."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {*keyword.kwlist, *taken}
        self._scopes: list[list[str]] = [[]]
        self._last_suffix: dict[str, int] = {}

    def fresh(self, wanted: str, *, ascii_only: bool = False) -> str:
        name = stem = identifier(wanted, ascii_only=ascii_only)
        while name in self._taken:
            self._last_suffix[stem] = suffix = self._last_suffix.get(stem, 0) + 1
            name = f"{stem}_{suffix}"
        self._taken.add(name)
        self._scopes[-1].append(name)
        return name

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        self._scopes.append([])
        yield
        self._taken.difference_update(self._scopes.pop())
        self._last_suffix.clear()
