"""Fill with the value of `T.annotate_safe_value` wherever a load passes a tensor's end.

TMA and `cp.async` can only fill with zeros. TileLang uses TMA in a pipeline all the same, and where a hand-written
`cp.async` starts out of bounds, it writes the safe value to the first element alone.
"""

from __future__ import annotations

import math
from typing import Any

from tilelang_cutedsl.compat.tilelang.lowering import pass_configs
from tilelang_cutedsl.compat.tvm import get_stmt_span, key_of, tirx
from tilelang_cutedsl.lowering.locate import location_of
from tilelang_cutedsl.passes.base import Context, Level, required
from tilelang_cutedsl.passes.tile.common.syntax import (
    annotation_of,
    calls_of,
    is_shared,
    op_name,
    with_statements,
)
from tilelang_cutedsl.passes.tile.common.windows import buffers_of, element_at, pointee, region_of
from tilelang_cutedsl.passes.tile.tensor_ends import CP_ASYNC, elements_of
from tilelang_cutedsl.passes.tile.tma_windows import COPY, without_tma


@required("safe-values", Level.TILE)
def keep_safe_values(func: Any, context: Context) -> Any:
    tensors = {key for key, value in annotation_of(func, "safe_value_map").items() if not _is_zero(value)}
    if not tensors or pass_configs().get("tl.disable_safe_memory_legalize"):
        return func
    replacements, buffers = {}, buffers_of(func)
    for statement in calls_of(func.body, (COPY, *CP_ASYNC)):
        call = statement.value
        if op_name(call) == COPY:
            source, target = map(region_of, list(call.args)[:2])
            if source and target and source.storage in tensors and is_shared(target.buffer):
                replacements[key_of(statement)] = without_tma(statement)
        else:
            place, first = (pointee(pointer, buffers) for pointer in list(call.args)[:2])
            if place is not None and first is not None and key_of(first.buffer.data) in tensors:
                replacements[key_of(statement)] = _one_by_one(statement, place, first)
        if key_of(statement) in replacements:
            context.applied("threads make this copy, to fill it with the safe value", location_of(statement))
    return with_statements(func, replacements)


def _is_zero(value: Any) -> bool:
    number = getattr(value, "value", value)
    return isinstance(number, (int, float)) and number == 0 and math.copysign(1, number) > 0


def _one_by_one(statement: Any, target: Any, source: Any) -> Any:
    """TileLang guards each of these loads."""
    condition = list(statement.value.args)[3:]
    step = tirx.Var("element", "int32")
    value, place = element_at(source, step), element_at(target, step)
    if condition:
        value = tirx.if_then_else(condition[0], value, tirx.const(0, value.dtype))
    span = get_stmt_span(statement)
    store = tirx.BufferStore(place.buffer, value, place.indices, None, span)
    return tirx.For(step, 0, elements_of(statement.value), tirx.ForKind.UNROLLED, store, span=span)
