"""Let an SM hold two blocks of a kernel that has one warpgroup to copy and one to compute.

TileLang gives them 24 and 240 registers a thread, which is just over half of an SM's. With 232 a second block fits,
and uses the tensor cores while the first waits or writes its results.
"""

from __future__ import annotations

import re
from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.counters import thread_binding

_REGISTERS_AT_LAUNCH = 128
_WARPGROUP = 128
_SHARED_BYTES_PER_SM, _RESERVED_BYTES_PER_BLOCK = 228 << 10, 1 << 10
_MOST_COLUMNS = 176
"""ptxas refuses an instruction whose operands would not fit in the registers at launch."""
_SET_REGISTERS = "tl.set_max_nreg"
_KEPT, _ASKED = 24, 240
_GRANTED = 2 * _REGISTERS_AT_LAUNCH - _KEPT
TRACE = f"tl.request_registers({_GRANTED})"
"""In the source of a kernel that this changed."""


def fit_two_blocks(kernel: ir.Kernel) -> ir.Kernel:
    if kernel.threads != (2 * _WARPGROUP, 1, 1) or not kernel.has_fixed_threads or kernel.min_blocks_per_sm != 1:
        return kernel
    if not _trades_at_once(kernel) or not _shared_memory_allows(kernel):
        return kernel
    calls = [node for node in ir.walk(kernel) if isinstance(node, ir.Call)]
    ops = [call.op for call in calls]
    # The linker refuses an imported function that has more registers than its caller.
    if ops.count(_SET_REGISTERS) != 2 or "imported_call" in ops:
        return kernel
    if not 0 < max(map(_wgmma_columns, calls)) <= _MOST_COLUMNS:
        return kernel

    def ask_for_fewer(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Call) and _setting(node) == (_ASKED, True):
            return replace(node, args=(ir.Const(node.args[0].dtype, _GRANTED), node.args[1]))
        return node

    return replace(ir.rewrite(kernel, ask_for_fewer), min_blocks_per_sm=2)


def _trades_at_once(kernel: ir.Kernel) -> bool:
    """One warpgroup now waits for the registers of the other, so that one must give them up before anything else."""
    binding = thread_binding(kernel)
    for stmt in kernel.body:
        match stmt:
            case ir.If(then=(ir.Evaluate(value=one), *_), otherwise=(ir.Evaluate(value=other), *_)) if binding:
                trades = {_setting(one), _setting(other)} == {(_KEPT, False), (_ASKED, True)}
                if trades and _splits_warpgroups(stmt.condition, binding.var):
                    return True
    return False


def _splits_warpgroups(condition: ir.Expr, thread: ir.Var) -> bool:
    match condition:
        case ir.Binary(op="<", a=index, b=ir.Const(value=bound)) | ir.Binary(op="<=", a=ir.Const(value=bound), b=index):
            return index is thread and bound == _WARPGROUP
    return False


def _setting(call: ir.Expr) -> tuple[int, bool] | None:
    """The number of registers, and whether it is a rise."""
    match call:
        case ir.Call(op=op, args=(ir.Const(value=count), ir.Const(value=rises))) if op == _SET_REGISTERS:
            return int(count), bool(rises)
    return None


def _wgmma_columns(call: ir.Call) -> int:
    match call.args:
        case (ir.Text(value=shape), *_) if call.op.startswith("tl.ptx_wgmma_"):
            return int(columns[1]) if (columns := re.search(r"n(\d+)", shape)) else 0
    return 0


def _shared_memory_allows(kernel: ir.Kernel) -> bool:
    if kernel.dynamic_shared_bytes is None:
        return False
    arrays = (node for node in ir.walk(kernel) if isinstance(node, ir.Alloc) and node.var.scope.startswith("shared"))
    static = sum((array.size or 0) * (array.var.pointee.bits if array.var.pointee else 8) // 8 for array in arrays)
    aligned = -(-static // 1024) * 1024  # dynamic shared memory starts at such a boundary
    return 2 * (aligned + kernel.dynamic_shared_bytes + _RESERVED_BYTES_PER_BLOCK) <= _SHARED_BYTES_PER_SM
