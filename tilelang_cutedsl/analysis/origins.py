"""Where a value may come from: through names, and through arrays and tensors as wholes, in any order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from tilelang_cutedsl import ir


class Origins:
    def __init__(self, nodes: Iterable[ir.Node] = ()) -> None:
        self.values: dict[ir.Var, list[ir.Node]] = defaultdict(list)
        self.follow(nodes)

    def follow(self, nodes: Iterable[ir.Node]) -> None:
        """The bindings, allocations and stores among them."""
        for node in nodes:
            if isinstance(node, (ir.Bind, ir.Alloc)):
                self.values[node.var].extend(ir.children(node))
            elif isinstance(node, ir.Store):
                self.values[node.buffer].append(node.value)

    def of(self, values: Iterable[ir.Node], passes_on: Callable[[ir.Node], bool]) -> Iterator[ir.Node]:
        """The values and what goes into them, also through the nodes that pass their operands on."""
        seen = {*map(holder, values)}
        waiting = [*seen]
        while waiting:
            yield (node := waiting.pop())
            sources: Iterable[ir.Node] = ()
            if isinstance(node, ir.Var):
                sources = self.values.get(node, ())
            elif passes_on(node):
                sources = (node.then, node.otherwise) if isinstance(node, ir.Select) else ir.children(node)
            fresh = {*map(holder, sources)} - seen
            seen |= fresh
            waiting += fresh


def holder(value: ir.Node) -> ir.Node:
    """A load's buffer, or else the value itself."""
    return value.buffer if isinstance(value, ir.Load) else value


def is_float(node: ir.Node) -> bool:
    return isinstance(node, ir.Expr) and node.dtype.is_float
