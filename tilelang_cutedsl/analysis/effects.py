"""What running an expression or a statement may do, besides giving a value."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import loops
from tilelang_cutedsl.analysis.aliases import Aliases, is_private
from tilelang_cutedsl.analysis.asynchrony import Asynchrony
from tilelang_cutedsl.analysis.ranges import Ranges
from tilelang_cutedsl.ir import Queue, Scope, Use
from tilelang_cutedsl.support.lazy import lazy


@dataclass(frozen=True)
class Effects:
    reads: frozenset[ir.Var]
    writes: frozenset[ir.Var]
    ops: frozenset[ir.Traits]
    """Those of its calls."""
    may_divide_badly: bool
    """By zero, or the lowest integer by -1."""
    may_not_go_on: bool
    """It has a jump, or a loop of unknown length."""

    @property
    def changes_something(self) -> bool:
        """If not, it may be dropped, or done twice."""
        return bool(self.writes) or any(op.has_state for op in self.ops)

    @property
    def is_safe_to_speculate(self) -> bool:
        """It may run where the program would not have run it."""
        return not (self.reads or self.changes_something or self.may_divide_badly)

    @property
    def always_ends(self) -> bool:
        """The next statement follows soon, unless the kernel traps."""
        return not self.may_not_go_on and not any(op.may_stall for op in self.ops)

    @property
    def may_trap(self) -> bool:
        return any(op.may_trap for op in self.ops)

    @property
    def orders(self) -> Scope:
        return max((op.orders for op in self.ops), default=Scope.THREAD)


class EffectAnalysis:
    def __init__(self, kernel: ir.Kernel, aliases: Aliases, ranges: Ranges, asynchrony: Asynchrony) -> None:
        self._kernel, self._aliases, self._ranges, self._asynchrony = kernel, aliases, ranges, asynchrony
        self._known: dict[ir.Node, Effects] = {}

    def of(self, root: ir.Node | ir.Block) -> Effects:
        if isinstance(root, tuple):
            return _together([*map(self.of, root)])
        if root not in self._known:
            if inside := ir.blocks(root):
                own = [
                    root,
                    *(node for child in ir.children(root) if isinstance(child, ir.Expr) for node in ir.walk(child)),
                ]
                self._known[root] = _together([self._of_nodes(own), *map(self.of, inside)])
            else:
                self._known[root] = self._of_nodes(ir.walk(root))
        return self._known[root]

    @lazy
    def whole(self) -> Effects:
        return self.of(self._kernel)

    def is_written(self, buffer: ir.Var) -> bool:
        """By the kernel, through this buffer or through a copy of its address."""
        return buffer in self.whole.writes or buffer in self._aliases.escaped

    def is_constant(self, param: ir.Param) -> bool:
        """Whether nothing changes a tensor from the kernel's first instruction to its last."""
        return param.restrict and not self.is_written(param.var) and self.whole.orders < Scope.STREAM

    def may_be_shared_between_threads(self, buffer: ir.Var) -> bool:
        """Whether one thread's write to a buffer may be meant for another thread, by way of a barrier or a fence."""
        if self.whole.orders == Scope.THREAD or is_private(buffer):
            return False
        return self.whole.orders > Scope.BLOCK or buffer in self.whole.reads or buffer in self._aliases.escaped

    def may_change(self, root: ir.Node | ir.Block, buffers: Iterable[ir.Var]) -> bool:
        """Whether reading these before and after `root` may give different values."""
        effects = self.of(root)
        awaited = (queue for queue in Queue if any(op.awaits is queue or op.is_opaque for op in effects.ops))
        arriving = set[ir.Var]().union(*map(self._asynchrony.written_by, awaited))
        for buffer in buffers:
            meets_others = effects.orders > Scope.THREAD and not is_private(buffer)
            if meets_others and effects.orders >= Scope.STREAM:
                return True
            if self.overlaps(arriving | (self.whole.writes if meets_others else effects.writes), [buffer]):
                return True
        return False

    def overlaps(self, some: Iterable[ir.Var], others: Iterable[ir.Var]) -> bool:
        candidates = list(others)
        return any(self._aliases.may_overlap(one, other) for one in some for other in candidates)

    def _of_nodes(self, nodes: Iterable[ir.Node]) -> Effects:
        reads, writes, ops = set[ir.Var](), set[ir.Var](), set[ir.Traits]()
        divides = jumps = False
        for node in nodes:
            if isinstance(node, ir.Binary):
                divides = divides or self._ranges.may_divide_badly(node)
            elif isinstance(node, (ir.Load, ir.Store, ir.Call)):
                for access in self._aliases.accesses_of(node):
                    reads.update([access.buffer] * (Use.READ in access.use))
                    writes.update([access.buffer] * (Use.WRITE in access.use))
                if isinstance(node, ir.Call):
                    ops.add(ir.traits(node))
            elif isinstance(node, ir.Stmt):
                jumps |= isinstance(node, (ir.Jump, ir.While)) or (
                    isinstance(node, ir.For) and loops.turns(node) is None
                )
        return Effects(frozenset(reads), frozenset(writes), frozenset(ops), divides, jumps)


def _together(parts: list[Effects]) -> Effects:
    return Effects(
        frozenset().union(*(part.reads for part in parts)),
        frozenset().union(*(part.writes for part in parts)),
        frozenset().union(*(part.ops for part in parts)),
        any(part.may_divide_badly for part in parts),
        any(part.may_not_go_on for part in parts),
    )
