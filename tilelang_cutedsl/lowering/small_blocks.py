"""Run several blocks of one or two warps as one CUDA block.

A GPU starts blocks at a fixed rate and keeps only 32 on each SM, which bounds a kernel that gives each token a warp.
Here `threadIdx.y` tells the packed blocks apart. A small grid is left unpacked at launch, to reach every SM.
"""

from __future__ import annotations

import itertools
import re
from typing import Any

from tilelang import tvm

from tilelang_cutedsl.support import maths

tirx = tvm.tirx

PACKED_THREADS = 128
FEWEST_BLOCKS = 3072
"""From here on, a few blocks more on one SM than on another cost little."""
_MOST_BYTES_LOADED = 96
"""By a thread. A block with more to do is bound by memory, and gains nothing."""
_BYTES_TO_HIDE_A_START = 3 << 10
"""Memory takes longer to move this much than the GPU to start a block."""
_MOST_SHARED_BYTES = 48 << 10
_SHARED_ALIGNMENT = 128
_PURE = 1  # TVM's CallEffectKind

# What neither depends on the shape of the CUDA block nor waits for all of it.
_WITHIN_A_WARP = re.compile(
    r"tirx\.(tvm_access_ptr|thread_return|(break|continue)_loop|ptx_(commit|wait)_group)"
    r"|tl\.(loop_break|sync_warp|(shfl\w*|any|all|ballot|match_\w+)_sync|ballot|activemask|warp_reduce_\w+|infinity"
    r"|device_assert\w*|(ld|st)g\d+|__ldg|ptx_cp_async|atomic_\w+|rng_\w+|ieee_\w+|pdl_(sync|trigger)|pow_of_int)"
    r"|__(shfl\w*|any|all|ballot|match_any)_sync|tl::AllReduce<[\w:]+, (1|2|4|8|16|32),.*"
)


