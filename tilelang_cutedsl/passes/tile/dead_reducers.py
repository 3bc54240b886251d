"""Drop reducers whose result nothing can see. Older TileLang let them be; this one refuses any that is not finalised.

They are common where a compile-time flag switches off the updates and `T.finalize_reducer`, but not the allocation.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tilelang_cutedsl.compat.tvm import tirx, tvm
from tilelang_cutedsl.passes.base import Context, Level, required

_ANNOTATIONS = ("reducer_info", "reducer_info_v2")
_FINALISERS = ("tl.tileop.finalize_reducer", "tl.tileop.finalize_reducer_v2")
_WRITERS = ("tl.tileop.fill",)
_READS_STATE = 2  # TVM's CallEffectKind: the higher ones change something


@required("dead-reducers", Level.TILE)
def drop_dead_reducers(func: Any, context: Context) -> Any:
    if (mended := without_dead_reducers(func)) is not func:
        context.applied("reducers that are never finalised are dropped")
    return mended


def without_dead_reducers(func: Any) -> Any:
    """TileLang still reports one that is read, or that uses `T.reducer_init`, which older TileLang lacked."""
    dead = _never_finalised(func.body)
    while dead:
        body = _without(func.body, dead)
        if not (still_used := dead & _mentioned(body)):
            return func.with_body(body)
        dead -= still_used
    return func


def _rewrite(body: Any, kinds: tuple[str, ...], change: Callable[[Any], Any]) -> Any:
    """Only nodes of these kinds reach Python, which keeps the search cheap. `change` returns None to keep a node."""
    return tirx.stmt_functor.ir_transform(body, None, change, [f"tirx.{kind}" for kind in kinds])


def _never_finalised(body: Any) -> set[Any]:
    """Reducers are identified by their data variables, which their views share."""
    reducers: set[Any] = set()

    def note_allocations(block: Any) -> None:
        reducers.update(var for name in _ANNOTATIONS for var in block.annotations.get(name, ()))

    def note_finaliser(statement: Any) -> None:
        reducers.discard(_target(statement.value, _FINALISERS))

    _rewrite(body, ("SBlock",), note_allocations)
    if reducers:
        _rewrite(body, ("Evaluate",), note_finaliser)
    return reducers


def _target(call: Any, ops: tuple[str, ...]) -> Any:
    """If `call` is one of `ops`, the buffer behind its first argument, which is an element or a region."""
    if not isinstance(call, tirx.Call) or getattr(call.op, "name", None) not in ops:
        return None
    first = call.args[0].args[0] if isinstance(call.args[0], tirx.Call) else call.args[0]
    return first.buffer.data if isinstance(first, tirx.BufferLoad) else None


def _without(body: Any, dead: set[Any]) -> Any:
    def change(node: Any) -> Any:
        if isinstance(node, tirx.SBlock):
            return _without_allocations(node, dead)
        if isinstance(node, tirx.BufferStore):
            return _effects_of(*node.indices, node.value) if node.buffer.data in dead else None
        return _effects_of(*node.value.args) if _target(node.value, _WRITERS) in dead else None

    return _rewrite(body, ("SBlock", "BufferStore", "Evaluate"), change)


def _effects_of(*operands: Any) -> Any:
    """What must still happen of a dropped write: the calls in it that change something, such as an atomic."""
    kept = []

    def search(node: Any) -> Any:
        if not isinstance(node, tirx.Call) or not _has_effect(node):
            return None
        kept.append(tirx.Evaluate(node))  # whole, since it may evaluate its arguments only under a condition
        return node

    for operand in operands:
        tirx.stmt_functor.ir_transform(tirx.Evaluate(operand), search, None, ["tirx.Call"])
    return tirx.stmt_seq(*kept) if kept else tirx.Evaluate(0)


def _has_effect(value: Any) -> bool:
    kinds: list[Any] = []

    def note(node: Any) -> None:
        if isinstance(node, tirx.Call):
            kinds.append(node.op.get_attr("TCallEffectKind") if isinstance(node.op, tvm.ir.Op) else None)

    tirx.stmt_functor.post_order_visit(value, note)
    return any(kind is None or int(kind) > _READS_STATE for kind in kinds)


def _without_allocations(block: Any, dead: set[Any]) -> Any:
    annotations = {}
    for name, value in block.annotations.items():
        if isinstance(value, Mapping) and any(key in dead for key in value):
            if live := {key: item for key, item in value.items() if key not in dead}:
                annotations[name] = live
        else:
            annotations[name] = value
    reads, writes = ([part for part in parts if part.buffer.data not in dead] for parts in (block.reads, block.writes))
    allocations = [buffer for buffer in block.alloc_buffers if buffer.data not in dead]
    unchanged = block.name_hint, block.body, block.init
    return tirx.SBlock(block.iter_vars, reads, writes, *unchanged, allocations, block.match_buffers, annotations)


def _mentioned(body: Any) -> set[Any]:
    found = set()

    def note(node: Any) -> None:
        if isinstance(node, (tirx.BufferLoad, tirx.BufferStore)):
            found.add(node.buffer.data)
        elif isinstance(node, tirx.Var):
            found.add(node)

    tirx.stmt_functor.post_order_visit(body, note)
    return found
