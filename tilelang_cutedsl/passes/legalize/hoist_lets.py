"""Bindings that always run become statements. `deep-expressions` has gathered them at each expression's top."""

from __future__ import annotations

from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.base import Context, required


@required("hoist-lets")
def hoist_lets(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    return ir.rewrite_statements(kernel, _hoist)


def _hoist(stmt: ir.Stmt) -> ir.Stmt | ir.Block:
    if isinstance(stmt, ir.While):  # its condition runs again at each turn
        return stmt
    lets = [operand for operand in ir.operands(stmt) if isinstance(operand, ir.Let)]
    before = (replace(binding, location=stmt.location) for let in lets for binding in let.bindings)
    return (*before, ir.map_children(stmt, lambda child: child.body if child in lets else child)) if lets else stmt
