"""Split statements into their global loads and the rest, where doing the loads first gives the same values."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.counters import advance, turns
from tilelang_cutedsl.passes.effects import PURE_CALLS, has_effect, lazy_fields, may_divide_by_zero
from tilelang_cutedsl.passes.unused import without_unused
from tilelang_cutedsl.support.dtypes import HANDLE, I32

_ASSERTIONS = ("tl.device_assert", "tl.device_assert_with_msg")
_PLAIN_STORE = re.compile(r"tl\.stg\d+")
_ALWAYS_RETURNS = re.compile(
    r"tl\.(device_assert\w*|(ld|st)[gs]\d+|atomic_\w+|sync_warp|\w+_sync|warp_reduce_\w+|infinity)(?<!pdl_sync)"
    r"|tirx\.tvm_storage_sync|__\w+_sync|tl::AllReduce<.*"
)
_MOST_TURNS_TO_UNROLL = 16


def asserts(root: ir.Node) -> bool:
    return any(call.op in _ASSERTIONS for call in _calls(root))


def is_unrolled(loop: ir.Node) -> bool:
    """A short loop that indexes a thread's array counts: it has to be, for the array to be in registers."""
    if not isinstance(loop, ir.For) or (count := turns(loop) or 0) < 2:
        return False
    if loop.unroll is not False or count > _MOST_TURNS_TO_UNROLL:
        return loop.unroll is True
    accesses = (node for node in ir.walk(loop) if isinstance(node, (ir.Load, ir.Store)))
    return any(access.buffer.scope == "local" and loop.var in ir.walk(access.index) for access in accesses)


def escaped_buffers(kernel: ir.Kernel) -> set[ir.Node]:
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


def pinned(value: ir.Expr, params: Mapping[ir.Var, ir.Param]) -> ir.Expr:
    """`value`, with global loads that LLVM and ptxas leave where they are."""
    if isinstance(value, ir.Call):
        return value
    value = ir.map_children(value, lambda part: pinned(part, params))
    if isinstance(value, ir.Load) and value.buffer in params and _is_plain(value):
        return ir.Call(value.dtype, "load_now", (ir.Call(HANDLE, "tirx.address_of", (value,)),))
    return value


