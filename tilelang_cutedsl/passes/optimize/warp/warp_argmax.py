"""Find a warp's best score and its index with two `redux`, where the kernel spells out five rounds of shuffles.

The rounds stay, for when their order shows in the result: with a NaN, or with zeros of either sign as the best.

Precondition: whole warps run it, and nothing else uses the variables that hold the other lane's values.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.loops import counts_to, value_at
from tilelang_cutedsl.ir.arguments import is_full_mask
from tilelang_cutedsl.passes.base import Context, optional
from tilelang_cutedsl.support.dtypes import BOOL, F32, I32

_SHUFFLE = "tl.shfl_xor_sync"
_DISTANCES = [1, 2, 4, 8, 16]
_SMALLEST_NORMAL = 2.0**-126
_ORDERS = (-1, 0, 1)
_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_CONNECTIVES: dict[str, Callable[[Any], bool]] = {"and": all, "&": all, "or": any, "|": any}


class _Contest(NamedTuple):
    score: ir.Load
    position: ir.Load
    score_sign: int
    """1 if the larger wins, -1 if the smaller."""
    position_sign: int


@optional("warp-argmax")
def shorten_warp_argmax(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    def shorten(loop: ir.Stmt) -> ir.Stmt | ir.Block:
        if not isinstance(loop, ir.For) or counts_to(loop) != len(_DISTANCES) or (contest := _contest(loop)) is None:
            return loop
        scratch = {stmt.buffer for stmt in loop.body if isinstance(stmt, ir.Store)}
        if not context.facts.roles.has_whole_warps:
            context.declined("the block is not made of whole warps", loop.location)
        elif _mentions(kernel, scratch) != _mentions(loop, scratch):
            context.declined("the values of the last round are used after it", loop.location)
        else:
            context.applied("two reductions stand for ten shuffles", loop.location)
            return _with_redux(loop, contest)
        return loop

    return ir.rewrite_statements(kernel, shorten) if context.facts.has_call(_SHUFFLE) else kernel


def _mentions(root: ir.Node, variables: set[ir.Var]) -> int:
    return sum(node in variables for node in ir.walk(root))


def _contest(loop: ir.For) -> _Contest | None:
    """For a loop that takes another lane's score and index when they are better, and does nothing else."""
    match _inlined(loop.body):
        case ir.If(then=(ir.Store() as one, ir.Store() as other), otherwise=()) as choice:
            stores = (one, other) if one.value.dtype == F32 else (other, one)
        case _:
            return None
    score, position = own = [ir.Load(store.value.dtype, store.buffer, store.index) for store in stores]
    if (score.dtype, position.dtype) != (F32, I32) or score.buffer is position.buffer:
        return None
    distances = [_distance(store.value, mine) for store, mine in zip(stores, own, strict=True)]
    if distances[0] is None or distances[1] is None or not ir.is_same(distances[0], distances[1]):
        return None
    if sorted(value_at(distances[0], loop.var, i) or 0 for i in range(len(_DISTANCES))) != _DISTANCES:
        return None
    if not all(_is_one_place(mine, loop) for mine in own):
        return None

    def takes(*orders: int) -> bool | None:
        pairs = [(store.value, mine, order) for store, mine, order in zip(stores, own, orders, strict=True)]
        return _truth(choice.condition, pairs)

    for signs in itertools.product((1, -1), repeat=2):
        cases = (orders for orders in itertools.product(_ORDERS, repeat=2) if any(orders))
        if all(takes(*orders) is (tuple(map(operator.mul, orders, signs)) > (0, 0)) for orders in cases):
            return _Contest(score, position, *signs)
    return None


def _inlined(body: ir.Block) -> ir.Stmt | None:
    """The last statement, with the values of the names and variables that those before it set."""
    values: dict[ir.Node, ir.Expr] = {}

    def substituted(node: Any) -> Any:
        name = node.buffer if isinstance(node, ir.Load) else node
        return values[name] if name in values else ir.map_children(node, substituted)

    for stmt in body[:-1]:
        match stmt:
            case ir.Bind(var=name) | ir.Store(buffer=ir.Var(scope="local.var") as name):
                if any(isinstance(node, ir.Call) and node.op != _SHUFFLE for node in ir.walk(stmt)):
                    return None
                values[name] = substituted(stmt.value)
            case _:
                return None
    return substituted(body[-1]) if body else None


def _distance(theirs: ir.Expr, mine: ir.Load) -> ir.Expr | None:
    """For a shuffle of `mine` across a whole warp."""
    match theirs:
        case ir.Call(op=op, args=(mask, value, distance, ir.Const(value=32))) if op == _SHUFFLE:
            return distance if is_full_mask(mask) and ir.is_same(value, mine) else None
    return None


def _is_one_place(element: ir.Load, loop: ir.For) -> bool:
    moves = any(isinstance(node, (ir.Load, ir.Call)) or node is loop.var for node in ir.walk(element.index))
    return element.buffer.scope in ("local", "local.var") and not moves


def _truth(condition: ir.Expr, pairs: list[tuple[ir.Expr, ir.Load, int]]) -> bool | None:
    """`pairs` has their value, mine, and the sign of the difference. None if it depends on anything else."""
    if not isinstance(condition, ir.Binary):
        return None
    if condition.op in _CONNECTIVES:
        sides = _truth(condition.a, pairs), _truth(condition.b, pairs)
        return None if None in sides else _CONNECTIVES[condition.op](sides)
    for theirs, mine, order in pairs if condition.op in _COMPARISONS else ():
        for left, right, sign in ((theirs, mine, 1), (mine, theirs, -1)):
            if ir.is_same(condition.a, left) and ir.is_same(condition.b, right):
                return _COMPARISONS[condition.op](sign * order, 0)
    return None


def _with_redux(loop: ir.For, contest: _Contest) -> ir.Block:
    score, position, score_sign, position_sign = contest

    def across_warp(sign: int, condition: ir.Expr, value: ir.Expr, otherwise: ir.Const) -> ir.Expr:
        entry = ir.Select(value.dtype, condition, value, otherwise)
        return ir.Call(value.dtype, f"tl.warp_reduce_{'max' if sign > 0 else 'min'}", (entry,))

    best, unbeatable = ir.Var(F32, "best"), ir.Const(F32, score_sign * math.inf)
    last = ir.Const(I32, -(2**31) if position_sign > 0 else 2**31 - 1)
    is_normal = ir.Binary(BOOL, "<=", ir.Const(F32, _SMALLEST_NORMAL), ir.Call(F32, "tirx.fabs", (best,)))
    is_clear = ir.Binary(BOOL, "&", is_normal, ir.Binary(BOOL, "!=", best, unbeatable))
    winner = across_warp(position_sign, ir.Binary(BOOL, "==", score, best), position, last)
    results = ir.Store(position.buffer, position.index, winner), ir.Store(score.buffer, score.index, best)
    # A NaN enters as the infinity that wins, so that every lane learns of it.
    contested = across_warp(score_sign, ir.Binary(BOOL, "==", score, score), score, unbeatable)
    choice = ir.If(is_clear, results, (replace(loop, unroll=1),), location=loop.location)
    return ir.Bind(best, contested, location=loop.location), choice
