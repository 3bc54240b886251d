"""`functools.cached_property` without its lock. Before Python 3.12 a fork can inherit that held."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class lazy(Generic[T]):
    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