def pack_small_blocks(func: Any) -> Any:
    extents = dict(func.attrs.get("thread_extent", {}))
    blocks, threads = extents.get("blockIdx.x"), getattr(extents.get("threadIdx.x"), "value", None)
    is_flat = all(getattr(extents.get(f"threadIdx.{axis}"), "value", None) == 1 for axis in "yz")
    if blocks is None or threads not in (32, 64) or not is_flat or "cluster_dims" in func.attrs:
        return func
    most = PACKED_THREADS // threads
    if _reads_memory(blocks) or (isinstance(blocks, tirx.IntImm) and blocks.value < FEWEST_BLOCKS):
        return func
    if _bytes_loaded(func.body) > _MOST_BYTES_LOADED or threads * _bytes_streamed(func.body) >= _BYTES_TO_HIDE_A_START:
        return func
    if not _can_share_a_block(func, threads, _MOST_SHARED_BYTES // most):
        return func
    return func.with_body(_packed(func.body, most), func.span)


def _reads_memory(extent: Any) -> bool:
    """The kernel computes its grid's extent again, and cannot read the host's variables."""
    loads: list[Any] = []
    tirx.stmt_functor.ir_transform(tirx.Evaluate(extent), loads.append, None, ["tirx.BufferLoad"])
    return bool(loads)


def _bytes_loaded(body: Any) -> int:
    """An estimate, in which every branch is taken and a loop of unknown length runs once."""
    turns, total = [1], 0

    def enter(node: Any) -> None:
        nonlocal total
        if isinstance(node, tirx.For):
            turns.append(turns[-1] * (node.extent.value if isinstance(node.extent, tirx.IntImm) else 1))
        elif (isinstance(node, tirx.Call) and getattr(node.op, "name", "").startswith("tl.ldg")) or (
            isinstance(node, tirx.BufferLoad) and node.buffer.scope() == "global"
        ):
            total += turns[-1] * node.dtype.bits * node.dtype.lanes // 8

    def leave(node: Any) -> None:
        if isinstance(node, tirx.For):
            turns.pop()

    tirx.stmt_functor.ir_transform(body, enter, leave, ["tirx.For", "tirx.Call", "tirx.BufferLoad"])
    return total


def _bytes_streamed(node: Any, block: Any = None) -> int:
    """What a thread is sure to load and store at places that are its block's own."""
    if isinstance(node, tirx.SeqStmt):
        before_any_return = itertools.takewhile(lambda stmt: not isinstance(stmt, tirx.IfThenElse), node.seq)
        return sum(_bytes_streamed(stmt, block) for stmt in before_any_return)
    if isinstance(node, tirx.AttrStmt):
        is_block = node.attr_key == "thread_extent" and node.node.thread_tag == "blockIdx.x"
        return _bytes_streamed(node.body, node.node.var if is_block else block)
    if isinstance(node, tirx.For) and isinstance(node.extent, tirx.IntImm):
        return int(node.extent) * _bytes_streamed(node.body, block)
    if not isinstance(node, tirx.BufferStore):
        return 0
    access = node if node.buffer.scope() == "global" else node.value
    if not isinstance(access, (tirx.BufferLoad, tirx.BufferStore)) or access.buffer.scope() != "global":
        return 0
    is_own = any(var.same_as(block) for var in tirx.analysis.undefined_vars(access.indices[0]))
    return int(node.value.dtype.bits * node.value.dtype.lanes // 8) if is_own else 0


def _can_share_a_block(func: Any, threads: int, shared_bytes: int) -> bool:
    obstacles = []

    def check(node: Any) -> None:
        if isinstance(node, tirx.Call):
            fits = _is_within_a_warp(node) or (threads == 32 and _is_block_barrier(node))
        elif isinstance(node, tirx.AttrStmt):
            fits = node.attr_key in ("thread_extent", "tl.assume", "pragma_unroll_factor", "lexical_alloc_scope")
        elif node.buffer.scope() == "shared.dyn":
            fits = (_bytes(node.buffer) or shared_bytes + 1) <= shared_bytes
        else:
            fits = node.buffer.scope() in ("local", "local.var")
        if not fits:
            obstacles.append(node)

    tirx.stmt_functor.ir_transform(func.body, check, None, ["tirx.Call", "tirx.AttrStmt", "tirx.AllocBuffer"])
    return not obstacles and "code_block_source" not in func.attrs


def _is_within_a_warp(call: Any) -> bool:
    name = str(getattr(call.op, "name", ""))
    if name in ("tirx.call_extern", "tirx.call_pure_extern"):
        name = str(call.args[0].value)
    elif name.startswith("tirx.") and (effect := call.op.get_attr("TCallEffectKind")) is not None and effect <= _PURE:
        return True
    return name in maths.PURE_CALLS or bool(_WITHIN_A_WARP.fullmatch(name))


def _is_block_barrier(call: Any) -> bool:
    return (
        getattr(call.op, "name", "") == "tirx.tvm_storage_sync"
        and len(call.args) == 1
        and (call.args[0].value in ("shared", "shared.dyn"))
    )


def _bytes(buffer: Any) -> int | None:
    if len(buffer.shape) != 1 or not isinstance(buffer.shape[0], tirx.IntImm):
        return None
    bits = int(buffer.shape[0]) * buffer.dtype.bits * buffer.dtype.lanes
    return -(-bits // (8 * _SHARED_ALIGNMENT)) * _SHARED_ALIGNMENT


def _packed(body: Any, most: int) -> Any:
    member = tirx.Var("member", "int32")
    counts = []

    def note_count(attr: Any) -> None:
        if attr.attr_key == "thread_extent" and attr.node.thread_tag == "blockIdx.x":
            is_constant = isinstance(attr.value, tirx.IntImm)
            counts.append(tirx.const(most) if is_constant else tirx.Select(attr.value < FEWEST_BLOCKS, 1, most))

    def change(node: Any) -> Any:
        if isinstance(node, tirx.Call):
            return tirx.call_intrin("void", tvm.ir.Op.get("tl.sync_warp")) if _is_block_barrier(node) else None
        if isinstance(node, tirx.AllocBuffer):
            return _own_part(node.buffer, member, counts[0]) if node.buffer.scope() == "shared.dyn" else None
        tag = node.node.thread_tag if node.attr_key == "thread_extent" else None
        if tag == "threadIdx.y":
            return tirx.stmt_seq(tirx.Bind(node.node.var, tirx.const(0, node.node.var.dtype)), node.body)
        return _regrouped(node, member, counts[0], most) if tag == "blockIdx.x" else None

    tirx.stmt_functor.ir_transform(body, note_count, None, ["tirx.AttrStmt"])
    return tirx.stmt_functor.ir_transform(body, None, change, ["tirx.Call", "tirx.AllocBuffer", "tirx.AttrStmt"])


def _own_part(buffer: Any, member: Any, count: Any) -> Any:
    size = _bytes(buffer)
    whole = tirx.decl_buffer((count * size,), "uint8", "packed_shared", scope="shared.dyn")
    part = tirx.call_intrin("handle", "tirx.handle_add_byte_offset", whole.data, member * size)
    return tirx.stmt_seq(tirx.AllocBuffer(whole), tirx.Bind(buffer.data, part), tirx.DeclBuffer(buffer))


def _regrouped(launch: Any, member: Any, count: Any, most: int) -> Any:
    block, blocks = launch.node.var, launch.value
    body = tirx.stmt_seq(
        tirx.Bind(block, tirx.call_extern("int32", "packed block").astype(block.dtype)),
        tirx.IfThenElse(block >= blocks, tirx.Evaluate(tirx.call_intrin("void", "tirx.thread_return")), None),
        launch.body,
    )
    packed = tirx.ceildiv(blocks, most)
    groups = packed if isinstance(count, tirx.IntImm) else tirx.Select(count.condition, blocks, packed)
    return _launching(
        tirx.Var("group", block.dtype), "blockIdx.x", groups, _launching(member, "threadIdx.y", count, body)
    )


def _launching(var: Any, tag: str, extent: Any, body: Any) -> Any:
    return tirx.AttrStmt(tirx.IterVar(None, var, tirx.IterVar.ThreadIndex, tag), "thread_extent", extent, body)
