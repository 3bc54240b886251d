"""Bindings that always run become statements. `split_deep_expressions` has gathered them at each expression's top."""

from __future__ import annotations

from dataclasses import replace

from tilelang_cutedsl import ir


def hoist_lets(kernel: ir.Kernel) -> ir.Kernel:
    return ir.map_children(kernel, _hoist)


def _hoist(stmt: ir.Stmt) -> ir.Block:
    before: list[ir.Stmt] = []

    def child(node: ir.Node) -> ir.Node | ir.Block:
        if isinstance(node, ir.Stmt):
            return _hoist(node)
        if isinstance(node, ir.Let) and not isinstance(stmt, ir.While):
            before.extend(replace(binding, location=stmt.location) for binding in node.bindings)
            return node.body
        return node

    stmt = ir.map_children(stmt, child)
    return (*before, stmt)
