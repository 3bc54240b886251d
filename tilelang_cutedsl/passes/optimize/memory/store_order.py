"""Keep a thread's stores in order when it writes three, five or seven adjacent words, which no vector store can.

L1 merges writes to a sector when they follow each other. ptxas would scatter them among the thread's other stores.

Precondition: the words go to a tensor of the kernel's. A pointer that was made from a number may be into shared memory.
And working out their place changes nothing, since that now comes before the word is read.
"""

from __future__ import annotations

from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.loops import advance, counts_to
from tilelang_cutedsl.passes.base import Context, optional
from tilelang_cutedsl.support.dtypes import HANDLE, VOID


@optional("store-order")
def keep_store_order(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    facts, tensors = context.facts, {param.var for param in kernel.params}

    def in_order(loop: ir.Stmt) -> ir.Stmt:
        match loop:
            case ir.For(body=(ir.Store(buffer=ir.Var(scope="global"), value=ir.Load() as word) as store,)):
                count, is_word = counts_to(loop) or 0, word.dtype.bits == 32 and word.dtype.lanes == 1
                if count not in (3, 5, 7) or not is_word or word.buffer.scope != "local":
                    return loop
                if any(advance(store.index, loop.var, i) != 1 for i in range(count - 1)):
                    context.declined(f"the {count} words are not adjacent", store.location)
                    return loop
                if not facts.aliases.buffers(store.buffer) <= tensors:
                    context.declined(f"`{store.buffer.name}` may not be in global memory", store.location)
                    return loop
                if facts.effects.of(store.index).changes_something:
                    context.declined("the index has an effect", store.location)
                    return loop
                context.applied(f"{count} stores to `{store.buffer.name}` keep their order", store.location)
                place = ir.Address(HANDLE, store.buffer, store.index, word.dtype)
                call = ir.Call(VOID, "own.store_now", (place, word))
                return replace(loop, body=(ir.Evaluate(call, location=store.location),))
        return loop

    return ir.rewrite_statements(kernel, in_order)
