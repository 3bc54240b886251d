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


def kernel(jit: JITImpl, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The one that an eager call would launch."""
    if (key := kernel_key(jit, args, kwargs)) not in jit._kernel_cache:
        jit._kernel_cache[key] = jit.compile(*args, **kwargs)
    return jit._kernel_cache[key]


def template(jit: JITImpl, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any | None:
    """An eager function's PrimFunc with variables for its `T.const` sizes, if it has any. Its kernels are missing."""
    found = _template(jit, args, kwargs)
    return found.prim_func.with_attr("global_symbol", found.name) if found.matcher else None


def size_names(jit: JITImpl, constants: Mapping[str, Any]) -> list[str]:
    """Those of `T.const`."""
    return [name for *_, name in (_template(jit, (), constants).matcher or {}).values()]


def _template(jit: JITImpl, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    key, _, constants = jit.func._parse_phase1_key(*args, **kwargs)
    return jit.func.p1_cache.get(key) or jit.func._build_tir_template(**constants)
