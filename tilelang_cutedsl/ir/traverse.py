"""Generic walks and rewrites."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from tilelang_cutedsl.ir.nodes import Node, Var

N = TypeVar("N", bound=Node)


def children(node: Node) -> Iterator[Node]:
    for name in node.CHILDREN:
        child = getattr(node, name)
        if isinstance(child, tuple):
            yield from child
        elif child is not None:
            yield child


def walk(root: Node) -> Iterator[Node]:
    """Every node under `root`, parents first, in program order."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        if node.CHILDREN:
            pending.extend(reversed([*children(node)]))


def is_same(a: Node, b: Node) -> bool:
    """Whether two expressions are spelt alike, with the same variables."""

    def label(node: Node) -> object:
        fields = {name: value for name, value in vars(node).items() if name not in node.CHILDREN}
        return node if isinstance(node, Var) else (type(node), fields, len([*children(node)]))

    return [*map(label, walk(a))] == [*map(label, walk(b))]


def map_children(node: N, function: Callable[[Any], Any]) -> N:
    """`node` with each child replaced. In a block, a statement may become a tuple of statements."""
    changed = {}
    for name in node.CHILDREN:
        old = getattr(node, name)
        if isinstance(old, tuple):
            items: list[Node] = []
            for item in old:
                result = function(item)
                items += result if isinstance(result, tuple) else (result,)
            if tuple(items) != old:
                changed[name] = tuple(items)
        elif old is not None and (new := function(old)) is not old:
            changed[name] = new
    if not changed:
        return node
    copy = object.__new__(type(node))
    copy.__dict__.update(node.__dict__, **changed)
    return copy


def rewrite(root: N, rule: Callable[[Any], Any]) -> N:
    """Apply `rule` to every node, children first. It returns the node, or what replaces it."""

    def visit(node: Any) -> Any:
        return rule(map_children(node, visit) if node.CHILDREN else node)

    return visit(root)
