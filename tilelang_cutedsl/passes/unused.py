"""Drop the bindings and allocations that nothing uses. A binding with an effect still runs, once."""

from __future__ import annotations

from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.effects import has_effect


def drop_unused(kernel: ir.Kernel) -> ir.Kernel:
    return replace(kernel, body=without_unused(kernel.body))


def without_unused(block: ir.Block) -> ir.Block:
    return _prune(block, set())


def _prune(block: ir.Block, used: set[ir.Node]) -> ir.Block:
    kept: list[ir.Stmt] = []
    for stmt in reversed(block):
        match stmt:
            case ir.Bind(var=var, value=value) | ir.Alloc(var=var, initial=value) if var not in used:
                if value is None or not has_effect(value):
                    continue
                stmt = ir.Evaluate(value, location=stmt.location)
            case ir.If():
                stmt = replace(stmt, then=_prune(stmt.then, used), otherwise=_prune(stmt.otherwise, used))
            case ir.For() | ir.While():
                stmt = replace(stmt, body=_prune(stmt.body, used))
        for child in ir.children(stmt):
            if isinstance(child, ir.Expr):
                used.update(node for node in ir.walk(child) if type(node) is ir.Var)
        kept.append(stmt)
    return tuple(reversed(kept))
