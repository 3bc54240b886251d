"""Pair the stores of a thread that writes 32 adjacent bytes or more, 16 at a time.

Each such instruction fills half of 32 sectors, and L2 takes as long over half a sector as over a whole one.
`tl.store_pair` has neighbouring lanes trade halves first.

Precondition: the kernel never reads the tensor. A thread could miss its own store, now that another one makes it, and
the second vector is computed before the first is stored.
"""

from __future__ import annotations

import math
from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.loops import advance, counts_to, value_at
from tilelang_cutedsl.passes.base import Context, optional
from tilelang_cutedsl.support.dtypes import VOID

_USUAL_ROWS = 4096
FEWEST_ELEMENTS = 1 << 18
"""A smaller tensor is written sooner than the extra instructions are fetched."""


@optional("store-pairing", is_tuned=True)
def pair_stores(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    tensors = {param.var: param for param in kernel.params if param.var.scope == "global"}

    def pair(loop: ir.Stmt) -> ir.Stmt:
        if not isinstance(loop, ir.For) or len(loop.body) != 1 or (count := counts_to(loop)) is None:
            return loop
        (only,) = loop.body
        guard = only if isinstance(only, ir.If) and len(only.then) == 1 and not only.otherwise else None
        store = guard.then[0] if guard else only
        if (
            not isinstance(store, ir.Store)
            or store.buffer not in tensors
            or not _pairs_up(store, guard, loop.var, count)
        ):
            return loop
        effects, name = context.facts.effects, store.buffer.name
        if store.buffer in context.facts.aliases.escaped or effects.overlaps(effects.whole.reads, [store.buffer]):
            context.declined(f"the kernel may read `{name}`", store.location)
        elif not _may_be_large(tensors[store.buffer]):
            context.declined(f"`{name}` is small", store.location)
        else:
            context.applied(f"stores to `{name}` fill whole sectors", store.location)
            call = _store_pair(store, loop.var)
            body = replace(guard, then=(call,)) if guard else call
            return replace(loop, step=ir.Const(loop.var.dtype, 2), body=(body,))
        return loop

    return ir.rewrite_statements(kernel, pair)


def _may_be_large(param: ir.Param) -> bool:
    return len(param.shape) < 2 or math.prod(extent or _USUAL_ROWS for extent in param.shape) >= FEWEST_ELEMENTS


def _pairs_up(store: ir.Store, guard: ir.If | None, counter: ir.Var, count: int) -> bool:
    dtype = store.value.dtype
    parts = (store.index, store.value, *([guard.condition] if guard else []))
    has_calls = any(isinstance(node, (ir.Call, ir.Let)) for part in parts for node in ir.walk(part))
    if dtype.bits * dtype.lanes != 128 or dtype.bits < 8 or store.index.dtype.lanes > 1 or count % 2 or has_calls:
        return False
    if count > 64 or store.buffer.pointee != dtype.element:
        return False
    return all(
        advance(store.index, counter, i) == dtype.lanes and (guard is None or _stays(guard.condition, counter, i))
        for i in range(0, count, 2)
    )


def _stays(node: ir.Node, counter: ir.Var, i: int) -> bool:
    """Whether it has one value for `i` and `i + 1`."""
    if (value := value_at(node, counter, i)) is not None:
        return value == value_at(node, counter, i + 1)
    return all(_stays(child, counter, i) for child in ir.children(node))


def _store_pair(store: ir.Store, counter: ir.Var) -> ir.Stmt:
    following = ir.Binary(counter.dtype, "+", counter, ir.Const(counter.dtype, 1))
    second = ir.rewrite(store.value, lambda node: following if node is counter else node)
    call = ir.Call(VOID, "own.store_pair", (store.buffer, store.index, store.value, second))
    return ir.Evaluate(call, location=store.location)
