"""Keep a short array in registers when a run-time value indexes it.

One such access would put the array on the stack, and make all its other accesses loads and stores too.

Precondition: no copy or product uses the array meanwhile, since a store now rewrites every element. An element whose
address is taken is no `Load`, so it is never replaced by a copy. Its array has to be in memory anyway.
"""

from __future__ import annotations

from collections import defaultdict

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.base import Context, Knob, optional
from tilelang_cutedsl.support.dtypes import VOID

MOST_ELEMENTS = Knob("elements", 12, range(65))


@optional("register-arrays", knobs=(MOST_ELEMENTS,))
def keep_arrays_in_registers(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    facts = context.facts
    arrays = {each.var: each for each in facts.definitions.values() if isinstance(each, ir.Alloc) and _is_array(each)}
    accesses = (node for node in facts.nodes if isinstance(node, (ir.Load, ir.Store)) and node.buffer in arrays)
    indexed: dict[ir.Var, list[ir.Load | ir.Store]] = defaultdict(list)
    for access in accesses:
        if not facts.loops.is_fixed(access.index):
            indexed[access.buffer].append(access)
    addressed = {node.buffer for node in facts.nodes if isinstance(node, ir.Address)} if indexed else set()
    sizes = {}
    for array, uses in indexed.items():
        size, location = arrays[array].size or 0, arrays[array].location
        if size > context.value(MOST_ELEMENTS):
            context.declined(f"`{array.name}` has over {context.value(MOST_ELEMENTS)} elements", location)
        elif array in addressed or array in facts.aliases.escaped:
            context.declined(f"the address of `{array.name}` is taken", location)
        elif array in facts.asynchrony.lent:
            context.declined(f"`{array.name}` may be in use by a product", location)
        elif any((use if isinstance(use, ir.Load) else use.value).dtype != array.pointee for use in uses):
            context.declined(f"`{array.name}` is indexed as a vector or as another type", location)
        else:
            context.applied(f"`{array.name}` stays in registers", location)
            sizes[array] = size

    def select(node: ir.Node) -> ir.Node | ir.Block:
        if not isinstance(node, (ir.Load, ir.Store)) or node.buffer not in sizes or facts.loops.is_fixed(node.index):
            return node
        notes = {"size": sizes[node.buffer]}
        if isinstance(node, ir.Load):
            return ir.Call(node.dtype, "own.pick", (node.buffer, node.index), annotations=notes)
        value, before = node.value, list[ir.Stmt]()
        if any(facts.effects.of(part).changes_something for part in (value, node.index)):
            # A store evaluates its value first, and a call its index.
            value = ir.Var(value.dtype, "value")
            before.append(ir.Bind(value, node.value, location=node.location))
        put = ir.Call(VOID, "own.put", (node.buffer, node.index, value), annotations=notes)
        return *before, ir.Evaluate(put, location=node.location)

    return ir.rewrite(kernel, select) if sizes else kernel


def _is_array(alloc: ir.Alloc) -> bool:
    return alloc.var.scope == "local" and alloc.var.pointee is not None and alloc.var.pointee.bits >= 8
