"""Keep a short array in registers when a run-time value indexes it.

One such access would put the array on the stack, and make all its other accesses loads and stores too.
"""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.support.dtypes import VOID

MOST_ELEMENTS = 12


def keep_arrays_in_registers(kernel: ir.Kernel) -> ir.Kernel:
    sizes: dict[ir.Node, int] = {}
    known: set[ir.Node] = set()
    """What becomes a constant once loops are unrolled."""
    indexed, unfit = set[ir.Node](), set[ir.Node]()

    def is_known(value: ir.Expr) -> bool:
        return all(
            isinstance(x, (ir.Const, ir.Binary, ir.Cast, ir.Select, ir.Ramp)) or x in known for x in ir.walk(value)
        )

    for node in ir.walk(kernel):
        match node:
            case ir.Alloc(var=ir.Var(scope="local", pointee=pointee), size=int(size)) if size <= MOST_ELEMENTS:
                if pointee is not None and pointee.bits >= 8:
                    sizes[node.var] = size
            case ir.For() if is_known(node.start) and is_known(node.stop):
                known.add(node.var)
            case ir.Bind() if sizes and is_known(node.value):
                known.add(node.var)
            case ir.Load() | ir.Store() if node.buffer in sizes and not is_known(node.index):
                dtype = node.dtype if isinstance(node, ir.Load) else node.value.dtype
                (indexed if dtype == node.buffer.pointee else unfit).add(node.buffer)
            case ir.Call(op="tirx.address_of", args=(ir.Load(buffer=buffer),)):
                unfit.add(buffer)
    if not (chosen := indexed - unfit):
        return kernel

    def select(node: ir.Node) -> ir.Node:
        if not isinstance(node, (ir.Load, ir.Store)) or node.buffer not in chosen or is_known(node.index):
            return node
        notes = {"size": sizes[node.buffer]}
        if isinstance(node, ir.Load):
            return ir.Call(node.dtype, "pick", (node.buffer, node.index), annotations=notes)
        put = ir.Call(VOID, "put", (node.buffer, node.index, node.value), annotations=notes)
        return ir.Evaluate(put, location=node.location)

    return ir.rewrite(kernel, select)
