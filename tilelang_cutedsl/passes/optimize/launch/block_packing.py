"""Run several blocks of one or two warps as one CUDA block.

A GPU starts blocks at a fixed rate and keeps only 32 on each SM, which bounds a kernel that gives each token a warp.
Here `threadIdx.y` tells the packed blocks apart. A small grid is left unpacked at launch, to reach every SM.

Precondition: no op looks beyond its warp, except that a barrier over a one-warp block becomes that warp's own. And
nothing depends on where dynamic shared memory starts, as the swizzle of a bulk copy does.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.analysis.aliases import ELSEWHERE, is_private, is_shared
from tilelang_cutedsl.analysis.loops import turns
from tilelang_cutedsl.passes.base import Context, Knob, Level, optional
from tilelang_cutedsl.support.dtypes import BOOL, HANDLE, I32, I64, U8, VOID
from tilelang_cutedsl.target import WARP, Target

PACKED_THREADS = Knob("threads", 128, (128, 256))
_FEWEST_BLOCKS = 3072
"""From here on, a few blocks more on one SM than on another cost little."""
_MOST_BYTES_LOADED = 96
"""By a thread. A block with more to do is bound by memory, and gains nothing."""
_BYTES_TO_HIDE_A_START = 3 << 10
"""Memory takes longer to move this much than the GPU to start a block."""
_SHARED_ALIGNMENT = 128


@optional("block-packing", Level.MODULE, knobs=(PACKED_THREADS,), is_tuned=True)
def pack_small_blocks(module: ir.Module, context: Context) -> ir.Module:
    for kernel in module.kernels:
        context.kernel = kernel.name
        facts = context.facts
        threads = facts.geometry.threads if facts.geometry.has_fixed_threads else None
        if threads is None or threads not in ((WARP, 1, 1), (2 * WARP, 1, 1)):
            continue
        most = context.value(PACKED_THREADS) // threads[0]
        if obstacle := _obstacle(facts, threads[0], most, context.target):
            context.declined(obstacle)
        else:
            context.applied(f"up to {most} blocks run as one")
            module = _packed(module, facts, most, context.target)
    return module


def regrouped(launch: ir.Launch, most: int) -> ir.Launch:
    """The launch of a kernel that runs up to `most` blocks as one."""
    blocks, part = launch.grid[0], _own_shared_bytes(launch)
    count: ir.Expr
    groups: ir.Expr
    if isinstance(blocks, ir.Const):
        count, groups = _int(most), ir.Const(blocks.dtype, -(-int(blocks.value) // most))
    else:
        dtype = blocks.dtype
        is_small = ir.Binary(BOOL, "<", blocks, ir.Const(dtype, _FEWEST_BLOCKS))
        packed = ir.Binary(dtype, "//", ir.Binary(dtype, "+", blocks, ir.Const(dtype, most - 1)), ir.Const(dtype, most))
        count, groups = ir.Select(I32, is_small, _int(1), _int(most)), ir.Select(dtype, is_small, blocks, packed)
    is_constant = isinstance(count, ir.Const) or not part
    shared_bytes = _int(most * part) if is_constant else ir.Binary(I32, "*", count, _int(part))
    block = (launch.block[0], count, launch.block[2])
    return replace(launch, grid=(groups, *launch.grid[1:]), block=block, shared_bytes=shared_bytes)


def _obstacle(facts: Facts, threads: int, most: int, target: Target) -> str | None:
    if len(facts.launches) > 1 or facts.kernel.cluster or facts.launches[0].cooperative:
        return "the launch is repeated, clustered or cooperative"
    if (blocks := facts.geometry.grid[0]) is not None and blocks < _FEWEST_BLOCKS:
        return f"the grid has under {_FEWEST_BLOCKS} blocks along x"
    for call in facts.calls:
        traits = ir.traits(call)
        is_within_a_warp = traits.convergent <= ir.Scope.WARP and not traits.sees_block_shape
        if not (is_within_a_warp or (threads == WARP and _is_block_barrier(call))):
            return f"`{call.op}` looks beyond its warp"
        if traits.uses_tensor_cores:
            return "it uses tensor cores, so starting it is a small part of its time"
        if traits.starts in (ir.Queue.BULK_LOAD, ir.Queue.BULK_STORE):
            return "a bulk copy may need shared memory to start where it does"
    if any(map(is_shared, facts.aliases.escaped)):
        return "an address in shared memory becomes a number"
    buffers = [each.var for each in facts.definitions.values() if isinstance(each, ir.Alloc)]
    if not all(is_private(buffer) or buffer.scope == "shared.dyn" for buffer in buffers):
        return "it has static shared memory"
    if facts.geometry.shared_bytes is None or most * _own_shared_bytes(facts.launches[0]) > target.static_shared_bytes:
        return "the blocks would need too much shared memory"
    if _bytes_loaded(facts.kernel.body, facts) > _MOST_BYTES_LOADED:
        return f"a thread loads over {_MOST_BYTES_LOADED} bytes"
    if threads * _bytes_streamed(facts.kernel.body, _names_of("blockIdx.x", facts)) >= _BYTES_TO_HIDE_A_START:
        return f"a block moves {_BYTES_TO_HIDE_A_START} bytes or more"
    return None


def _bytes_loaded(block: ir.Block, facts: Facts) -> int:
    """An estimate, in which every branch is taken and a loop of unknown length runs once."""
    total = 0
    for stmt in block:
        nodes = (node for operand in ir.operands(stmt) for node in ir.walk(operand) if isinstance(node, ir.Expr))
        for node in nodes:
            if not (isinstance(node, ir.Call) and ir.traits(node).has_state):
                accesses = facts.aliases.accesses_of(node)
                total += _bytes(node) * any(ir.Use.READ in each.use and _is_global(each.buffer) for each in accesses)
        total += (turns(stmt) or 1) * sum(_bytes_loaded(inside, facts) for inside in ir.blocks(stmt))
    return total


def _bytes_streamed(block: ir.Block, block_index: set[ir.Var]) -> int:
    """What a thread is sure to load and store at places that are its block's own."""
    total = 0
    for stmt in itertools.takewhile(lambda stmt: not isinstance(stmt, ir.If), block):  # it may return
        if isinstance(stmt, ir.For):
            total += (turns(stmt) or 0) * _bytes_streamed(stmt.body, block_index)
        elif isinstance(stmt, ir.Store):
            access = stmt if _is_global(stmt.buffer) else stmt.value
            if isinstance(access, (ir.Load, ir.Store)) and _is_global(access.buffer):
                total += 0 if block_index.isdisjoint(ir.walk(access.index)) else _bytes(stmt.value)
    return total


