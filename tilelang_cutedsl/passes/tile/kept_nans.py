"""Keep the NaN of a reduction with `nan_propagate` and `clear=False`, which the installed TileLang may drop."""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl.compat import meanings
from tilelang_cutedsl.compat.tvm import get_stmt_span, tirx
from tilelang_cutedsl.lowering.locate import location_of
from tilelang_cutedsl.passes.base import Context, Level, required
from tilelang_cutedsl.passes.tile.common import syntax
from tilelang_cutedsl.passes.tile.common.windows import region_of

_OPS = {"max": "tl.max_nan", "absmax": "tl.max_nan", "min": "tl.min_nan"}
_TYPES = ("float16", "bfloat16")
"""The only ones that take `nan_propagate`."""


@required("kept-nans", Level.TILE)
def keep_reduced_nans(func: Any, context: Context) -> Any:
    if not meanings.UPDATES_DROP_NANS:
        return func

    def mend(statement: Any, buffers: list[Any]) -> Any:
        call, span = statement.value, get_stmt_span(statement)
        source, target, kind, dim, clears = call.args
        window = region_of(target)
        if clears or kind.value not in _OPS or not (call.annotations or {}).get("nan_propagate"):
            return None
        if window is None or not window.is_whole or str(window.buffer.dtype) not in _TYPES:
            return None
        context.applied(f"`{window.buffer.name}` keeps a NaN", location_of(statement))
        result = window.buffer
        buffers.append(part := tirx.decl_buffer(result.shape, result.dtype, "reduced", scope="local.fragment"))
        fresh = syntax.with_operands(target, [tirx.BufferLoad(part, window.starts), *list(target.args)[1:]])
        reduction = syntax.with_operands(call, [source, fresh, kind, dim, tirx.const(True, clears.dtype)])
        place = [tirx.Var(f"i{side}", "int32") for side in range(len(result.shape))]
        both = (tirx.BufferLoad(each, place) for each in (result, part))
        update = tirx.BufferStore(result, syntax.call_of(result.dtype, _OPS[kind.value], *both), place)
        for index, size in reversed(list(zip(place, result.shape, strict=True))):
            update = tirx.For(index, 0, size, tirx.ForKind.PARALLEL, update)
        return tirx.SeqStmt([tirx.Evaluate(reduction, span), update])

    return syntax.with_calls_expanded(func, ("tl.tileop.reduce",), mend)
