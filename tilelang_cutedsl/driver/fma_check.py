"""Whether the rewrites have changed which products become FMAs. Only machine code tells, so builds are compared."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Protocol

from tilelang_cutedsl import ir, toolchain
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.artifact import Binary
from tilelang_cutedsl.passes.base import Pass
from tilelang_cutedsl.toolchain.float_mix import compute_alike, fuse_differently
from tilelang_cutedsl.toolchain.product_counts import UNKNOWN, multiplications


class Builder(Protocol):
    def __call__(self, without: str | None, *, numbered: bool = False) -> Binary:
        """`without` is a pass's name, or `optional` for all those of the IR."""


class FmaCheck:
    """The builds that it needs are started at once, and run beside the program's own."""

    def __init__(self, facts: Sequence[Facts], written: ir.Module, rewrites: Sequence[Pass], build: Builder) -> None:
        def start(without: str | None, numbered: bool = False) -> Callable[[], Binary]:
            return toolchain.meanwhile(functools.partial(build, without, numbered=numbered))

        summing = [each for each in facts if rewrites and each.product_sums.all]
        self._contested = [each for each in summing if each.product_sums.contested]
        self._compares_totals = bool(rewrites) and _totals_may_change(facts, written)
        self._without = {each: start(each.name) for each in rewrites if each.is_counted and summing}
        self._numbered = start(None, numbered=True) if self._contested else None
        self._plain = start("optional", bool(self._contested)) if self._contested or self._compares_totals else None

    def suspect(self, own: Binary) -> Pass | None:
        """One of the passes that are counted on their own."""
        return next((each for each, other in self._without.items() if not compute_alike(own, other())), None)

    def objection(self, own: Binary) -> str | None:
        """To the rewrites as a whole."""
        if self._plain and self._compares_totals and fuse_differently(own, self._plain()):
            return "with the rewrites, other products and sums became FMAs"
        if self._plain and self._numbered and not self._rivals_fare_alike(self._numbered(), self._plain()):
            return "with the rewrites, a sum of two products may have fused the other one"
        return None

    def _rivals_fare_alike(self, *builds: Binary) -> bool:
        for facts in self._contested:
            sums = facts.product_sums
            own, plain = (
                multiplications(build.cubin, kernel.symbol, sums.numbers)
                for build in builds
                for kernel in build.kernels
                if kernel.name == facts.kernel.name
            )
            if any(own[product] != plain[product] for product in (*sums.rivals, UNKNOWN)):
                return False
        return True


def _totals_may_change(facts: Sequence[Facts], written: ir.Module) -> bool:
    if any(each.twin_products.read_tensors() for each in facts):
        return True
    # Where the tile passes may run, `fixed-fma` decides the sums that branches part.
    if any(ir.traits(call).multiplies for each in facts for call in each.calls):
        return False
    return any(each.fusion.has_parted_sum for each in (*facts, *(Facts(kernel, written) for kernel in written.kernels)))