def _names_of(tag: str, facts: Facts) -> set[ir.Var]:
    bindings = (stmt for stmt in facts.kernel.body if isinstance(stmt, ir.Bind))
    return {each.var for each in bindings if any(getattr(node, "tag", "") == tag for node in ir.walk(each.value))}


def _packed(module: ir.Module, facts: Facts, most: int, target: Target) -> ir.Module:
    """The last CUDA block may have room for more blocks than are left, so the kernel is told how many there are.

    It cannot work that out again: the host computes in 64 bits.
    """
    kernel, (launch,) = facts.kernel, facts.launches
    blocks, prelude = launch.grid[0], list[ir.Stmt]()
    if isinstance(blocks, ir.Const) and blocks.value <= target.most_blocks:
        limit: ir.Expr = _int(int(blocks.value))
    elif blocks.dtype == I32 and isinstance(blocks, ir.Var) and blocks in launch.args:
        limit = kernel.params[launch.args.index(blocks)].var
    else:
        limit, wide = ir.Var(I32, "blocks"), ir.Var(I64, "blocks")
        fits = ir.Binary(BOOL, "<=", wide, ir.Const(I64, target.most_blocks))
        message = ir.Text(HANDLE, f"the grid has over {target.most_blocks} blocks along x")
        prelude += ir.Bind(wide, ir.Cast(I64, blocks)), ir.Evaluate(ir.Call(VOID, "own.check", (fits, message)))
        module = module.with_parameter(kernel.name, ir.Param(limit), lambda _: ir.Cast(I32, wide))
        blocks = wide
    module = module.with_launches(
        kernel.name, lambda old: (*prelude, regrouped(replace(old, grid=(blocks, *old.grid[1:])), most))
    )
    fewest = max(1, kernel.min_blocks_per_sm // most)  # so that a thread may have as many registers as before
    packed = replace(module.kernel(kernel.name), body=_packed_body(facts, limit), min_blocks_per_sm=fewest)
    return module.with_kernel(packed)


def _packed_body(facts: Facts, limit: ir.Expr) -> ir.Block:
    block, member = ir.Var(I32, "block"), ir.LaunchIndex(I32, "threadIdx.y")
    part = _own_shared_bytes(facts.launches[0])

    def change(node: ir.Node) -> ir.Node | ir.Block:
        match node:
            case ir.LaunchIndex(tag="blockIdx.x"):
                return block
            case ir.LaunchIndex(tag="threadIdx.y"):
                return _int(0)
            case ir.Call() if _is_block_barrier(node):
                return ir.Call(VOID, "tl.sync_warp")
            case ir.Alloc(var=ir.Var(scope="shared.dyn")):
                whole, offset = (
                    ir.Var(HANDLE, "packed_shared", U8, "shared.dyn"),
                    ir.Binary(I32, "*", member, _int(part)),
                )
                own = ir.Call(HANDLE, "tirx.handle_add_byte_offset", (whole, offset))
                return ir.Alloc(whole, None, location=node.location), ir.Bind(node.var, own)
        return node

    notes = {"uniform": True} if any(ir.traits(call).convergent for call in facts.calls) else {}
    return (
        ir.Bind(block, ir.Call(I32, "own.packed_block_index", annotations=notes)),
        ir.If(ir.Binary(BOOL, "<=", limit, block), (ir.Jump("return"),)),
        *ir.rewrite(facts.kernel.body, change),
    )


def _is_block_barrier(call: ir.Call) -> bool:
    return call.op == "tirx.tvm_storage_sync" and len(call.args) == 1 and ir.traits(call).convergent is ir.Scope.BLOCK


def _own_shared_bytes(launch: ir.Launch) -> int:
    size = int(launch.shared_bytes.value) if isinstance(launch.shared_bytes, ir.Const) else 0
    return -(-size // _SHARED_ALIGNMENT) * _SHARED_ALIGNMENT


def _is_global(buffer: ir.Var) -> bool:
    return buffer.scope == "global" or buffer is ELSEWHERE


def _bytes(value: ir.Expr) -> int:
    return value.dtype.bits * value.dtype.lanes // 8


def _int(value: int) -> ir.Const:
    return ir.Const(I32, value)
