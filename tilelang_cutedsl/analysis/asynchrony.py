"""Work that goes on after its op has returned: copies and products."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.aliases import Aliases
from tilelang_cutedsl.ir import Queue, Use
from tilelang_cutedsl.ir.arguments import product_shape
from tilelang_cutedsl.support.lazy import lazy


class Asynchrony:
    def __init__(self, calls: Sequence[ir.Call], aliases: Aliases) -> None:
        self._aliases = aliases
        self._starting = [(call, queue) for call in calls if (queue := ir.traits(call).starts)]

    def written_by(self, queue: Queue) -> set[ir.Var]:
        """The buffers that this kind of work changes, behind the back of the thread that started it."""
        accesses = (each for call, kind in self._starting if kind is queue for each in self._aliases.accesses_of(call))
        return {access.buffer for access in accesses if Use.WRITE in access.use}

    @lazy
    def lent(self) -> set[ir.Var]:
        """The buffers that any such work reads or writes. Meanwhile the thread must leave those elements alone."""
        return {access.buffer for call, _ in self._starting for access in self._aliases.accesses_of(call)}

    def own_reads(self, value: ir.Expr) -> Iterator[ir.Var]:
        """The buffers that a thread reads with its own loads, and not through a copy or a product that it starts."""
        for node in ir.walk(value):
            if not (isinstance(node, ir.Call) and ir.traits(node).starts):
                yield from (access.buffer for access in self._aliases.accesses_of(node) if Use.READ in access.use)


def starts(root: ir.Node | ir.Block, queue: Queue) -> bool:
    return any(ir.traits(call).starts is queue for call in ir.calls(root))


def awaits(root: ir.Node | ir.Block, queue: Queue) -> bool:
    return any(ir.traits(call).awaits is queue for call in ir.calls(root))


def widest_product(root: ir.Node | ir.Block) -> int:
    """The most columns of any that it starts, or 0."""
    shapes = (call.args[0] for call in ir.calls(root) if ir.traits(call).starts is Queue.PRODUCT and call.args)
    return max((product_shape(shape.value)[1] for shape in shapes if isinstance(shape, ir.Text)), default=0)
