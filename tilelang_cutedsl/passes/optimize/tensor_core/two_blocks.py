"""Let an SM hold two blocks of a kernel that has one warpgroup to copy and one to compute.

TileLang gives them 24 and 240 registers a thread, which is just over half of an SM's. With 232 a second block fits,
and uses the tensor cores while the first waits or writes its results.

Precondition: the copying warpgroup gives up its registers before it does anything else, since the other now waits for
them.
"""

from __future__ import annotations

from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts, asynchrony
from tilelang_cutedsl.analysis.aliases import is_shared
from tilelang_cutedsl.artifact import KernelInfo
from tilelang_cutedsl.passes.base import Context, optional
from tilelang_cutedsl.target import RESERVED_SHARED_BYTES, WARPGROUP, Target

_REGISTERS_AT_LAUNCH = 128
_MOST_COLUMNS = 176
"""ptxas refuses an instruction whose operands would not fit in the registers at launch."""
_SET_REGISTERS = "tl.set_max_nreg"
_KEPT, _ASKED = 24, 240
_GRANTED = 2 * _REGISTERS_AT_LAUNCH - _KEPT
_DYNAMIC_ALIGNMENT = 1024


def _spills(built: KernelInfo) -> str | None:
    return f"with {_GRANTED} registers it has {built.local_bytes} bytes of stack" if built.local_bytes else None


@optional("two-blocks", is_tuned=True, undo_if=_spills)
def fit_two_blocks(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    if not context.facts.has_call(_SET_REGISTERS):
        return kernel
    if obstacle := _obstacle(context.facts, context.target):
        context.declined(obstacle)
        return kernel

    def ask_for_fewer(stmt: ir.Stmt) -> ir.Stmt:
        match stmt:
            case ir.Evaluate(value=ir.Call(args=(count, rises)) as call) if _setting(stmt) == (_ASKED, True):
                return replace(stmt, value=replace(call, args=(ir.Const(count.dtype, _GRANTED), rises)))
        return stmt

    context.applied(f"the computing warpgroup asks for {_GRANTED} registers, so that two blocks share an SM")
    return replace(ir.rewrite_statements(kernel, ask_for_fewer), min_blocks_per_sm=2)


def _obstacle(facts: Facts, target: Target) -> str | None:
    if facts.geometry.threads != (2 * WARPGROUP, 1, 1) or not facts.geometry.has_fixed_threads:
        return "the block is not two warpgroups"
    if facts.kernel.min_blocks_per_sm != 1:
        return "the kernel sets its own number of blocks"
    if not _trades_at_once(facts) or sum(call.op == _SET_REGISTERS for call in facts.calls) != 2:
        return f"the warpgroups do not start by taking {_KEPT} and {_ASKED} registers, once"
    if any(ir.traits(call).is_opaque for call in facts.calls):
        return "the linker refuses an imported function that has more registers than its caller"
    if not 0 < asynchrony.widest_product(facts.kernel) <= _MOST_COLUMNS:
        return f"it has no `wgmma`, or one of over {_MOST_COLUMNS} columns"
    return None if _shared_memory_allows(facts, target) else "two blocks need more shared memory than an SM has"


def _trades_at_once(facts: Facts) -> bool:
    return any(
        len(lower.threads) == WARPGROUP
        and {_setting(role.body[0]) for role in (lower, upper) if role.body} == {(_KEPT, False), (_ASKED, True)}
        for lower, upper in facts.roles.splits
    )


def _setting(stmt: ir.Stmt) -> tuple[int, bool] | None:
    """The number of registers, and whether it is a rise."""
    match stmt:
        case ir.Evaluate(value=ir.Call(op=op, args=(ir.Const(value=count), ir.Const(value=rises)))):
            return (int(count), bool(rises)) if op == _SET_REGISTERS else None
    return None


def _shared_memory_allows(facts: Facts, target: Target) -> bool:
    if facts.geometry.shared_bytes is None:
        return False
    arrays = (each for each in facts.definitions.values() if isinstance(each, ir.Alloc) and is_shared(each.var))
    static = sum((array.size or 0) * (array.var.pointee.bits if array.var.pointee else 8) // 8 for array in arrays)
    aligned = -(-static // _DYNAMIC_ALIGNMENT) * _DYNAMIC_ALIGNMENT
    return 2 * (aligned + facts.geometry.shared_bytes + RESERVED_SHARED_BYTES) <= target.shared_bytes_per_sm
