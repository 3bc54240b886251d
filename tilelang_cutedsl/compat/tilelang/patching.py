"""The one way in which a function of TileLang's is replaced."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

_Replacement = TypeVar("_Replacement", bound=Callable[..., Any])
_is_suspended = contextvars.ContextVar("is_suspended", default=False)


def replaces(owner: Any, name: str, always: bool = False) -> Callable[[_Replacement], _Replacement]:
    """The decorated function takes its place, and receives the original as its first argument.

    With `always`, that holds inside `originals` too.
    """
    original = getattr(owner, name)

    def install(replacement: _Replacement) -> _Replacement:
        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            is_suspended = _is_suspended.get() and not always
            return original(*args, **kwargs) if is_suspended else replacement(original, *args, **kwargs)

        setattr(owner, name, wrapper)
        return replacement

    return install


@contextlib.contextmanager
def originals() -> Iterator[None]:
    """Inside, this thread's calls go to TileLang's own functions."""
    token = _is_suspended.set(True)
    try:
        yield
    finally:
        _is_suspended.reset(token)
