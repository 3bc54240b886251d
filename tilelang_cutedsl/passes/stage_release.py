"""Finish reading a tile before telling the producer that TMA may overwrite it.

An arrival at an mbarrier can overtake the thread's loads from shared memory, and nothing orders those with TMA's
writes. TileLang releases a stage right after a copy to registers, with no fence between.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.support.dtypes import VOID

_ARRIVALS = ("tirx.ptx_arrive_barrier", "tl.ptx_arrive_cluster_barrier", "tl::mbarrier_arrive")
_FENCE = "tl.fence_proxy_async"
_LOADS = ("tl.ptx_ldmatrix", "tirx.ptx_ldmatrix", "tirx.tvm_load_matrix_sync", "tl.lds", "imported_call")


def fence_stage_releases(kernel: ir.Kernel) -> ir.Kernel:
    copies = [node for node in ir.walk(kernel) if isinstance(node, ir.Call) and node.op.startswith("tl.tma_load")]
    mentioned = (node for copy in copies for node in ir.walk(copy) if isinstance(node, ir.Var))
    tiles = {var for var in mentioned if var.scope in ("shared", "shared.dyn")}
    return replace(kernel, body=_fenced(kernel.body, tiles, False)[0]) if tiles else kernel


def _fenced(block: ir.Block, tiles: set[ir.Var], is_reading: bool) -> tuple[ir.Block, bool]:
    """The block with its fences, and whether a load may still be under way at its end."""
    result: list[ir.Stmt] = []
    for stmt in block:
        is_reading |= any(not tiles.isdisjoint(_read(part)) for part in ir.children(stmt) if isinstance(part, ir.Expr))
        match stmt:
            case ir.Evaluate(value=ir.Call(op=op)) if op in (*_ARRIVALS, _FENCE, "tirx.tvm_storage_sync"):
                if is_reading and op in _ARRIVALS:
                    result.append(ir.Evaluate(ir.Call(VOID, _FENCE), location=stmt.location))
                is_reading = False
            case ir.If():
                (then, one), (otherwise, other) = (
                    _fenced(side, tiles, is_reading) for side in (stmt.then, stmt.otherwise)
                )
                stmt, is_reading = replace(stmt, then=then, otherwise=otherwise), one or other
            case ir.For() | ir.While():
                body, at_end = _fenced(stmt.body, tiles, is_reading)
                if at_end and not is_reading:  # the next turn starts with those loads under way
                    body, _ = _fenced(stmt.body, tiles, True)
                stmt, is_reading = replace(stmt, body=body), is_reading or at_end
        result.append(stmt)
    return tuple(result), is_reading


def _read(value: ir.Node) -> Iterator[ir.Node]:
    match value:
        case ir.Call(op="tirx.address_of", args=(ir.Load(index=index),)):
            yield from _read(index)
        case ir.Call() if value.op.startswith(_LOADS):
            yield from ir.walk(value)
        case _:
            if isinstance(value, ir.Load):
                yield value.buffer
            for child in ir.children(value):
                yield from _read(child)
