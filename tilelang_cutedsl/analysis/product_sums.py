"""The float sums that may take a product, and so become an FMA, whatever LLVM folds between the two."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple, TypeGuard

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.aliases import is_pointer, is_private
from tilelang_cutedsl.analysis.origins import Origins, holder, is_float
from tilelang_cutedsl.support.lazy import lazy

_PASSING_ON = (ir.Broadcast, ir.Shuffle, ir.Cast, ir.Select, ir.Let)


class _Products(NamedTuple):
    exist: bool
    are_narrow: bool


def with_numbered_products(module: ir.Module) -> ir.Module:
    """From 1 on, through all its kernels."""
    numbers = itertools.count(1)

    def number(node: ir.Node) -> ir.Node:
        return ir.updated(node, number=next(numbers)) if _is_product(node) else node

    return ir.updated(module, kernels=tuple(ir.rewrite(kernel, number) for kernel in module.kernels))


class ProductSums:
    def __init__(self, kernel: ir.Kernel) -> None:
        self._kernel, self._origins = kernel, Origins()
        self._known: dict[ir.Node, _Products] = {}
        self.all: set[ir.Node] = set()
        self.contested: set[ir.Node] = set()
        """With a product on each side. Only one can be fused."""
        self.has_uncounted = False
        """Some may be made in 16 bits, or lie in code that we cannot see into."""
        for step in _steps(kernel.body):
            self._take([*ir.walk(step)])

    def _take(self, nodes: list[ir.Node]) -> None:
        self._origins.follow(nodes)
        self._known.clear()
        for node in nodes:
            if isinstance(node, ir.Call) and ir.traits(node).is_opaque:
                self.has_uncounted = True
            elif _is_sum(node):
                sides = [side for side in map(self._products_in, ir.children(node)) if side.exist]
                self.all.update([node] * bool(sides))
                self.contested.update([node] * (len(sides) > 1))
                self.has_uncounted |= any(side.are_narrow or _is_narrow(node) for side in sides)

    @lazy
    def products(self) -> list[ir.Binary | ir.Call]:
        """All of the kernel's. A pass may have made copies, which share a number."""
        return [node for node in ir.walk(self._kernel) if _is_product(node)]

    @lazy
    def rivals(self) -> set[frozenset[int]]:
        """The numbers of each contested sum's products. Inner ones count too, since LLVM folds a factor of 1."""

        def numbers(contested: ir.Node) -> frozenset[int]:
            outer = self._origins.of(ir.children(contested), _passes_on)
            inner = self._origins.of(ir.children(contested), lambda node: _passes_on(node) or _is_multiplication(node))
            return frozenset(each.number for each in (*outer, *filter(_is_multiplication, inner)) if _is_product(each))

        # No count tells two runs of one product apart.
        return {rivals for rivals in map(numbers, self.contested) if len(rivals) > 1}

    @lazy
    def deciding_buffers(self) -> frozenset[ir.Var]:
        """Of `a * b + c * d`, LLVM fuses the product whose factors were loaded first. These are where they are from."""
        in_registers = Origins(
            node for node in ir.statements(self._kernel) if not isinstance(node, ir.Store) or is_private(node.buffer)
        )
        commuting = (each for each in self.contested if getattr(each, "op", "") != "-")
        origins = in_registers.of(commuting, _is_data)
        return frozenset(
            each for each in origins if isinstance(each, ir.Var) and is_pointer(each) and not is_private(each)
        )

    def _products_in(self, value: ir.Node) -> _Products:
        if (value := holder(value)) not in self._known:
            origins = [*self._origins.of([value], _passes_on)]
            # LLVM can move a product, and then its sum, into the 16 bits that it is rounded to.
            narrow = self._origins.of(filter(_is_narrow, origins), _passes_on)
            self._known[value] = _Products(any(map(_is_product, origins)), any(map(_is_product, narrow)))
        return self._known[value]


def _steps(block: ir.Block) -> Iterator[ir.Node]:
    """In order. A loop is one step, since its end comes before its next turn."""
    for stmt in block:
        if isinstance(stmt, ir.If):
            yield stmt.condition
            yield from _steps((*stmt.then, *stmt.otherwise))
        else:
            yield stmt


def _is_data(node: ir.Node) -> bool:
    return isinstance(node, ir.Expr) and not is_pointer(node)


def _is_narrow(node: ir.Node) -> bool:
    return isinstance(node, ir.Expr) and node.dtype.is_float and node.dtype.bits == 16


def _is_sum(node: ir.Node) -> bool:
    if isinstance(node, ir.Call):
        return ir.traits(node).adds
    return isinstance(node, ir.Binary) and node.op in ("+", "-") and is_float(node)


def _is_product(node: ir.Node) -> TypeGuard[ir.Binary | ir.Call]:
    """A quotient or a function may end in one."""
    if isinstance(node, ir.Call):
        return (
            is_float(node)
            and ir.traits(node).is_function
            and ir.traits(node).may_end_in_product
            and not _passes_on(node)
        )
    return isinstance(node, ir.Binary) and node.op in ("*", "div") and is_float(node)


def _is_multiplication(node: ir.Node) -> bool:
    return isinstance(node, ir.Binary) and node.op == "*" and is_float(node)


def _passes_on(node: ir.Node) -> bool:
    return isinstance(node, _PASSING_ON) or getattr(node, "op", "") in ("min", "max", "tirx.reinterpret")
