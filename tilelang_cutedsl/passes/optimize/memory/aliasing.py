"""Tell LLVM which tensors overlap no others, and which the kernel only reads.

`readonly` with `noalias` turns loads into `ld.global.nc`. But LLVM takes `noalias` to mean that no barrier or fence
can change the tensor, so one that threads use to talk to each other must not have it.
"""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.base import Context, optional
from tilelang_cutedsl.support.dtypes import HANDLE


@optional("aliasing")
def promise_no_aliasing(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    effects = context.facts.effects

    def promise(param: ir.Param) -> ir.Param:
        if param.var.dtype != HANDLE or param.var.scope == "grid_constant":
            return param
        readonly, name = not effects.is_written(param.var), param.var.name
        if not param.restrict:
            obstacle = "may overlap another tensor"
        elif effects.whole.orders >= ir.Scope.STREAM:
            obstacle = "may be changed by something outside the kernel, which the kernel waits for"
        elif not readonly and effects.may_be_shared_between_threads(param.var):
            obstacle = "is written, and threads may pass values through it"
        else:
            context.applied(f"`{name}` {'is read through the read-only cache' if readonly else 'overlaps nothing'}")
            return ir.updated(param, readonly=readonly, noalias=True)
        context.declined(f"`{name}` {obstacle}")
        return ir.updated(param, readonly=readonly)

    return ir.updated(kernel, params=tuple(map(promise, kernel.params)))
