"""Keep a named int64 wide.

TVM's `NarrowDataType` gives 32 bits to a variable whose value fits in them, as in `k = T.int64(Key[t])`, without
looking at what is done with it. A constant or a cast beside it widens it again, but `k * k` and `k + m` stay narrow.
"""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl.compat import markers
from tilelang_cutedsl.compat.tvm import is_pure, key_of, tirx
from tilelang_cutedsl.lowering.locate import location_of
from tilelang_cutedsl.passes.base import Context, Level, required
from tilelang_cutedsl.passes.tile.common.integers import Integers
from tilelang_cutedsl.passes.tile.common.syntax import find, op_name, operands, with_marked_values

_WIDE = "int64"
_MATCH_THEIR_OPERANDS = frozenset(
    f"tirx.{name}" for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "shift_right", "if_then_else")
)


@required("wide-names", Level.TILE)
def keep_names_wide(func: Any, context: Context) -> Any:
    binds = [bind for bind in find(func.body, "Bind") if bind.var.dtype == _WIDE]
    if not binds:
        return func
    names = _Names(binds, Integers(func))
    at_risk: set[int] = set()
    for node in find(func.body, "Add", "Sub", "Mul", "FloorDiv", "Div", "Call") if names.any_narrowed else ():
        sides = [found for found in map(names.narrowed_in, operands(node)) if found]
        is_function = isinstance(node, tirx.Call) and op_name(node) not in _MATCH_THEIR_OPERANDS
        if op_name(node) not in _MATCH_THEIR_OPERANDS and len(sides) >= (1 if is_function else 2):
            at_risk.update(*sides)
    for bind in binds:
        if key_of(bind.var) in at_risk:
            context.applied(f"`{bind.var.name}` keeps its 64 bits", location_of(bind))
    return with_marked_values(func, at_risk, markers.wrapped) if at_risk else func


class _Names:
    def __init__(self, binds: list[Any], integers: Integers) -> None:
        self._narrowed: dict[int, frozenset[int]] = {}
        self.any_narrowed = False
        for bind in binds:
            key = key_of(bind.var)
            if is_pure(bind.value):  # it is replaced with its value before anything is narrowed
                self._narrowed[key] = self.narrowed_in(bind.value)
            elif not isinstance(bind.value, tirx.BufferLoad) and integers.of(bind.value).size < 1 << 62:
                self._narrowed[key] = frozenset([key])
                self.any_narrowed = True

    def narrowed_in(self, node: Any) -> frozenset[int]:
        """The variables that may be narrowed, among those that an int64 is computed from."""
        if node.dtype != _WIDE or isinstance(node, (tirx.BufferLoad, tirx.Cast)):
            return frozenset()
        key = key_of(node)
        if key not in self._narrowed:
            self._narrowed[key] = frozenset().union(*map(self.narrowed_in, operands(node)))
        return self._narrowed[key]