class LoadMover:
    """Takes loads to the start of `region`, into arrays of `room` bytes in all. A load keeps its conditions."""

    def __init__(self, region: ir.Block, params: Mapping[ir.Var, ir.Param], escaped: set[ir.Node], room: int) -> None:
        self._region, self._params, self._escaped, self.room = region, params, escaped, room
        inside = [node for stmt in region for node in ir.walk(stmt)]
        self._stores = [store for node in inside if (store := _stored_by(node))]
        self._defined = {node.var for node in inside if isinstance(node, (ir.Bind, ir.Alloc, ir.For))}
        self._bound = {node.var for node in inside if isinstance(node, ir.Bind)}
        self._stored_so_far: set[ir.Var] = set()
        self._loop: ir.For | None = None
        self._is_blocked = False
        self._arrays: list[ir.Alloc] = []
        self.ran_out_of_room = False

    def split(self, first: int = 0) -> tuple[ir.Block, ir.Block]:
        """What goes before the region, and the region after that. The statements before `first` keep their loads."""
        early, late = self._block(self._region, first)
        return ((*self._arrays, *early), late) if self._arrays else ((), self._region)

    def _block(self, block: ir.Block, first: int = 0) -> tuple[ir.Block, ir.Block]:
        early: list[ir.Stmt] = []
        late: list[ir.Stmt] = []
        for position, stmt in enumerate(block):
            if self._is_blocked:
                late.append(stmt)
            elif self._loop is None and self._is_early_assertion(stmt):
                early.append(stmt)
            else:
                late.append(stmt if position < first else self._statement(stmt, early))
                # An assertion may guard the loads after it.
                self._is_blocked = self._is_blocked or asserts(late[-1]) or not always_ends(stmt)
                self._stored_so_far.update(store.buffer for node in ir.walk(stmt) if (store := _stored_by(node)))
        return without_unused(tuple(early)), tuple(late)

    def _statement(self, stmt: ir.Stmt, early: list[ir.Stmt]) -> ir.Stmt:
        match stmt:
            case ir.If() if self._is_known_early(stmt.condition):
                (then_loads, then), (other_loads, otherwise) = self._block(stmt.then), self._block(stmt.otherwise)
                early += [replace(stmt, then=then_loads, otherwise=other_loads)] if then_loads or other_loads else []
                return replace(stmt, then=then, otherwise=otherwise)
            case ir.For() if self._loop is None and is_unrolled(stmt) and always_ends(stmt):
                defined = self._defined
                self._loop, self._defined = stmt, defined - {stmt.var}
                loads, rest = self._block(stmt.body)
                self._loop, self._defined = None, defined
                early += [replace(stmt, body=loads, unroll=True)] if loads else []
                return replace(stmt, body=rest, unroll=True) if loads else stmt
            case ir.Bind() if self._loop and not self._global_loads(stmt) and self._is_known_early(stmt.value):
                self._defined.discard(stmt.var)
                early.append(stmt)
            case ir.Bind() | ir.Store() | ir.Evaluate():
                return replace(stmt, value=self._without_loads(stmt.value, stmt, early))
        return stmt

    def _without_loads(self, value: ir.Expr, stmt: ir.Stmt, early: list[ir.Stmt]) -> ir.Expr:
        if place := self._place_for(value):
            loaded = pinned(value, self._params) if self._loop and asserts(self._loop) else value
            early.append(ir.Store(place.buffer, place.index, loaded, location=stmt.location))
            return place
        match value:
            case ir.Select() if lazy_fields(value) and self._is_known_early(value.condition):
                sides: tuple[list[ir.Stmt], list[ir.Stmt]] = [], []
                then = self._without_loads(value.then, stmt, sides[0])
                otherwise = self._without_loads(value.otherwise, stmt, sides[1])
                if any(sides):
                    early.append(ir.If(value.condition, tuple(sides[0]), tuple(sides[1]), location=stmt.location))
                return replace(value, then=then, otherwise=otherwise)
            case ir.Call() if value.op not in (*PURE_CALLS, *_ASSERTIONS) or value.dtype == HANDLE:
                return value
            case ir.Call() | ir.Binary() | ir.Cast() | ir.Not() | ir.Broadcast():
                lazy = [getattr(value, name) for name in lazy_fields(value)]
                return ir.map_children(value, lambda x: x if x in lazy else self._without_loads(x, stmt, early))
        return value

    def _place_for(self, value: ir.Expr) -> ir.Load | None:
        """Where `value` would wait until it is needed."""
        if not _only_loads(value) or not (loads := self._global_loads(value)):
            return None
        if not all(map(_is_plain, (value, *loads))) or not self._is_known_early(value):
            return None
        dtype, count = value.dtype, (self._loop and turns(self._loop)) or 1
        if (size := count * _bits(value) // 8) > self.room:
            self.ran_out_of_room = True
            return None
        self.room -= size
        array = ir.Var(HANDLE, f"{loads[0].buffer.name}_loaded", dtype.element, "local")
        self._arrays.append(ir.Alloc(array, count * dtype.lanes))
        if self._loop is None:
            return ir.Load(dtype, array, ir.Const(I32, 0))
        counter = self._loop.var
        first_lane = ir.Binary(counter.dtype, "*", counter, ir.Const(counter.dtype, dtype.lanes))
        return ir.Load(dtype, array, counter if dtype.lanes == 1 else first_lane)

    def _global_loads(self, root: ir.Node) -> list[ir.Load]:
        return [node for node in ir.walk(root) if isinstance(node, ir.Load) and node.buffer in self._params]

    def _is_early_assertion(self, stmt: ir.Stmt) -> bool:
        match stmt:
            case ir.Evaluate(value=ir.Call(op=op, args=(condition, *_))) if op in _ASSERTIONS:
                return not self._global_loads(condition) and self._is_known_early(condition)
        return False

    def _is_known_early(self, value: ir.Expr) -> bool:
        """Whether it is the same at the start of the region as in its place."""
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
        if self._loop is None or self._region != (self._loop,) or not self._bound.isdisjoint(ir.walk(load.index)):
            return False
        # Each turn has its own elements, and writes no others.
        steps = (advance(load.index, self._loop.var, i) or 0 for i in range((turns(self._loop) or 0) - 1))
        return param.noalias and min(steps) >= load.dtype.lanes and all(ir.is_same(store, load) for store in stores)


def always_ends(stmt: ir.Stmt) -> bool:
    """Whether the next statement follows soon, unless an assertion fails."""
    for node in ir.walk(stmt):
        if isinstance(node, (ir.Jump, ir.While)) or (isinstance(node, ir.For) and turns(node) is None):
            return False
        if isinstance(node, ir.Call) and node.op not in PURE_CALLS and not _ALWAYS_RETURNS.fullmatch(node.op):
            return False
    return True


def _stored_by(node: ir.Node) -> ir.Load | None:
    """The load that would read back what a store writes."""
    match node:
        case ir.Store():
            return ir.Load(node.value.dtype, node.buffer, node.index)
        case ir.Call(args=(ir.Call(op="tirx.address_of", args=(ir.Load() as first,)), value, *_)):
            if _PLAIN_STORE.fullmatch(node.op):
                return replace(first, dtype=first.dtype.with_lanes(-(-_bits(value) // first.dtype.bits)))
    return None


def _calls(root: ir.Node) -> Iterator[ir.Call]:
    return (node for node in ir.walk(root) if isinstance(node, ir.Call))


def _only_loads(value: ir.Expr) -> bool:
    """Arithmetic stays behind, where it fuses into the same FMAs as before."""
    if isinstance(value, ir.Select):
        return _only_loads(value.then) and _only_loads(value.otherwise)
    return isinstance(value, ir.Load) or isinstance(value.value if isinstance(value, ir.Broadcast) else value, ir.Const)


def _is_plain(value: ir.Expr) -> bool:
    """Whole numbers of bytes, side by side."""
    dtype, gathers = value.dtype, isinstance(value, ir.Load) and value.index.dtype.lanes > 1
    return (dtype.is_integer or dtype.is_float) and dtype.bits >= 8 and dtype.lanes.bit_count() == 1 and not gathers


def _bits(value: ir.Expr) -> int:
    return value.dtype.bits * value.dtype.lanes
