"""Guard each element of a slice that straddles the end of a tensor's row.

TileLang guards `A[i : i + 4]` as a whole. If one element is outside the tensor, a load gives zeros for those inside
too, and a store drops them. Here such a slice takes a slower path, one element at a time.
"""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl.compat.tilelang.lowering import pass_configs
from tilelang_cutedsl.compat.tvm import get_stmt_span, key_of, tirx, tvm
from tilelang_cutedsl.lowering.locate import location_of
from tilelang_cutedsl.passes.base import Context, Level, required
from tilelang_cutedsl.passes.tile.common.integers import Integers
from tilelang_cutedsl.passes.tile.common.syntax import Names, find, in_kernels, op_name, replace

_TAKE_VALUES = ("tirx.if_then_else", "tirx.reinterpret")


@required("vector-ends", Level.TILE)
def guard_vector_ends(func: Any, context: Context) -> Any:
    if not find(func.body, "Ramp") or pass_configs().get("tl.disable_safe_memory_legalize"):
        return func
    edges = _Edges(func)
    # Other calls may take the place, and not its value.
    calls = (call for call in find(func.body, "Call") if op_name(call) not in _TAKE_VALUES and call.dtype.lanes == 1)
    places = {key_of(argument) for call in calls for argument in call.args}

    def change(original: Any, node: Any) -> Any:
        if isinstance(node, tirx.BufferLoad):
            fits = None if key_of(original) in places else edges.whole_if(node)
            return None if fits is None else tirx.if_then_else(fits, node, _gathered(node))
        if isinstance(node, tirx.BufferStore) and (fits := edges.whole_if(node)) is not None:
            node = _scattered_unless(fits, node)
        if not node.same_as(original):
            context.applied("a slice that passes the tensor's end keeps the elements inside", location_of(original))
        return node

    return in_kernels(func, lambda block: replace(block, ("BufferLoad", "BufferStore", "Bind", "Evaluate"), change))


class _Edges:
    def __init__(self, func: Any) -> None:
        self._names, self._integers = Names(func), Integers(func)

    def whole_if(self, access: Any) -> Any:
        """When it can stay one access, or None for always. TileLang itself counts a negative start from the end."""
        *rows, ramp = access.indices
        if not isinstance(ramp, tirx.Ramp) or access.buffer.scope() != "global" or access.buffer.dtype.bits < 8:
            return None
        if access.predicate is not None or access.buffer.dtype.lanes > 1 or any(row.dtype.lanes > 1 for row in rows):
            return None
        lanes, size, stride = int(ramp.lanes), access.buffer.shape[-1], self._integers.of(ramp.stride)
        if stride.low < 0 or self._integers.of(ramp).high < self._integers.of(size).low:
            return None
        if stride.low == stride.high == 1 and self._is_multiple(ramp.base, lanes) and self._is_multiple(size, lanes):
            return None
        return tirx.Or(ramp.base < 0, ramp.base + ramp.stride * (lanes - 1) < size)

    def _is_multiple(self, value: Any, lanes: int) -> bool:
        known = tvm.arith.Analyzer().modular_set(self._names.inlined(value))
        return bool(known.coeff % lanes == 0 and known.base % lanes == 0)


def _elements(access: Any) -> list[list[Any]]:
    *rows, ramp = access.indices
    return [[*rows, ramp.base + ramp.stride * lane] for lane in range(int(ramp.lanes))]


def _gathered(load: Any) -> Any:
    elements = [tirx.BufferLoad(load.buffer, indices) for indices in _elements(load)]
    return tirx.Shuffle(elements, list(range(len(elements))))


def _scattered_unless(fits: Any, store: Any) -> Any:
    value, span = tirx.Var("slice", store.value.dtype), get_stmt_span(store)
    whole = tirx.BufferStore(store.buffer, value, store.indices, None, span)
    each = [
        tirx.BufferStore(store.buffer, tirx.Shuffle([value], [lane]), indices, None, span)
        for lane, indices in enumerate(_elements(store))
    ]
    return tirx.SeqStmt([tirx.Bind(value, store.value, span), tirx.IfThenElse(fits, whole, tirx.SeqStmt(each), span)])
