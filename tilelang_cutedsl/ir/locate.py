"""Where in the user's source a TIR node came from."""

from __future__ import annotations

from typing import Any

from tilelang.ir import get_stmt_span
from tvm import tirx

from tilelang_cutedsl.errors import Location


def location_of_span(span: Any) -> Location | None:
    if span is None or span.source_name is None:
        return None
    return Location(str(span.source_name.name), span.line)


def location_of(stmt: Any) -> Location | None:
    return location_of_span(get_stmt_span(stmt))


def find_call(func: Any, op: str) -> Location | None:
    """The line of the first call of `op` in a PrimFunc, for calls whose line was lost in lowering."""
    found: list[Location] = []
    seen = False

    def visit(node: Any) -> None:
        nonlocal seen
        if isinstance(node, tirx.Call):
            first = node.args[0] if node.args else None
            seen |= op in (getattr(node.op, "name", None), first.value if isinstance(first, tirx.StringImm) else None)
        elif seen and isinstance(node, tirx.Stmt) and (location := location_of(node)):
            found.append(location)

    tirx.stmt_functor.post_order_visit(func.body, visit)
    return found[0] if found else None
