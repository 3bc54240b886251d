"""Refuse a program whose parameters share one buffer.

`compat.tilelang.frontend` keeps them apart, but only in functions that are built while this backend is switched on.
"""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl.compat.tvm import key_of
from tilelang_cutedsl.errors import CompileError
from tilelang_cutedsl.lowering.locate import location_of_span
from tilelang_cutedsl.passes.base import Context, Level, required


@required("parameters", Level.TILE)
def refuse_shared_parameters(func: Any, context: Context) -> Any:
    positions: dict[int, int] = {}
    for position, param in enumerate(func.params, start=1):
        buffer = func.buffer_map.get(param)
        first = positions.setdefault(key_of(param if buffer is None else buffer.data), position)
        if first != position:
            raise CompileError(
                f"parameters {first} and {position} have one object as their annotation, which makes them the same\n"
                "Write an annotation for each, or switch tilelang-cutedsl on before the function is defined.",
                location_of_span(func.span),
            )
    return func
