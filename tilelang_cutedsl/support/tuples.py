"""For call paths, where a Python frame is too dear."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any


def picker(indices: Sequence[int]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    """Takes these items of a tuple. Unlike `itemgetter`, it gives a tuple however few they are."""
    if len(indices) > 1:
        return operator.itemgetter(*indices)
    return operator.itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))
