"""Keep the names in a long chain of values.

TVM's passes replace each variable with its value unless that reads memory. In a chain such as `v = v * v + x` every
step then doubles the expression, and the time that lowering takes. A marker keeps a name in the program. Some analyses
look through every name all the same, so a very long chain also passes through a register now and then; that keeps its
loop from being vectorised.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilelang_cutedsl.compat import markers
from tilelang_cutedsl.compat.tvm import get_stmt_span, is_pure, key_of, tirx
from tilelang_cutedsl.lowering.locate import location_of
from tilelang_cutedsl.passes.base import Context, Level, required
from tilelang_cutedsl.passes.tile.common.syntax import (
    find,
    in_kernels,
    operands,
    replace,
    with_block,
    with_marked_values,
)

# In nodes, once every variable is replaced.
_TOO_LARGE = 1000
_TOO_LARGE_TO_ANALYSE = 20000
_LARGEST_INDEX = 200
"""A kept name hides its value from layout inference, so whatever may be an index is left alone."""
_PIECE = 40


@required("long-chains", Level.TILE)
def cut_long_chains(func: Any, context: Context) -> Any:
    binds = find(func.body, "Bind")
    whole = _sizes(binds, lambda bind, size: False)
    largest = max(whole.values(), default=0)
    if largest <= _TOO_LARGE:
        return func
    early = _bound_before_their_loops(func)

    def cuts(most: int, ends_anyway: Callable[[Any], bool]) -> set[int]:
        found = set()

        def is_cut(bind: Any, size: int) -> bool:
            key = key_of(bind.var)
            if size > most and whole[key] > _LARGEST_INDEX and key not in early and not ends_anyway(bind):
                found.add(key)
            return key in found or ends_anyway(bind)

        _sizes(binds, is_cut)
        return found

    stored = cuts(_TOO_LARGE, lambda bind: bind.var.dtype == "handle") if largest > _TOO_LARGE_TO_ANALYSE else set()
    named = cuts(_PIECE, lambda bind: key_of(bind.var) in stored or not is_pure(bind.value))
    if not named and not stored:
        return func
    first = next(bind for bind in binds if key_of(bind.var) in named or key_of(bind.var) in stored)
    context.applied(f"{len(named | stored)} values of a long chain keep their names", location_of(first))
    return in_kernels(with_marked_values(func, named, markers.named), lambda block: _through_registers(block, stored))


def _sizes(binds: list[Any], is_cut: Callable[[Any, int], bool]) -> dict[int, int]:
    """How many nodes each variable stands for."""
    sizes: dict[int, int] = {}

    def size(node: Any) -> int:
        key = key_of(node)
        if key not in sizes:
            sizes[key] = 1 + sum(map(size, operands(node)))
        return sizes[key]

    for bind in binds:
        nodes = size(bind.value)
        sizes[key_of(bind.var)] = 1 if is_cut(bind, nodes) else nodes
    return sizes


def _bound_before_their_loops(func: Any) -> set[int]:
    """`T.Persistent` binds its coordinates above the loop whose index they use, and relies on their being replaced."""
    users: dict[int, list[int]] = {}
    early: set[int] = set()
    for node in find(func.body, "For", "Bind"):
        if isinstance(node, tirx.For):
            early.update(users.get(key_of(node.loop_var), ()))
        else:
            for var in find(node.value, "Var"):
                users.setdefault(key_of(var), []).append(key_of(node.var))
    return early


def _through_registers(block: Any, variables: set[int]) -> Any:
    registers = []

    def change(_: Any, bind: Any) -> Any:
        if key_of(bind.var) not in variables:
            return None
        register, span = tirx.decl_buffer((1,), bind.var.dtype, bind.var.name, scope="local.var"), get_stmt_span(bind)
        registers.append(register)
        store = tirx.BufferStore(register, bind.value, [0], None, span)
        return tirx.SeqStmt([store, tirx.Bind(bind.var, tirx.BufferLoad(register, [0]), span)])

    body = replace(block.body, ["Bind"], change)
    return with_block(block, body=body, alloc_buffers=[*block.alloc_buffers, *registers]) if registers else block
