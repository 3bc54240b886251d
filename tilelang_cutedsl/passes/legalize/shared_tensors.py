"""A tensor that reaches one kernel by two ways is not `restrict` there, if the kernel writes it by either.

The ways may be a pointer, a tensor map, a view that the host makes, or an address passed as a number. Otherwise a load
could go through the read-only cache, or stay in a register, and miss the kernel's own write.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.launches import Origins, parameter_usage
from tilelang_cutedsl.passes.base import Context, Level, required
from tilelang_cutedsl.support.dtypes import BOOL


@required("shared-tensors", Level.MODULE)
def unrestrict_shared_tensors(module: ir.Module, context: Context) -> ir.Module:
    origins = Origins(module.host)
    for launch in module.launches():
        context.kernel = launch.kernel
        pointers = [(position, origins.of(arg)) for position, arg in enumerate(launch.args) if arg.dtype != BOOL]
        pairs = [(i, j) for (i, one), (j, other) in itertools.combinations(pointers, 2) if one & other]
        usage = parameter_usage(context.facts, context.target) if pairs else []
        shared = {position for pair in pairs if any(usage[each].written for each in pair) for position in pair}
        kernel = module.kernel(launch.kernel)
        if names := [
            each.var.name for position, each in enumerate(kernel.params) if position in shared and each.restrict
        ]:
            context.applied(f"{', '.join(names)} may reach the same memory", launch.location)
            params = (replace(each, restrict=False) if i in shared else each for i, each in enumerate(kernel.params))
            module = module.with_kernel(replace(kernel, params=tuple(params)))
    return module
