"""Drop the bindings and allocations that nothing uses. A binding with an effect still runs, once."""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.passes.base import Context, required


@required("unused")
def drop_unused(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    return ir.updated(kernel, body=without_unused(kernel.body, context.facts))


def without_unused(block: ir.Block, facts: Facts) -> ir.Block:
    used: set[ir.Node] = set()

    def prune(statements: ir.Block) -> ir.Block:
        kept: list[ir.Stmt] = []
        for stmt in reversed(statements):
            match stmt:
                case ir.Bind(var=var, value=value) | ir.Alloc(var=var, initial=value) if var not in used:
                    if value is None or not any(ir.calls(value)) or not facts.effects.of(value).changes_something:
                        continue
                    stmt = ir.Evaluate(value, location=stmt.location)
            kept.append(ir.map_blocks(stmt, prune))
            used.update(node for operand in ir.operands(stmt) for node in ir.walk(operand) if type(node) is ir.Var)
        return tuple(reversed(kept))

    return prune(block)
