"""Whether a kernel may compute one float product twice: once for a sum, and once for something else.

Computed twice, the first becomes an FMA. Once LLVM sees that the two are the same, it keeps one product and adds that.
What it sees depends on which loads it may merge, so on the rewrites. Values are compared by where they may come from,
through names and through arrays and tensors as wholes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.aliases import is_private, is_shared
from tilelang_cutedsl.analysis.origins import Origins, holder, is_float
from tilelang_cutedsl.support.dtypes import HANDLE

_Kinds = frozenset[Hashable]
_PACKING = (ir.Broadcast, ir.Shuffle)


class TwinProducts:
    def __init__(self, nodes: Sequence[ir.Node]) -> None:
        self._origins = Origins(node for node in nodes if not (isinstance(node, ir.Store) and is_shared(node.buffer)))
        summed: list[ir.Node] = []
        kept: list[ir.Node] = []
        for node in nodes:
            if not _only_passes_on(node):
                is_sum = isinstance(node, ir.Binary) and node.op in ("+", "-")
                (summed if is_sum else kept).extend(filter(is_float, ir.children(node)))
        self._kinds: dict[ir.Node, _Kinds] = {}
        others = self._products(kept)
        self.summed = [
            product
            for (a, b), products in self._products(summed).items()
            if any((a & c and b & d) or (a & d and b & c) for c, d in others)
            for product in products
        ]
        """Of each pair, the one that goes into a sum."""

    def read_tensors(self) -> bool:
        """Whether some are made from a tensor's elements, whose loads the rewrites let LLVM merge."""
        variables = (each for each in self._reached(self.summed, ir.Expr) if isinstance(each, ir.Var))
        return any(each.dtype == HANDLE and not (is_private(each) or is_shared(each)) for each in variables)

    def _products(self, values: Iterable[ir.Node]) -> dict[tuple[_Kinds, _Kinds], list[ir.Binary]]:
        """Those that the values may be, with no other operation between, by the kinds of their factors."""
        found = defaultdict(list)
        for node in self._reached(values, _PACKING):
            if isinstance(node, ir.Binary) and node.op == "*":
                found[self._kinds_of(node.a), self._kinds_of(node.b)].append(node)
        return found

    def _kinds_of(self, value: ir.Node) -> _Kinds:
        if (value := holder(value)) not in self._kinds:
            sources = self._reached([value], (*_PACKING, ir.Cast, ir.Select))
            self._kinds[value] = frozenset(filter(None, map(self._kind, sources)))
        return self._kinds[value]

    def _kind(self, node: ir.Node) -> Hashable:
        """Two values can be found the same only if they share one."""
        match node:
            case ir.Const():
                return ("constant", abs(node.value))
            case ir.Binary() | ir.Call():
                return node.op
        return node if isinstance(node, ir.Var) and (node.dtype == HANDLE or node not in self._origins.values) else None

    def _reached(self, values: Iterable[ir.Node], through: type | tuple[type, ...]) -> Iterator[ir.Node]:
        return self._origins.of(values, lambda node: isinstance(node, through))


def _only_passes_on(node: ir.Node) -> bool:
    is_kept_in_registers = isinstance(node, ir.Store) and is_private(node.buffer)
    return is_kept_in_registers or isinstance(node, (ir.Bind, ir.Alloc, *_PACKING))
