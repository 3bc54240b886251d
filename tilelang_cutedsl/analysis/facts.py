"""The analyses of one kernel. Each is made when it is first asked for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.aliases import Aliases
from tilelang_cutedsl.analysis.asynchrony import Asynchrony
from tilelang_cutedsl.analysis.effects import EffectAnalysis
from tilelang_cutedsl.analysis.fusion import Fusion
from tilelang_cutedsl.analysis.geometry import geometry_of
from tilelang_cutedsl.analysis.loops import Loops
from tilelang_cutedsl.analysis.product_sums import ProductSums
from tilelang_cutedsl.analysis.ranges import Ranges
from tilelang_cutedsl.analysis.roles import Roles
from tilelang_cutedsl.analysis.twin_products import TwinProducts
from tilelang_cutedsl.support.lazy import lazy


class Facts:
    """They hold for this very kernel. Of variables that a pass adds they know nothing, and answer cautiously."""

    def __init__(self, kernel: ir.Kernel, module: ir.Module) -> None:
        self.kernel, self.host = kernel, module.host
        self.launches = list(module.launches(kernel.name))
        self.geometry = geometry_of(self.launches)

    @lazy
    def nodes(self) -> list[ir.Node]:
        return list(ir.walk(self.kernel))

    @lazy
    def calls(self) -> list[ir.Call]:
        return [node for node in self.nodes if isinstance(node, ir.Call)]

    @lazy
    def definitions(self) -> dict[ir.Var, ir.Bind | ir.Alloc | ir.For]:
        return {node.var: node for node in self.nodes if isinstance(node, (ir.Bind, ir.Alloc, ir.For))}

    def has_call(self, *ops: str) -> bool:
        return any(call.op in ops for call in self.calls)

    def rewritten(self, kinds: type | tuple[type, ...], rule: Callable[[Any], Any]) -> ir.Kernel:
        """The kernel after `ir.rewrite`, with a rule for some kinds of node. Quick where the rule changes none."""
        if all(rule(node) is node for node in self.nodes if isinstance(node, kinds)):
            return self.kernel
        return ir.rewrite(self.kernel, lambda node: rule(node) if isinstance(node, kinds) else node)

    @lazy
    def aliases(self) -> Aliases:
        return Aliases(self.kernel, self.nodes)

    @lazy
    def effects(self) -> EffectAnalysis:
        return EffectAnalysis(self.kernel, self.aliases, self.ranges, self.asynchrony)

    @lazy
    def ranges(self) -> Ranges:
        return Ranges(self.definitions, self.geometry)

    @lazy
    def loops(self) -> Loops:
        return Loops(self.definitions)

    @lazy
    def roles(self) -> Roles:
        return Roles(self.kernel, self.geometry)

    @lazy
    def asynchrony(self) -> Asynchrony:
        return Asynchrony(self.calls, self.aliases)

    @lazy
    def fusion(self) -> Fusion:
        return Fusion(self.kernel, self.loops)

    @lazy
    def twin_products(self) -> TwinProducts:
        return TwinProducts(self.nodes)

    @lazy
    def product_sums(self) -> ProductSums:
        return ProductSums(self.kernel)
