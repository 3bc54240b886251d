"""Decide which promises about a kernel's tensors are safe to give LLVM.

`readonly` with `noalias` turns loads into `ld.global.nc`. But LLVM takes `noalias` to mean that no barrier or fence
can change the tensor, so one that threads use to talk to each other must not have it.
"""

from __future__ import annotations

import re
from dataclasses import replace

from tilelang_cutedsl import ir

_READ_ONLY_ARGUMENT = {
    **{f"tl.ldg{bits}": 0 for bits in (32, 64, 128, 256)},
    "tl.ptx_cp_async": 1,
    "tirx.ptx_cp_async": 1,
}
_BLOCK_SYNCS = ("sync", "barrier")
_WIDER_SYNCS = ("atomic", "fence", "sync_grid", "cluster", "membar")
_C_SYNCS = re.compile(r"sync|bar|atom|fence|cluster|acq|release|relaxed|wait|\bred\.|volatile(?!_*\s*\()|tl::|cute::")


def infer_aliasing(kernel: ir.Kernel) -> ir.Kernel:
    read: set[ir.Var] = set()
    written: set[ir.Node] = set()
    escaped: set[ir.Node] = set()
    calls: set[str] = set()
    pending: list[ir.Node] = [kernel]
    while pending:
        match node := pending.pop():
            case ir.Load():
                read.add(node.buffer)
                pending.append(node.index)
            case ir.Store():
                written.add(node.buffer)
                pending += (node.index, node.value)
            case ir.Call(op="tirx.address_of", args=(ir.Load() as element,)):
                escaped.add(element.buffer)
                pending.append(element.index)
            case ir.Call():
                calls.add(node.op.lower())
                pending += (_as_read(node, position, arg) for position, arg in enumerate(node.args))
            case ir.Text():  # the name of an imported function, or the source of a @cute.jit one
                calls.add(node.value.lower())
            case ir.Var():
                escaped.add(node)
            case _:
                pending += ir.children(node)

    imported = ("".join((kernel.imported_source, *kernel.included_texts)) if "imported_call" in calls else "").lower()
    syncs_beyond_block = any(word in op for op in calls for word in _WIDER_SYNCS) or bool(_C_SYNCS.search(imported))
    syncs = syncs_beyond_block or any(word in op for op in calls for word in _BLOCK_SYNCS)

    def promise(param: ir.Param) -> ir.Param:
        readonly = param.var not in written and param.var not in escaped
        shared_between_threads = syncs_beyond_block or (syncs and (param.var in read or param.var in escaped))
        return replace(param, readonly=readonly, noalias=param.noalias and (readonly or not shared_between_threads))

    return replace(kernel, params=tuple(map(promise, kernel.params)))


def _as_read(call: ir.Call, position: int, argument: ir.Expr) -> ir.Expr:
    match argument:
        case ir.Call(op="tirx.address_of", args=(element,)) if _READ_ONLY_ARGUMENT.get(call.op) == position:
            return element
    return argument
