"""Whether the rewrites have changed which products become FMAs. Only machine code tells, so builds are compared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.artifact import Binary
from tilelang_cutedsl.passes.base import Pass
from tilelang_cutedsl.toolchain.float_mix import compute_alike, fuse_differently
from tilelang_cutedsl.toolchain.product_counts import count_products, fare_alike
from tilelang_cutedsl.toolchain.side_builds import Pending


class Starter(Protocol):
    def __call__(self, without: str | None, *, numbered: bool = False) -> Pending:
        """Starts a build. `without` is a pass's name, or `optional` for all those of the IR."""


class FmaCheck:
    """The builds that it needs are started at once, and run beside the program's own."""

    def __init__(self, facts: Sequence[Facts], written: ir.Module, rewrites: Sequence[Pass], start: Starter) -> None:
        summing = [each for each in facts if rewrites and each.product_sums.all]
        self._contested = [each for each in summing if each.product_sums.rivals]
        self._compares_totals = bool(rewrites) and _totals_may_change(facts, written)
        self._without = {each: start(each.name) for each in rewrites if each.is_counted and summing}
        self._numbered = start(None, numbered=True) if self._contested else None
        needs_plain = self._contested or self._compares_totals
        self._plain = start("optional", numbered=bool(self._contested)) if needs_plain else None

    def suspect(self, own: Binary) -> Pass | None:
        """One of the passes that are counted on their own."""
        others = ((each, pending()) for each, pending in self._without.items())
        return next((each for each, other in others if not (other and compute_alike(own, other))), None)

    def objection(self, own: Binary, sm: int) -> str | None:
        """To the rewrites as a whole."""
        if not self._plain:
            return None
        plain, numbered = self._plain(), self._numbered() if self._numbered else own
        if not (plain and numbered):
            return "the builds that show which products became FMAs failed"
        if self._compares_totals and fuse_differently(own, plain):
            return "with the rewrites, other products and sums became FMAs"
        if not all(_rivals_fare_alike(facts, sm, numbered, plain) for facts in self._contested):
            return "with the rewrites, a sum of two products may have fused the other one"
        return None


def _rivals_fare_alike(facts: Facts, sm: int, *builds: Binary) -> bool:
    sums = facts.product_sums
    bits = {product.number: product.dtype.bits for product in sums.products}
    copies = Counter(product.number for product in sums.products)
    own, plain = (
        count_products(build.cubin, kernel.symbol, bits, sm)
        for build in builds
        for kernel in build.kernels
        if kernel.name == facts.kernel.name
    )
    return all(fare_alike(rivals, own, plain, copies) for rivals in sums.rivals)


def _totals_may_change(facts: Sequence[Facts], written: ir.Module) -> bool:
    if any(each.twin_products.read_tensors() for each in facts):
        return True
    # Where the tile passes may run, `fixed-fma` decides the sums that branches part.
    if any(ir.traits(call).multiplies for each in facts for call in each.calls):
        return False
    return any(each.fusion.has_parted_sum for each in (*facts, *(Facts(kernel, written) for kernel in written.kernels)))
