"""What the tuner and the checker need to know of a module."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.facts import Facts
from tilelang_cutedsl.artifact import Summary


def summarize(kernels: Sequence[Facts], applied_passes: Iterable[str], asked_knobs: Iterable[str] = ()) -> Summary:
    return Summary(
        applied_passes=tuple(applied_passes),
        most_threads=max((math.prod(facts.geometry.threads or (1024,)) for facts in kernels), default=0),
        reads_constant_tensors=any(map(_reads_constant_tensors, kernels)),
        trades_registers=any(facts.has_call("tl.set_max_nreg") for facts in kernels),
        follows_addresses=any(facts.has_call("own.pointer_at") for facts in kernels),
        stores_to_tensors=any(map(_stores_to_tensors, kernels)),
        asked_knobs=tuple(asked_knobs),
    )


def treats_addresses_as_numbers(facts: Facts) -> bool:
    """As a kernel with a pointer table does. It reaches memory that is not among its arguments."""
    return facts.has_call("own.generic_address", "own.pointer_at")


def depends_on_timing(facts: Facts) -> bool:
    """It reads what an atomic found, which depends on the order in which threads arrive."""
    return any(op.races for op in facts.effects.whole.ops)


def _stores_to_tensors(facts: Facts) -> bool:
    stores = (node for node in facts.nodes if isinstance(node, ir.Store) and node.buffer.scope == "global")
    return any(stores) or facts.has_call("own.store_pair")


def _reads_constant_tensors(facts: Facts) -> bool:
    constant = {param.var for param in facts.kernel.params if param.readonly and param.noalias}
    loads = (
        each for each in facts.aliases.accesses if not (isinstance(each.node, ir.Call) and ir.traits(each.node).starts)
    )
    return facts.has_call("tl.__ldg") or any(access.buffer in constant for access in loads)
