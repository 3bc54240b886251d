"""Name the integer arithmetic that a kernel repeats, so that its module can be read and edited.

This must not change the machine code. LLVM merges the copies anyway, but ptxas notices the order of operations, so that
is kept: what a statement computes before a repeated part gets a name as well, and after a load or a call nothing does.
"""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Hashable, Iterator
from typing import Any, Literal, NamedTuple

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.base import Context, required

_FEWEST_OPERATORS = 3
_ARITHMETIC = (ir.Var, ir.Const, ir.Binary, ir.Cast)

Role = Literal["index", "argument", "value"]
"""Sums and products in an index are promised not to overflow, and an op may use an argument as one. So each role has
names of its own."""


class _Part(NamedTuple):
    value: ir.Expr
    role: Role
    is_always_evaluated: bool


@required("subexpressions")
def name_subexpressions(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    return ir.map_blocks(kernel, _Namer().block)


class _Numbering:
    """Scalar integer expressions that are spelt alike get one number."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._operators: list[int] = []
        self._known: dict[tuple[ir.Node, Role], int | None] = {}
        self._counts: dict[ir.Stmt, Counter[int]] = {}

    def of(self, node: ir.Node, role: Role) -> int | None:
        if not isinstance(node, _ARITHMETIC) or not node.dtype.is_integer or node.dtype.lanes > 1:
            return None
        if (node, role) not in self._known:
            parts = [self.of(part.value, part.role) for part in _parts(node, role)]
            self._known[node, role] = None if None in parts else self._new(node, role, parts)
        return self._known[node, role]

    def is_short(self, number: int | None) -> bool:
        return number is not None and self._operators[number] < _FEWEST_OPERATORS

    def count(self, stmt: ir.Stmt) -> Counter[int]:
        """How often each stands in a statement, and in those inside it."""
        if stmt not in self._counts:
            counts = self._counts[stmt] = Counter()
            pending = list(_parts(stmt, "value"))
            while pending:
                value, role, _ = pending.pop()
                if not self.is_short(number := self.of(value, role)):
                    counts.update(() if number is None else (number,))
                    pending += _parts(value, role)
            for block in ir.blocks(stmt):
                for inner in block:
                    counts.update(self.count(inner))
        return self._counts[stmt]

    def _new(self, node: ir.Expr, role: Role, parts: list[Any]) -> int:
        own = (
            node if isinstance(node, ir.Var) else node.value if isinstance(node, ir.Const) else getattr(node, "op", "")
        )
        key = own, node.dtype, _passes_its_role_on(node) and role, *parts
        if key not in self._numbers:
            self._numbers[key] = len(self._operators)
            self._operators.append(isinstance(node, ir.Binary) + sum(self._operators[part] for part in parts))
        return self._numbers[key]


class _Namer:
    def __init__(self) -> None:
        self._numbering = _Numbering()
        self._names: ChainMap[int | None, ir.Var] = ChainMap()
        self._ahead: Counter[int] = Counter()
        """What the rest of the block holds."""
        self._bindings: list[ir.Bind] = []
        self._may_bind = True

    def block(self, block: ir.Block) -> ir.Block:
        self._names, ahead = self._names.new_child(), Counter[int]()
        for stmt in block:
            ahead.update(self._numbering.count(stmt))
        result: list[ir.Stmt] = []
        for stmt in block:
            # A binding before a lone `if` would turn an `elif` into one more level of nesting.
            self._may_bind = not isinstance(stmt, ir.While) and not (isinstance(stmt, ir.If) and len(block) == 1)
            self._ahead, self._bindings = ahead, []
            named = self._with_named_parts(stmt, "value", 1)
            result += (ir.updated(binding, location=stmt.location) for binding in self._bindings)
            result.append(ir.map_blocks(named, self.block))
            ahead.subtract(self._numbering.count(stmt))
        self._names = self._names.parents
        return tuple(result)

    def _expression(self, value: ir.Expr, role: Role, copies: int) -> ir.Expr:
        """`copies` of it are accounted for by an expression around it that gets a name."""
        number = self._numbering.of(value, role)
        if self._numbering.is_short(number) or number in self._names:
            return self._names.get(number, value)
        if number is not None and self._may_bind and self._ahead[number] > copies:
            inner = self._with_named_parts(value, role, self._ahead[number])
            self._names[number] = name = self._bind(inner, role, len(self._bindings))
            return name
        value = self._with_named_parts(value, role, copies)
        self._may_bind &= number is not None or not value.CHILDREN
        return value

    def _with_named_parts(self, node: Any, role: Role, copies: int) -> Any:
        parts = list(_parts(node, role))
        values: list[ir.Expr] = []
        for value, part_role, is_always_evaluated in parts:
            self._may_bind &= is_always_evaluated
            position = len(self._bindings)
            values.append(self._expression(value, part_role, copies))
            if len(self._bindings) > position:
                for earlier in reversed(range(len(values) - 1)):
                    if _is_computed(values[earlier]):
                        values[earlier] = self._bind(values[earlier], parts[earlier].role, position)
        replacements = iter(values)
        return (
            ir.map_children(node, lambda child: next(replacements) if isinstance(child, ir.Expr) else child)
            if parts
            else node
        )

    def _bind(self, value: ir.Expr, role: Role, position: int) -> ir.Var:
        name = ir.Var(value.dtype, "offset" if role == "index" else "term")
        self._bindings.insert(position, ir.Bind(name, value))
        return name


def _is_computed(value: ir.Expr) -> bool:
    """A cast of a constant stays in its place, where an op may need a constant."""
    return bool(value.CHILDREN) and any(isinstance(node, ir.Var) for node in ir.walk(value))


def _passes_its_role_on(node: ir.Node) -> bool:
    return isinstance(node, ir.Cast) or (isinstance(node, ir.Binary) and node.op in ("+", "-", "*"))


def _parts(node: ir.Node, role: Role) -> Iterator[_Part]:
    """In the order of their evaluation. A `Let` has names of its own, and is left whole."""
    lazy = ir.lazy_fields(node)
    for field in () if isinstance(node, ir.Let) else node.CHILDREN:
        inner: Role = role if _passes_its_role_on(node) else "value"
        inner = "index" if field == "index" else "argument" if field == "args" else inner
        children = getattr(node, field)
        for child in children if isinstance(children, tuple) else (children,):
            if isinstance(child, ir.Expr):
                yield _Part(child, inner, field not in lazy)
