"""TileLang names every constant that it broadcasts; the number itself reads better."""

from __future__ import annotations

from tilelang_cutedsl import ir


def inline_constants(kernel: ir.Kernel) -> ir.Kernel:
    constants: dict[ir.Node, ir.Const] = {}

    def inline(node: ir.Node) -> ir.Node:
        match node:
            case ir.Bind(var=var, value=ir.Const() as constant) if var.name.startswith("broadcast_var"):
                constants[var] = constant
            case ir.Bind(var=var):
                constants.pop(var, None)
        return constants.get(node, node)

    return ir.rewrite(kernel, inline)
