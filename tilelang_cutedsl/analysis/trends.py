"""Which way an integer goes as a block's index rises. It takes no account of wrapping, so it only guides choices."""

from __future__ import annotations

from collections.abc import Mapping

from tilelang_cutedsl import ir


class Trends:
    def __init__(self, definitions: Mapping[ir.Var, ir.Stmt], tag: str) -> None:
        """`tag` is that of a launch index."""
        self._definitions, self._tag = definitions, tag
        self._known: dict[ir.Node, int | None] = {}

    def of(self, value: ir.Node) -> int | None:
        """1 if it never falls, -1 if it never rises, 0 if it does not name the index, and otherwise None."""
        if value not in self._known:
            self._known[value] = self._found(value)
        return self._known[value]

    def _found(self, value: ir.Node) -> int | None:
        match value:
            case ir.LaunchIndex():
                return int(value.tag == self._tag)
            case ir.Var():
                definition = self._definitions.get(value)
                return self.of(definition.value) if isinstance(definition, ir.Bind) else 0
            case ir.Cast():
                return self.of(value.value)
            case ir.Binary(op="+" | "min" | "max"):
                return _together(self.of(value.a), self.of(value.b))
            case ir.Binary(op="-"):
                return _together(self.of(value.a), (trend := self.of(value.b)) and -trend)
            case ir.Binary(op="*" | "div" | "//" | ">>" | "<<", b=ir.Const(value=factor)):
                return (trend := self.of(value.a)) and (trend if factor > 0 else -trend)
        return 0 if all(self.of(child) == 0 for child in ir.children(value)) else None


def _together(a: int | None, b: int | None) -> int | None:
    return None if a is None or b is None or a * b < 0 else a or b
