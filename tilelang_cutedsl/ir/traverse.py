"""Generic walks and rewrites."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from tilelang_cutedsl.errors import UnsupportedError
from tilelang_cutedsl.ir.nodes import Node

N = TypeVar("N", bound=Node)
T = TypeVar("T")

MAX_EXPRESSION_DEPTH = 20_000
_FRAMES_PER_LEVEL = 5
_deep_stack_lock = threading.Lock()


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


def with_deep_stack(function: Callable[[], T]) -> T:
    """Run a recursive, repeatable job; if Python's stack is too small for it, run it again on a large one."""
    try:
        return function()
    except RecursionError:
        pass
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except RecursionError:
            outcome.set_exception(UnsupportedError(f"an expression is nested over {MAX_EXPRESSION_DEPTH:,} deep"))
        except BaseException as error:
            outcome.set_exception(error)

    with _deep_stack_lock:
        old_limit, old_size = sys.getrecursionlimit(), threading.stack_size(512 << 20)
        sys.setrecursionlimit(max(old_limit, MAX_EXPRESSION_DEPTH * _FRAMES_PER_LEVEL))
        try:
            thread = threading.Thread(target=run, daemon=True)
            thread.start()
            thread.join()
        finally:
            threading.stack_size(old_size)
            sys.setrecursionlimit(old_limit)
    return outcome.result()
