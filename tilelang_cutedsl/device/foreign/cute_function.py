"""Calls into a user's own `@cute.jit` function, which is traced in place."""

from __future__ import annotations

import functools
import hashlib
import linecache
import re
import traceback
from typing import Any

from tilelang_cutedsl.compat.cutedsl import cute, cutlass
from tilelang_cutedsl.device.core import interop, trace
from tilelang_cutedsl.device.core.pointers import Pointer, Space
from tilelang_cutedsl.device.core.values import Type, Value, as_value
from tilelang_cutedsl.errors import ForeignCallError

__all__ = ["CuteFunction"]

_NARROW_FLOATS = {"e4m3": "Float8E4M3FN", "e5m2": "Float8E5M2", "e8m0": "Float8E8M0FNU", "e2m1": "Float4E2M1FN"}
_SPACES = {Space.GLOBAL: cutlass.AddressSpace.gmem, Space.SHARED: cutlass.AddressSpace.smem}


class CuteFunction:
    """The function `name` of the Python module `source`."""

    def __init__(self, name: str, source: str) -> None:
        self.name, self.source = name, source
        self._file = f"<{name} {hashlib.sha256(source.encode()).hexdigest()[:8]}>"

    @functools.cached_property
    def _function(self) -> Any:
        namespace: dict[str, Any] = {"__name__": "device_function"}
        exec(compile(self.source, self._file, "exec", dont_inherit=True), namespace)
        return namespace[self.name]

    def __call__(self, *arguments: Any, returns: Type | None = None) -> Value | None:
        """Values arrive as the DSL's numbers, pointers as `cute.Pointer`, and Python numbers as they are."""
        # The DSL reads a function's source to stage its control flow.
        linecache.cache[self._file] = (len(self.source), None, self.source.splitlines(keepends=True), self._file)
        try:
            result = self._function(*map(_to_dsl, arguments))
            return returns(result if isinstance(result, (int, float)) else as_value(result)) if returns else None
        except Exception as error:
            lines = [frame.line for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self._file]
            message = re.sub(r"\x1b\[[\d;]+m", "", f"{type(error).__name__}: {error}").strip()
            where = f"\n  in {lines[-1]}" if lines else ""
            raise ForeignCallError.of(f"cute_jit<{self.name}>", message + where) from error
        finally:
            linecache.cache.pop(self._file, None)


def _to_dsl(argument: Any) -> Any:
    if isinstance(argument, Value):
        return interop.to_dsl(argument)
    if not isinstance(argument, Pointer):
        return argument
    name = _NARROW_FLOATS.get(argument.type.name)
    element = getattr(cutlass, name) if name else interop.dsl_type(argument.type)
    space = _SPACES.get(argument.space) if trace.current().sm else None
    return cute.make_ptr(
        element, interop.to_dsl(argument.address()), cutlass.AddressSpace.generic if space is None else space
    )
