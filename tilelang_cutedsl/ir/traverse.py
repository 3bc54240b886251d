"""Generic walks and rewrites. A rewrite that changes nothing returns the very same node."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from tilelang_cutedsl.ir.nodes import Alloc, Binary, Bind, Block, Call, Expr, For, If, Node, Select, Stmt, Var

T = TypeVar("T")
N = TypeVar("N", bound=Node)
Tree = TypeVar("Tree", bound="Node | Block")


def children(node: Node) -> Iterator[Node]:
    for name in node.CHILDREN:
        child = getattr(node, name)
        if isinstance(child, tuple):
            yield from child
        elif child is not None:
            yield child


def operands(stmt: Stmt) -> Iterator[Expr]:
    """The expressions of a statement itself, without those of the statements inside it."""
    return (child for child in children(stmt) if isinstance(child, Expr))


def blocks(node: Node) -> tuple[Block, ...]:
    if isinstance(node, If):
        return node.then, node.otherwise
    return (node.body,) if "body" in node.CHILDREN and not isinstance(node, Expr) else ()  # type: ignore[attr-defined]


def walk(root: Node | Block) -> Iterator[Node]:
    """Every node under `root`, parents first, in program order."""
    pending: list[Node] = list(root[::-1]) if isinstance(root, tuple) else [root]
    while pending:
        node = pending.pop()
        yield node
        for name in node.CHILDREN[::-1]:
            child = getattr(node, name)
            if type(child) is tuple:
                pending += child[::-1]
            elif child is not None:
                pending.append(child)


def statements(root: Node | Block) -> Iterator[Stmt]:
    """As `walk`, without going into expressions."""
    pending: list[Node] = list(root[::-1]) if isinstance(root, tuple) else [root]
    while pending:
        node = pending.pop()
        if isinstance(node, Stmt):
            yield node
        for block in blocks(node)[::-1]:
            pending += block[::-1]


def calls(root: Node | Block) -> Iterator[Call]:
    return (node for node in walk(root) if isinstance(node, Call))


def is_same(a: Node, b: Node) -> bool:
    """Whether two expressions are spelt alike, with the same variables."""

    def label(node: Node) -> object:
        fields = {name: _exactly(value) for name, value in vars(node).items() if name not in (*node.CHILDREN, "number")}
        return node if isinstance(node, Var) else (type(node), fields, len([*children(node)]))

    return [*map(label, walk(a))] == [*map(label, walk(b))]


def updated(node: T, **changes: Any) -> T:
    """As `dataclasses.replace`, but `node` itself if it has those values already."""
    fields = vars(node)
    if all(_exactly(fields[name]) == _exactly(value) for name, value in changes.items()):
        return node
    return _copy(node, changes)


def _exactly(value: object) -> object:
    """Python's `==` confuses 0.0 with -0.0, and 1 with True. And it finds no NaN equal to itself."""
    if isinstance(value, float):
        return struct.pack("d", value)
    return repr(value) if isinstance(value, bool) else value


def _copy(node: T, changes: Mapping[str, Any]) -> T:
    copy = object.__new__(type(node))
    copy.__dict__.update(node.__dict__, **changes)
    return copy


def map_block(block: tuple[Any, ...], function: Callable[[Any], Any]) -> tuple[Any, ...]:
    """A statement may become a tuple of statements."""
    items: list[Node] = []
    for item in block:
        result = function(item)
        items += result if type(result) is tuple else (result,)
    return block if tuple(items) == block else tuple(items)


def map_children(node: N, function: Callable[[Any], Any]) -> N:
    changes = {}
    for name in node.CHILDREN:
        old = getattr(node, name)
        if old is not None and (new := map_block(old, function) if type(old) is tuple else function(old)) is not old:
            changes[name] = new
    return _copy(node, changes) if changes else node


def map_blocks(node: N, function: Callable[[Block], Block]) -> N:
    if isinstance(node, If):
        return updated(node, then=function(node.then), otherwise=function(node.otherwise))
    return updated(node, body=function(inside[0])) if (inside := blocks(node)) else node


def rewrite(root: Tree, rule: Callable[[Any], Any]) -> Tree:
    """Apply `rule` to every node, children first. It returns the node, or what replaces it."""

    def visit(node: Any) -> Any:
        return rule(map_children(node, visit) if node.CHILDREN else node)

    return map_block(root, visit) if isinstance(root, tuple) else visit(root)  # type: ignore[return-value]


def rewrite_statements(root: N, rule: Callable[[Any], Any]) -> N:
    """As `rewrite`, for the statements under `root` alone."""

    def visit(block: Block) -> Block:
        return map_block(block, lambda stmt: rule(map_blocks(stmt, visit)))

    return map_blocks(root, visit)


def with_fresh_names(root: Tree) -> Tree:
    """A copy that defines variables of its own, so that it can stand beside the original."""
    defining = (node.var for node in walk(root) if isinstance(node, (Bind, Alloc, For)))
    fresh: dict[Node, Var] = {var: _copy(var, {}) for var in defining}

    def rename(node: Node) -> Node:
        return _copy(node, {"var": fresh[node.var]}) if isinstance(node, (Bind, Alloc, For)) else fresh.get(node, node)

    return rewrite(root, rename) if fresh else root


def lazy_fields(node: Node) -> tuple[str, ...]:
    """The children of an expression that are not always evaluated."""
    match node:
        case Select() if node.condition.dtype.lanes == 1:
            return ("then", "otherwise")
        case Binary(op="and" | "or") if node.dtype.lanes == 1:
            return ("b",)
    return ()
