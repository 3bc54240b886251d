"""Do the loads of an unrolled loop before its first assertion.

Neither LLVM nor ptxas moves a load above a branch that may end the kernel, so each turn would wait for memory in full.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.dtypes import HANDLE
from tilelang_cutedsl.passes.counters import advance, turns
from tilelang_cutedsl.passes.effects import has_effect, lazy_fields, may_divide_by_zero

MOST_BYTES = 128
"""That a thread holds in registers for one loop."""
_ASSERTIONS = ("tl.device_assert", "tl.device_assert_with_msg")
_PLAIN_STORE = re.compile(r"tl\.stg\d+")


def load_before_assertions(kernel: ir.Kernel) -> ir.Kernel:
    if not _asserts(kernel):
        return kernel
    params = {param.var: param for param in kernel.params if param.var.scope == "global"}
    escaped = _escaped(kernel)

    def split(loop: ir.Node) -> ir.Node | ir.Block:
        if not isinstance(loop, ir.For) or loop.unroll is not True or (count := turns(loop) or 0) < 2:
            return loop
        if not _asserts(loop) or any(isinstance(node, ir.Jump) for node in ir.walk(loop)):
            return loop
        mover = _Mover(loop, count, params, escaped)
        early, late = mover.split(loop.body)
        return (*mover.arrays, replace(loop, body=early), replace(loop, body=late)) if early else loop

    return ir.rewrite(kernel, split)


def _asserts(root: ir.Node) -> bool:
    return any(call.op in _ASSERTIONS for call in _calls(root))


def _stored_by(node: ir.Node) -> ir.Load | None:
    """The load that would read back what a store writes."""
    match node:
        case ir.Store():
            return ir.Load(node.value.dtype, node.buffer, node.index)
        case ir.Call(args=(ir.Call(op="tirx.address_of", args=(ir.Load() as first,)), value, *_)):
            if _PLAIN_STORE.fullmatch(node.op):
                return replace(first, dtype=first.dtype.with_lanes(-(-_bits(value) // first.dtype.bits)))
    return None


def _escaped(kernel: ir.Kernel) -> set[ir.Node]:
    """The buffers that may change without a store that names them."""
    mentions: Counter[ir.Node] = Counter()
    for node in ir.walk(kernel):
        match node:
            case ir.Var():
                mentions[node] += 1
            case ir.Load() | ir.Store():
                mentions[node.buffer] -= 1
            case ir.Call(op="tirx.address_of", args=(ir.Load(buffer=buffer),)):
                mentions[buffer] += 1
            case ir.Call() if store := _stored_by(node):
                mentions[store.buffer] -= 1
            case ir.Call() if has_effect(replace(node, args=())):  # it may take an element by reference
                mentions.update(arg.buffer for arg in node.args if isinstance(arg, ir.Load))
    return {buffer for buffer, count in mentions.items() if count > 0}


class _Mover:
    def __init__(self, loop: ir.For, count: int, params: dict[ir.Var, ir.Param], escaped: set[ir.Node]) -> None:
        self._counter, self._count, self._params, self._escaped = loop.var, count, params, escaped
        inside = [node for stmt in loop.body for node in ir.walk(stmt)]
        self._stores = [store for node in inside if (store := _stored_by(node))]
        self._defined = {node.var for node in inside if isinstance(node, (ir.Bind, ir.Alloc, ir.For))}
        self._stored_so_far: set[ir.Var] = set()
        self._room = MOST_BYTES
        self.arrays: list[ir.Alloc] = []

    def split(self, block: ir.Block) -> tuple[ir.Block, ir.Block]:
        """The block of the loop that loads, and what is left. An assertion may guard the loads after it, which stay."""
        early: list[ir.Stmt] = []
        late = list(block)
        for position, stmt in enumerate(block):
            if isinstance(stmt, ir.If) and self._is_known_early(stmt.condition):
                loads, rest = self.split(stmt.then)
                early += [replace(stmt, then=loads, otherwise=())] if loads else []
                late[position] = replace(stmt, then=rest)
            elif isinstance(stmt, (ir.Bind, ir.Store, ir.Evaluate)):
                late[position] = replace(stmt, value=self._without_loads(stmt.value, stmt, early))
            if _asserts(stmt):
                break
            self._stored_so_far.update(store.buffer for node in ir.walk(stmt) if (store := _stored_by(node)))
        return tuple(early), tuple(late)

    def _without_loads(self, value: ir.Expr, stmt: ir.Stmt, early: list[ir.Stmt]) -> ir.Expr:
        """Those of its loads that can move, and that are always evaluated, join `early`."""
        if place := self._place_for(value):
            early.append(ir.Store(place.buffer, place.index, ir.rewrite(value, self._pin), location=stmt.location))
            return place
        is_assertion = isinstance(value, ir.Call) and value.op in _ASSERTIONS
        if not is_assertion and not isinstance(value, (ir.Binary, ir.Cast, ir.Not)):
            return value
        lazy = [getattr(value, name) for name in lazy_fields(value)]
        return ir.map_children(value, lambda part: part if part in lazy else self._without_loads(part, stmt, early))

    def _place_for(self, value: ir.Expr) -> ir.Load | None:
        """Where `value` would wait for its turn."""
        if not _only_loads(value):
            return None
        dtype, counter = value.dtype, self._counter
        loads = [node for node in ir.walk(value) if isinstance(node, ir.Load) and node.buffer in self._params]
        size = self._count * _bits(value) // 8
        if not loads or not all(map(_is_plain, (value, *loads))) or size > self._room:
            return None
        if not self._is_known_early(value):
            return None
        self._room -= size
        array = ir.Var(HANDLE, f"{loads[0].buffer.name}_loaded", dtype.element, "local")
        self.arrays.append(ir.Alloc(array, self._count * dtype.lanes))
        first_lane = ir.Binary(counter.dtype, "*", counter, ir.Const(counter.dtype, dtype.lanes))
        return ir.Load(dtype, array, counter if dtype.lanes == 1 else first_lane)

    def _pin(self, node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Load) and node.buffer in self._params:
            return ir.Call(node.dtype, "load_now", (ir.Call(HANDLE, "tirx.address_of", (node,)),))
        return node

    def _is_known_early(self, value: ir.Expr) -> bool:
        """Whether it is the same before the loop as in its turn."""
        if has_effect(value) or may_divide_by_zero(value) or any(node.dtype == HANDLE for node in _calls(value)):
            return False
        return all(
            node not in self._defined and (not isinstance(node, ir.Load) or self._is_unchanged(node))
            for node in ir.walk(value)
        )

    def _is_unchanged(self, load: ir.Load) -> bool:
        param = self._params.get(load.buffer)
        if param is not None and param.readonly and param.noalias:
            return True
        stores = [store for store in self._stores if store.buffer is load.buffer]
        if load.buffer in self._escaped or load.buffer in self._stored_so_far:
            return False
        if param is None:
            return load.buffer.scope in ("local", "local.var") and not stores
        # Each turn has its own elements, and writes no others.
        steps = (advance(load.index, self._counter, i) or 0 for i in range(self._count - 1))
        return param.noalias and min(steps) >= load.dtype.lanes and all(ir.is_same(store, load) for store in stores)


def _calls(root: ir.Node) -> Iterator[ir.Call]:
    return (node for node in ir.walk(root) if isinstance(node, ir.Call))


def _only_loads(value: ir.Expr) -> bool:
    """Arithmetic stays behind, where it fuses into the same FMAs as before."""
    if isinstance(value, ir.Select):
        return _only_loads(value.then) and _only_loads(value.otherwise)
    return isinstance(value.value if isinstance(value, ir.Broadcast) else value, (ir.Load, ir.Const))


def _is_plain(value: ir.Expr) -> bool:
    """Whole numbers of bytes, side by side."""
    dtype, gathers = value.dtype, isinstance(value, ir.Load) and value.index.dtype.lanes > 1
    return (dtype.is_integer or dtype.is_float) and dtype.bits >= 8 and dtype.lanes.bit_count() == 1 and not gathers


def _bits(value: ir.Expr) -> int:
    return value.dtype.bits * value.dtype.lanes
