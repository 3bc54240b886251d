"""Vectorising `a[i] = T.rng_rand()` leaves a broadcast of the draw, which still has to happen once for each lane."""

from __future__ import annotations

from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.random_states import DRAWS

_NEW_RESULT_EACH_TIME = frozenset((*DRAWS, *(f"tl.atomic_{name}_ret_elem_op" for name in ("add", "max", "min"))))


def repeat_lane_effects(kernel: ir.Kernel) -> ir.Kernel:
    return ir.rewrite(kernel, _repeat) if _has_lane_effect(kernel) else kernel


def _has_lane_effect(root: ir.Node) -> bool:
    return any(isinstance(node, ir.Call) and node.op in _NEW_RESULT_EACH_TIME for node in ir.walk(root))


def _repeat(node: ir.Node) -> ir.Node:
    if not isinstance(node, ir.Broadcast) or not _has_lane_effect(node.value):
        return node
    copies = tuple(_with_own_names(node.value) for _ in range(node.dtype.lanes // node.value.dtype.lanes))
    return ir.Shuffle(node.dtype, copies, tuple(range(node.dtype.lanes)))


def _with_own_names(value: ir.Expr) -> ir.Expr:
    fresh: dict[ir.Node, ir.Var] = {node.var: replace(node.var) for node in ir.walk(value) if isinstance(node, ir.Bind)}

    def rename(node: ir.Node) -> ir.Node:
        return replace(node, var=fresh[node.var]) if isinstance(node, ir.Bind) else fresh.get(node, node)

    return ir.rewrite(value, rename)
