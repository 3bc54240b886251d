"""The one way in which a function of TileLang's is replaced."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

_Replacement = TypeVar("_Replacement", bound=Callable[..., Any])


def replaces(owner: Any, name: str) -> Callable[[_Replacement], _Replacement]:
    """The decorated function takes its place, and receives the original as its first argument."""
    original = getattr(owner, name)

    def install(replacement: _Replacement) -> _Replacement:
        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return replacement(original, *args, **kwargs)

        setattr(owner, name, wrapper)
        return replacement

    return install
