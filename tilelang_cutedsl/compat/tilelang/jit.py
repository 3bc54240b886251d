"""The object that `@tilelang.jit` makes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tilelang.jit import JITImpl

__all__ = ["JITImpl"]


def launch_parameters(jit: JITImpl) -> Mapping[str, Any]:
    """An eager function's tensors and scalars, each with its buffer or variable."""
    return getattr(jit.func, "tensor_args", {})


def kernel_key(jit: JITImpl, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Equal for two calls if TileLang would serve both with one kernel."""
    return jit.func.parse_args(*args, **kwargs)[0]
