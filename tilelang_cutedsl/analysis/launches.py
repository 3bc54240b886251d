"""What a program's launches do to the tensors that it is called with."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.aliases import ELSEWHERE
from tilelang_cutedsl.analysis.facts import Facts
from tilelang_cutedsl.ir import Use
from tilelang_cutedsl.ir.op_traits import OPAQUE_WIDTH
from tilelang_cutedsl.support.dtypes import HANDLE
from tilelang_cutedsl.target import Target

IS_ALIGNED = "own.is_aligned"
"""In host code: whether a tensor is aligned to 16 bytes."""


@dataclass(frozen=True)
class Usage:
    alignment: int = 1
    written: bool = False

    def __or__(self, other: Usage) -> Usage:
        return Usage(max(self.alignment, other.alignment), self.written or other.written)


class Origins:
    """Which tensors and workspaces a value in host code was computed from."""

    def __init__(self, host: ir.Host) -> None:
        assignments = [stmt for stmt in ir.statements(host) if isinstance(stmt, (ir.Bind, ir.Alloc, ir.Store))]
        roots = [each.var for each in host.arguments if each.var.dtype == HANDLE]
        self._tensor_maps: dict[ir.Expr, ir.Expr] = {}
        for stmt in assignments:
            match stmt:
                case ir.Bind(value=ir.Call(op="own.tensor_map", args=(address, *_))):
                    self._tensor_maps[stmt.var] = address
                case ir.Bind(value=ir.Call(op="own.workspace")):
                    roots.append(stmt.var)
        self._roots = set(roots)
        self._values = {stmt.var: stmt.value for stmt in assignments if isinstance(stmt, ir.Bind)}
        self._sources: dict[ir.Node, set[ir.Var]] = defaultdict(set, {root: {root} for root in roots})
        is_growing = True
        while is_growing:  # a loop may carry a value back up
            is_growing = False
            for stmt in assignments:
                sources = self._sources[stmt.buffer if isinstance(stmt, ir.Store) else stmt.var]
                found = self._of(*ir.operands(stmt))
                is_growing |= not found <= sources
                sources |= found

    def address(self, value: ir.Expr) -> ir.Expr:
        """That of a tensor map's tensor, or the value itself."""
        return self._tensor_maps.get(value, value)

    def of(self, value: ir.Expr) -> set[ir.Var]:
        return self._of(self.address(value))

    def is_whole(self, value: ir.Expr) -> bool:
        """Whether it is a tensor or a workspace as given, and no address that was worked out."""
        value = self.address(value)
        if isinstance(value, ir.Select):
            return self.is_whole(value.then) and self.is_whole(value.otherwise)
        return value in self._roots or (value in self._values and self.is_whole(self._values[value]))

    def _of(self, *values: ir.Expr) -> set[ir.Var]:
        return set().union(*(self._sources.get(node, ()) for value in values for node in ir.walk(value)))


def parameter_usage(facts: Facts, target: Target) -> list[Usage]:
    """For each of a kernel's parameters. A number may be an address, which the kernel can turn into a pointer."""
    usage = {param.var: Usage(param.alignment) for param in facts.kernel.params}
    if any(access.buffer is ELSEWHERE and Use.WRITE in access.use for access in facts.aliases.accesses):
        usage.update({var: Usage(written=True) for var in usage if var.dtype.is_integer})
    for access in facts.aliases.accesses:
        if access.buffer in usage:
            width = min(access.width & -access.width, target.widest_access)
            usage[access.buffer] |= Usage(max(width, 1), bool(access.use & (Use.WRITE | Use.ESCAPE)))
    return [usage[param.var] for param in facts.kernel.params]


def argument_usage(module: ir.Module, target: Target, facts_of: Callable[[ir.Kernel], Facts]) -> dict[ir.Var, Usage]:
    """For each of the program's arguments. The launcher checks that alignment."""
    origins, usage = Origins(module.host), {argument.var: Usage() for argument in module.host.arguments}
    checked = _checked_tensors(module.host)
    for launch in module.launches():
        for arg, need in zip(launch.args, parameter_usage(facts_of(module.kernel(launch.kernel)), target), strict=True):
            address = origins.address(arg)
            alignment = need.alignment if address is arg else OPAQUE_WIDTH
            if address in checked.get(launch, ()) and alignment <= OPAQUE_WIDTH:
                alignment = 1
            for origin in origins.of(arg) & usage.keys():
                # The alignment of a computed address says nothing about that of its base.
                usage[origin] |= Usage(alignment if origin is address else 1, need.written)
    return usage


def _checked_tensors(host: ir.Host) -> dict[ir.Stmt, set[ir.Expr]]:
    """For each statement of a branch that is only taken for aligned tensors: which those are."""
    branches = (stmt for stmt in ir.statements(host) if isinstance(stmt, ir.If))
    return {stmt: set(_aligned(branch.condition)) for branch in branches for stmt in branch.then}


def _aligned(condition: ir.Expr) -> Iterator[ir.Expr]:
    match condition:
        case ir.Binary(op="and"):
            yield from _aligned(condition.a)
            yield from _aligned(condition.b)
        case ir.Call(op=op, args=(tensor,)) if op == IS_ALIGNED:
            yield tensor
