"""Split statements into their global loads and the rest, where doing the loads first gives the same values."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.analysis.aliases import is_pointer, is_private
from tilelang_cutedsl.analysis.effects import Effects
from tilelang_cutedsl.analysis.loops import counts_to, gives_each_turn_its_own, is_unrolled
from tilelang_cutedsl.passes.legalize.unused import without_unused
from tilelang_cutedsl.support.dtypes import HANDLE, I32


def has_turns_to_batch(loop: ir.Stmt) -> bool:
    return (counts_to(loop) or 0) > 1 and is_unrolled(loop)


def can_be_passed(effects: Effects) -> bool:
    """Copies and products are placed with care, and need their registers."""
    return effects.always_ends and not any(op.starts or op.awaits or op.uses_tensor_cores for op in effects.ops)


def pinned(value: ir.Expr, tensors: Collection[ir.Var]) -> ir.Expr:
    """`value`, with global loads that LLVM and ptxas leave where they are."""
    if isinstance(value, (ir.Call, ir.Address)):
        return value
    value = ir.map_children(value, lambda part: pinned(part, tensors))
    if isinstance(value, ir.Load) and value.buffer in tensors and _is_plain(value):
        return ir.Call(value.dtype, "own.load_now", (ir.Address.of(value),))
    return value


class LoadMover:
    """Takes loads to the start of `region`, into arrays of `room` bytes in all. A load keeps its conditions."""

    def __init__(self, region: ir.Block, params: Mapping[ir.Var, ir.Param], facts: Facts, room: int) -> None:
        self._region, self._params, self._facts, self.room = region, params, facts, room
        self._effects = facts.effects
        self._inside = list(ir.walk(region))
        self._defined = {node.var for node in self._inside if isinstance(node, (ir.Bind, ir.Alloc, ir.For))}
        self._bound = {node.var for node in self._inside if isinstance(node, ir.Bind)}
        self._stored_so_far: set[ir.Var] = set()
        self._loop: ir.For | None = None
        self._is_blocked = self._has_printed = False
        self._arrays: list[ir.Alloc] = []
        self.ran_out_of_room = False

    def split(self, first: int = 0) -> tuple[ir.Block, ir.Block]:
        """What goes before the region, and the region after that. The statements before `first` keep their loads."""
        early, late = self._block(self._region, first)
        return ((*self._arrays, *ir.with_fresh_names(early)), late) if self._arrays else ((), self._region)

    def _block(self, block: ir.Block, first: int = 0) -> tuple[ir.Block, ir.Block]:
        early: list[ir.Stmt] = []
        late: list[ir.Stmt] = []
        for position, stmt in enumerate(block):
            if self._is_blocked:
                late.append(stmt)
            elif self._loop is None and not self._has_printed and self._is_early_assertion(stmt):
                early.append(stmt)
            else:
                late.append(stmt if position < first else self._statement(stmt, early))
                # An assertion may guard the loads after it.
                effects = self._effects.of(late[-1])
                self._is_blocked = self._is_blocked or effects.may_trap or not can_be_passed(effects)
                self._stored_so_far |= effects.writes
                self._has_printed |= any(op.prints for op in effects.ops)
        return without_unused(tuple(early), self._facts), tuple(late)

    def _statement(self, stmt: ir.Stmt, early: list[ir.Stmt]) -> ir.Stmt:
        match stmt:
            case ir.If() if self._is_known_early(stmt.condition):
                (then_loads, then), (other_loads, otherwise) = self._block(stmt.then), self._block(stmt.otherwise)
                early += [replace(stmt, then=then_loads, otherwise=other_loads)] if then_loads or other_loads else []
                return replace(stmt, then=then, otherwise=otherwise)
            case ir.For() if self._loop is None and has_turns_to_batch(stmt) and can_be_passed(self._effects.of(stmt)):
                defined = self._defined
                self._loop, self._defined = stmt, defined - {stmt.var}
                loads, rest = self._block(stmt.body)
                self._loop, self._defined = None, defined
                early += [replace(stmt, body=loads, unroll=True)] if loads else []
                return replace(stmt, body=rest, unroll=True) if loads else stmt
            case ir.Bind() if is_pointer(stmt.value):  # the analyses would not know where a copy of it points
                return stmt
            case ir.Bind() if self._loop and not self._global_loads(stmt) and self._is_known_early(stmt.value):
                self._defined.discard(stmt.var)
                early.append(stmt)
            case ir.Bind() | ir.Store() | ir.Evaluate():
                return replace(stmt, value=self._without_loads(stmt.value, stmt, early))
        return stmt

    def _without_loads(self, value: ir.Expr, stmt: ir.Stmt, early: list[ir.Stmt]) -> ir.Expr:
        if place := self._place_for(value):
            loaded = pinned(value, self._params) if self._loop and self._effects.of(self._loop).may_trap else value
            early.append(ir.Store(place.buffer, place.index, loaded, location=stmt.location))
            return place
        match value:
            case ir.Select() if ir.lazy_fields(value) and self._is_known_early(value.condition):
                sides: tuple[list[ir.Stmt], list[ir.Stmt]] = [], []
                then = self._without_loads(value.then, stmt, sides[0])
                otherwise = self._without_loads(value.otherwise, stmt, sides[1])
                if any(sides):
                    early.append(ir.If(value.condition, tuple(sides[0]), tuple(sides[1]), location=stmt.location))
                return replace(value, then=then, otherwise=otherwise)
            case ir.Call() if not _takes_only_values(value) or (
                ir.traits(value).has_state and not _is_assertion(value)
            ):
                return value
            case ir.Call() | ir.Binary() | ir.Cast() | ir.Not() | ir.Broadcast():
                lazy = [getattr(value, name) for name in ir.lazy_fields(value)]
                return ir.map_children(value, lambda x: x if x in lazy else self._without_loads(x, stmt, early))
        return value

    def _place_for(self, value: ir.Expr) -> ir.Load | None:
        """Where `value` would wait until it is needed."""
        if not _only_loads(value) or not (loads := self._global_loads(value)):
            return None
        if not all(map(_is_plain, (value, *loads))) or not self._is_known_early(value):
            return None
        dtype, count = value.dtype, (self._loop and counts_to(self._loop)) or 1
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
            case ir.Evaluate(value=ir.Call(args=(condition, *_)) as call) if _is_assertion(call):
                return not self._global_loads(condition) and self._is_known_early(condition)
        return False

    def _is_known_early(self, value: ir.Expr) -> bool:
        """Whether it is the same at the start of the region as in its place."""
        effects = self._effects.of(value)
        if effects.changes_something or effects.may_divide_badly or not all(map(_takes_only_values, ir.calls(value))):
            return False
        return all(
            node not in self._defined and (not isinstance(node, ir.Load) or self._is_unchanged(node))
            for node in ir.walk(value)
        )

    def _is_unchanged(self, load: ir.Load) -> bool:
        effects, buffers = self._effects, self._facts.aliases.buffers(load.buffer)
        if (param := self._params.get(load.buffer)) is None:
            return all(map(is_private, buffers)) and not effects.may_change(self._region, buffers)
        if effects.is_constant(param):
            return True
        if not param.restrict or param.var in self._facts.aliases.escaped or param.var in self._stored_so_far:
            return False
        return not effects.may_be_shared_between_threads(param.var) and self._is_each_turns_own(load)

    def _is_each_turns_own(self, load: ir.Load) -> bool:
        """Whether each turn of the loop reads elements that no other does, and writes no others of that tensor."""
        if self._loop is None or self._region != (self._loop,) or not self._bound.isdisjoint(ir.walk(load.index)):
            return False
        accesses = (access for node in self._inside for access in self._facts.aliases.accesses_of(node))
        writes = (each.node for each in accesses if each.buffer is load.buffer and ir.Use.WRITE in each.use)
        return gives_each_turn_its_own(load, self._loop) and all(_writes_exactly(node, load) for node in writes)


def _writes_exactly(node: ir.Node, load: ir.Load) -> bool:
    match node:
        case ir.Store():
            return ir.is_same(ir.Load(node.value.dtype, node.buffer, node.index), load)
        case ir.Call(args=(ir.Address() as first, *_)) if (traits := ir.traits(node)).uses == (ir.Use.WRITE,):
            is_as_wide = not traits.has_state and traits.width == _bits(load) // 8
            return is_as_wide and ir.is_same(
                replace(first.load, dtype=first.element.with_lanes(load.dtype.lanes)), load
            )
    return False


def _takes_only_values(call: ir.Call) -> bool:
    return not ir.traits(call).elsewhere and not any(map(is_pointer, (call, *call.args)))


def _is_assertion(call: ir.Call) -> bool:
    return ir.traits(call).may_trap and _takes_only_values(call)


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
