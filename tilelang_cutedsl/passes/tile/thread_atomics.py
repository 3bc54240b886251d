"""Let every thread apply its own value in `T.atomic_add(Total, X[thread])`.

With a whole buffer as its target, that is a tile op: TileLang shares the target's elements out among the threads, as if
all had the same value. One thread's value then counts, where TileLang's manual promises a reduction over all of them.
"""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl.compat.tvm import get_stmt_span, key_of, tirx
from tilelang_cutedsl.lowering.locate import location_of
from tilelang_cutedsl.passes.base import Context, Level, required
from tilelang_cutedsl.passes.tile.common.syntax import (
    THREAD_INDEX,
    Names,
    call_of,
    calls_of,
    op_name,
    with_statements,
)
from tilelang_cutedsl.passes.tile.common.windows import POINTER, READ, WRITE, region_of

_ELEMENT_OPS = {f"tl.tileop.atomic{name}": f"tl.atomic_{name}_elem_op" for name in ("add", "max", "min")}


@required("thread-atomics", Level.TILE)
def give_threads_their_atomics(func: Any, context: Context) -> Any:
    scalars = [each for each in calls_of(func.body, _ELEMENT_OPS) if region_of(each.value.args[0]) is None]
    if not scalars:
        return func
    names, replacements = Names(func), {}
    for statement in scalars:
        value = statement.value.args[0]
        # A shuffle or a vote may have made the value the same in all threads, and then it is meant to count once.
        is_plain = all(not op_name(node) or _is_elementwise(node) for node in names.sources(value))
        if is_plain and names.depends_on_thread(value):
            replacements[key_of(statement)] = _in_each_thread(statement)
            context.applied("each thread applies its own value", location_of(statement))
    return with_statements(func, replacements)


def _is_elementwise(call: Any) -> bool:
    kind = call.op.get_attr("TCallEffectKind")
    return op_name(call) == THREAD_INDEX or (kind is not None and int(kind) <= int(tirx.CallEffectKind.Pure.value))


def _in_each_thread(statement: Any) -> Any:
    call, span = statement.value, get_stmt_span(statement)
    target = region_of(call.args[1])
    assert target is not None and target.extents is not None
    steps = [tirx.Var("element", extent.dtype) for extent in target.extents]
    place = tirx.BufferLoad(target.buffer, [start + step for start, step in zip(target.starts, steps, strict=True)])
    value = tirx.Var("value", place.dtype)
    pointer = call_of("handle", POINTER, place, 1, READ | WRITE)
    order = call.annotations.get("memory_order", 0)
    body = tirx.Evaluate(call_of("handle", _ELEMENT_OPS[op_name(call)], pointer, value, order), span)
    for step, extent in zip(reversed(steps), reversed(target.extents), strict=True):
        body = tirx.For(step, tirx.const(0, step.dtype), extent, tirx.ForKind.SERIAL, body, span=span)
    return tirx.SeqStmt([tirx.Bind(value, call.args[0].astype(place.dtype), span), body])
