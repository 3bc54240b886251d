"""Tell LLVM a tensor's alignment, so that it merges adjacent accesses.

Precondition: the launcher checks it. It does so for a call's tensors, but not for addresses that the host computes.
"""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.launches import parameter_usage
from tilelang_cutedsl.passes.base import Context, optional


@optional("alignment")
def promise_alignment(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    facts, params = context.facts, []
    tensors: set[ir.Expr] = {argument.var for argument in facts.host.arguments if argument.tensor}
    for position, (param, usage) in enumerate(zip(kernel.params, parameter_usage(facts, context.target), strict=True)):
        element = param.var.pointee
        if param.var.scope == "global" and 8 * usage.alignment > max(8, element.bits if element else 8):
            if facts.launches and all(launch.args[position] in tensors for launch in facts.launches):
                context.applied(f"`{param.var.name}` is aligned to {usage.alignment} bytes")
                param = ir.updated(param, alignment=usage.alignment)
            else:
                context.declined(f"the address of `{param.var.name}` is not that of a tensor which the launcher checks")
        params.append(param)
    return ir.updated(kernel, params=tuple(params))
