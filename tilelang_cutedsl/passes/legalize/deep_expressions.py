"""Name the parts of very deep expressions: Python's parser stops at 200 brackets, and its compiler recurses."""

from __future__ import annotations

from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.errors import Location, UnsupportedError
from tilelang_cutedsl.passes.base import Context, required

SPLIT_DEPTH = 24
MAX_CONDITIONAL_DEPTH = 90
"""A side of a conditional that reads memory cannot be named outside it, so these stay nested."""


@required("deep-expressions")
def split_deep_expressions(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    def split(stmt: ir.Stmt) -> ir.Stmt:
        splitter = _Splitter(context.facts, stmt.location)
        return ir.map_children(stmt, lambda child: splitter.root(child) if isinstance(child, ir.Expr) else child)

    return ir.rewrite_statements(kernel, split)


class _Splitter:
    def __init__(self, facts: Facts, location: Location | None, nesting: int = 0) -> None:
        self.facts, self.location, self.nesting = facts, location, nesting
        self.bindings: list[ir.Bind] = []
        self.depth = 0

    def root(self, value: ir.Expr) -> ir.Expr:
        self.bindings = []
        body = self._visit(value)
        return ir.Let(body.dtype, tuple(self.bindings), body) if self.bindings else body

    def _side(self, value: ir.Expr) -> ir.Expr:
        if self.nesting >= SPLIT_DEPTH and self.facts.effects.of(value).is_safe_to_speculate:
            return self._visit(value)
        if self.nesting >= MAX_CONDITIONAL_DEPTH:
            message = f"conditional expressions that read memory are nested over {MAX_CONDITIONAL_DEPTH} deep"
            raise UnsupportedError(message, self.location)
        inner = _Splitter(self.facts, self.location, self.nesting + 1)
        side = inner.root(value)
        self.depth = inner.depth
        return side

    def _visit(self, node: ir.Expr) -> ir.Expr:
        """Leaves the depth of the result in `self.depth`."""
        if not node.CHILDREN:
            self.depth = 0
            return node
        if isinstance(node, ir.Let):
            for binding in node.bindings:
                value = self._visit(binding.value)
                self.bindings.append(replace(binding, value=value))
            return self._visit(node.body)
        deepest, lazy, position = 0, ir.lazy_fields(node), 0
        eager_count = len(node.CHILDREN) - len(lazy)

        def child(value: ir.Expr) -> ir.Expr:
            nonlocal deepest, position
            position += 1
            result = self._side(value) if lazy and position > eager_count else self._visit(value)
            deepest = max(deepest, self.depth)
            return result

        node = ir.map_children(node, child)
        self.depth = deepest + 1
        # A load keeps its place among the effects around it. An address has a type that a plain name would lose.
        if self.depth < SPLIT_DEPTH or isinstance(node, (ir.Load, ir.Address)) or node.dtype.kind == "void":
            return node
        part = ir.Var(node.dtype, "part")
        self.bindings.append(ir.Bind(part, node))
        self.depth = 0
        return part
