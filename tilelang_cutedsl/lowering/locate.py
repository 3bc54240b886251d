"""Where in the user's source a TIR node came from."""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl.compat.tvm import HAS_LINES, get_stmt_span, tirx
from tilelang_cutedsl.errors import Location
from tilelang_cutedsl.support.cpp_names import parse_cpp_name


def location_of_span(span: Any) -> Location | None:
    if span is None or span.source_name is None:
        return None
    return Location(str(span.source_name.name), span.line)


def location_of(stmt: Any) -> Location | None:
    return location_of_span(get_stmt_span(stmt))


def first_location(root: Any) -> Location | None:
    """Lowering drops the lines of branches and loops; the first line inside one is the nearest that is left."""
    nodes = [root]
    tirx.stmt_functor.post_order_visit(root, nodes.append)
    return next(filter(None, (location_of(each) for each in nodes if isinstance(each, tirx.Stmt))), None)


def find_call(func: Any, op: str) -> Location | None:
    """The line of the first call of `op` in a PrimFunc, for calls whose line was lost in lowering."""
    found: list[Location] = []
    seen = False

    def visit(node: Any) -> None:
        nonlocal seen
        if isinstance(node, tirx.Call):
            function = str(node.args[0].value) if node.args and isinstance(node.args[0], tirx.StringImm) else ""
            is_it = op in (getattr(node.op, "name", None), function, parse_cpp_name(function).base)
            seen |= is_it
            if is_it and not HAS_LINES and (location := location_of_span(node.span)):
                found.append(location)
        elif seen and isinstance(node, tirx.Stmt) and (location := location_of(node)):
            found.append(location)

    tirx.stmt_functor.post_order_visit(func.body, visit)
    return found[0] if found else None
