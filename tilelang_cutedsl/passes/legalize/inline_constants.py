"""TileLang names every constant that it broadcasts; the number itself reads better."""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.base import Context, required


@required("inline-constants")
def inline_constants(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    bindings = (each for each in context.facts.definitions.values() if isinstance(each, ir.Bind))
    constants: dict[ir.Expr, ir.Expr] = {each.var: each.value for each in bindings if isinstance(each.value, ir.Const)}

    def inline(node: ir.Node) -> ir.Node:
        is_named = isinstance(node, ir.Broadcast) and node.value in constants
        return ir.map_children(node, constants.__getitem__) if is_named else node

    return ir.rewrite(kernel, inline) if constants else kernel
