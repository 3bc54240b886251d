"""Keep TVM's simplifier from treating floats as real numbers.

It turns `(a + b) - b` into `a`, which undoes compensated sums and rounding by a large constant. It takes `a != a` to be
false, and `not a < b` to be `b <= a`, which is wrong for a NaN. A marker hides such an expression from those rules.
"""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl.compat import markers
from tilelang_cutedsl.compat.tvm import is_pure, key_of, tirx
from tilelang_cutedsl.lowering.locate import location_of
from tilelang_cutedsl.passes.base import Context, Level, required
from tilelang_cutedsl.passes.tile.common.syntax import (
    Names,
    find,
    in_kernels,
    op_name,
    operands,
    replace,
    with_operands,
)

_ORDERS = ("LT", "LE", "GT", "GE")


@required("float-rules", Level.TILE)
def keep_float_rules(func: Any, context: Context) -> Any:
    nodes = find(func.body, "Sub", "EQ", "NE", "Not", *_ORDERS)
    floats = [node for node in nodes if _is_float(node.a)]
    if not floats:
        return func
    values = _Values(func)
    orders = [node for node in floats if type(node).__name__ in _ORDERS]
    negated = [order for node in nodes if orders and isinstance(node, tirx.Not) for order in values.orders_in(node.a)]
    hidden = {key_of(order) for order in (*negated, *values.opposed(orders))}
    cancelling = {key_of(node) for node in floats if type(node).__name__ not in _ORDERS and values.cancels(node)}
    if not hidden and not cancelling:
        return func

    def change(original: Any, node: Any) -> Any:
        if isinstance(node, tirx.Stmt):
            if not node.same_as(original):
                context.applied("floats are computed and compared as written", location_of(node))
            return None
        if key_of(original) in cancelling:
            return with_operands(node, [markers.as_written(node.a), node.b])
        return markers.as_written(node) if key_of(original) in hidden else None

    kinds = ("Sub", "EQ", "NE", *_ORDERS, "Bind", "BufferStore", "Evaluate")
    return in_kernels(func, lambda block: replace(block, kinds, change))


def _is_float(node: Any) -> bool:
    return not str(node.dtype).startswith(("int", "uint", "bool", "handle"))


class _Values:
    """Expressions as the simplifier sees them, with variables replaced."""

    def __init__(self, func: Any) -> None:
        self._bound = Names(func).values
        self._numbers: dict[int, int] = {}
        self._forms: dict[object, int] = {}

    def cancels(self, node: Any) -> bool:
        a, b = self._number(node.a), self._number(node.b)
        return a == b or (isinstance(node, tirx.Sub) and (b in self._terms(node.a) or a in self._terms(node.b)))

    def orders_in(self, condition: Any) -> list[Any]:
        node = self._resolved(condition)
        if isinstance(node, (tirx.And, tirx.Or, tirx.Not)):
            return [order for operand in operands(node) for order in self.orders_in(operand)]
        return [node] if type(node).__name__ in _ORDERS and _is_float(node.a) else []

    def opposed(self, orders: list[Any]) -> list[Any]:
        """Those whose operands are also compared the other way round: where one fails, the other is taken to hold."""
        pairs = []
        for order in orders:
            pair = self._number(order.a), self._number(order.b)
            pairs.append(pair if isinstance(order, (tirx.LT, tirx.LE)) else pair[::-1])
        known = set(pairs)
        return [order for order, pair in zip(orders, pairs, strict=True) if pair[::-1] in known]

    def _resolved(self, node: Any) -> Any:
        while (bound := self._bound.get(key_of(node))) is not None and is_pure(bound):
            node = bound
        return node

    def _terms(self, value: Any) -> list[int]:
        node = self._resolved(value)
        if isinstance(node, tirx.Select):
            sides = node.true_value, node.false_value
            return [term for side in sides for term in (self._number(side), *self._terms(side))]
        return [self._number(node.a), self._number(node.b)] if isinstance(node, tirx.Add) else []

    def _number(self, value: Any) -> int:
        """The same for expressions that may become equal."""
        key = key_of(value)
        if key not in self._numbers:
            node = self._resolved(value)
            detail: object = op_name(node)
            if isinstance(node, tirx.Var):
                detail = key_of(node)
            elif isinstance(node, tirx.BufferLoad):
                detail = key_of(node.buffer)
            elif isinstance(node, (tirx.IntImm, tirx.FloatImm, tirx.StringImm)):
                detail = node.value
            form = type(node), str(node.dtype), detail, *map(self._number, operands(node))
            self._numbers[key] = self._forms.setdefault(form, len(self._forms))
        return self._numbers[key]
