"""Keep a thread's stores in order when it writes three, five or seven adjacent words, which no vector store can.

L1 merges writes to a sector when they follow each other. ptxas would scatter them among the thread's other stores.
"""

from __future__ import annotations

from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.counters import advance, turns
from tilelang_cutedsl.support.dtypes import HANDLE, VOID


def keep_store_order(kernel: ir.Kernel) -> ir.Kernel:
    return ir.rewrite(kernel, _in_order)


def _in_order(loop: ir.Node) -> ir.Node:
    match loop:
        case ir.For(body=(ir.Store(buffer=ir.Var(scope="global"), value=ir.Load(buffer=source) as word) as store,)):
            count, is_word = turns(loop) or 0, word.dtype.bits == 32 and word.dtype.lanes == 1
            if count not in (3, 5, 7) or not is_word or source.scope != "local":
                return loop
            if all(advance(store.index, loop.var, i) == 1 for i in range(count - 1)):
                place = ir.Call(HANDLE, "tirx.address_of", (ir.Load(word.dtype, store.buffer, store.index),))
                call = ir.Call(VOID, "store_now", (place, word))
                return replace(loop, body=(ir.Evaluate(call, location=store.location),))
    return loop
