"""Keep a global load in flight beside the `cp.async` copies that follow it.

Two things would make them take turns. ptxas moves a read-only load down to its use, past any wait for copies. And a
thread stalls at a load's first use, which may be only a cast that nothing needs yet.

Precondition: nothing changes a pinned load's tensor, and nothing between a cast and its new place touches its arrays.
"""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts, asynchrony
from tilelang_cutedsl.analysis.aliases import is_pointer
from tilelang_cutedsl.passes.base import Context, optional
from tilelang_cutedsl.passes.optimize.memory.load_mover import pinned


@optional("loads-beside-copies")
def overlap_loads_with_copies(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    facts = context.facts
    if not any(ir.traits(call).awaits is ir.Queue.COPY for call in facts.calls):
        return kernel
    tensors = {param.var for param in kernel.params if param.var.scope == "global"}
    constant = {param.var for param in kernel.params if param.var in tensors and facts.effects.is_constant(param)}

    def visit(node: Any) -> Any:
        if not isinstance(node, (ir.Kernel, ir.For, ir.While)) or not _waits(node.body):
            return node
        body = _with_late_casts(node.body, context)
        for position, stmt in enumerate(body):
            match stmt:
                case ir.Bind(var=target) | ir.Store(buffer=ir.Var(scope="local" | "local.var") as target):
                    loads = pinned(stmt.value, tensors) is not stmt.value
                    if not loads or not _waits(passed := _until_use(body, position, {target}, facts)):
                        continue
                    if isinstance(node, ir.Kernel) and not asynchrony.starts(passed, ir.Queue.COPY):
                        continue  # No copy follows it, and ptxas may lift it to the earlier ones.
                    if (value := pinned(stmt.value, constant)) is stmt.value:
                        context.declined(f"`{target.name}` is loaded from a tensor that may change", stmt.location)
                    else:
                        context.applied(f"the load of `{target.name}` stays above a wait for copies", stmt.location)
                        body[position] = replace(stmt, value=value)
        return ir.updated(node, body=tuple(body))

    return visit(ir.rewrite_statements(kernel, visit))


def _with_late_casts(block: ir.Block, context: Context) -> list[ir.Stmt]:
    body, loaded = list(block), set()
    for stmt in block:
        match stmt:
            case ir.Store(value=ir.Load(buffer=ir.Var(scope="global"))):
                loaded.add(stmt.buffer)
            case ir.Store(index=ir.Const(), value=ir.Cast(value=ir.Load(index=ir.Const()) as load, random_bits=None)):
                arrays = {load.buffer, stmt.buffer}
                if load.buffer in loaded and all(each.scope == "local" for each in arrays):
                    position = body.index(stmt)
                    passed = _until_use(body, position, arrays, context.facts)
                    if _waits(passed) and not any(isinstance(each, ir.Jump) for each in ir.statements(passed)):
                        context.applied(
                            f"the cast of `{load.buffer.name}` moves below a wait for copies", stmt.location
                        )
                        body.insert(position + len(passed), body.pop(position))
                    elif _waits(tuple(body[position:])):
                        context.declined(f"the cast of `{load.buffer.name}` is needed before the wait", stmt.location)
    return body


def _until_use(body: list[ir.Stmt], position: int, names: set[ir.Var], facts: Facts) -> ir.Block:
    """The statements after `position`, up to the first that mentions one of `names` or may reach its memory."""
    buffers = [buffer for name in names if is_pointer(name) for buffer in facts.aliases.buffers(name)]

    def leaves_alone(stmt: ir.Stmt) -> bool:
        effects = facts.effects.of(stmt)
        return names.isdisjoint(ir.walk(stmt)) and not facts.effects.overlaps(effects.reads | effects.writes, buffers)

    return tuple(itertools.takewhile(leaves_alone, body[position + 1 :]))


def _waits(block: ir.Block) -> bool:
    return asynchrony.awaits(block, ir.Queue.COPY)
