"""The tables that say how each call is emitted. `emit/ops` fills them, one module per family."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.support.python_code import Code

if TYPE_CHECKING:
    from tilelang_cutedsl.emit.expressions import Expressions

Rule = Callable[["Expressions", ir.Call], Code | None]
"""Gives code whose type is the call's `dtype`, or None if the call does nothing."""
AllocationRule = Callable[["Expressions", ir.Alloc], Code]

OPS: dict[str, Rule] = {}
EXTERNS: dict[str, Rule] = {}
ALLOCATIONS: dict[str, AllocationRule] = {}


def _register(table: dict[str, Any], names: tuple[str, ...]) -> Callable[[Any], Any]:
    def add(function: Any) -> Any:
        for name in names:
            if table.setdefault(name, function) is not function:
                raise ImportError(f"two rules for {name}")
        return function

    return add


def rule(*ops: str) -> Callable[[Rule], Rule]:
    """Register a rule for TIR ops, such as `tl.shfl_sync`."""
    return _register(OPS, ops)


def extern(*functions: str) -> Callable[[Rule], Rule]:
    """Register a rule for C++ functions, named without template arguments, such as `tl::AllReduce::run`."""
    return _register(EXTERNS, functions)


def allocation(*scopes: str) -> Callable[[AllocationRule], AllocationRule]:
    """Register how buffers of a storage scope are made."""
    return _register(ALLOCATIONS, scopes)


def forward(function: str, **keywords: Any) -> Rule:
    """A rule that passes the call's arguments to `tl.<function>`."""
    return lambda emit, call: emit.call(function, *call.args, **keywords)


def find_rule(call: ir.Call) -> Rule | None:
    return (EXTERNS if call.is_extern else OPS).get(call.op)
