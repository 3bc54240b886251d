"""Start the blocks of a tensor-core kernel in a better order.

Where a loop's length grows or shrinks along the grid, as in causal attention, the long blocks go first, so that short
ones fill the last wave. Equally long blocks sweep panels of a few rows, if one row reads more than L2 can keep.

Precondition: no block waits for another, or reads what an atomic found. The kernel has no order of its own.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.analysis.launches import Origins
from tilelang_cutedsl.analysis.trends import Trends
from tilelang_cutedsl.passes.base import Context, Knob, optional
from tilelang_cutedsl.passes.legalize.block_swizzle import AXES, SWIZZLED_INDEX, swizzled_index

PANEL = Knob("panel", 8, range(1, 65), tried=(4, 16))
_KEPT_BYTES = 24 << 20
"""Half of L2, since each half keeps its own copy of what both read."""


@optional("block-order", knobs=(PANEL,), is_tuned=True)
def order_blocks(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    facts = context.facts
    if not any(ir.traits(call).multiplies for call in facts.calls):
        return kernel
    if obstacle := _obstacle(facts, context.target.sms):
        context.declined(obstacle)
        return kernel
    trends = {axis: Trends(facts.definitions, tag) for tag, axis in AXES.items()}
    slopes = list(_slopes(facts, trends))
    if known := [(axis, slope) for axis, slope in slopes if slope]:
        axis, slope = known[0]
        order, direction = "row" if axis == "x" else "column", "down" if slope > 0 else "up"
        context.applied(f"the blocks with the longest loops start first, along {axis}")
    elif slopes:
        context.declined("its blocks differ in length, and the longest may already start first")
        return kernel
    elif _overflows_l2(facts, trends):
        order, direction = "row", "turning"
        context.applied("blocks sweep panels, so that those which run together share tiles")
    else:
        context.declined("its blocks are equally long, and L2 keeps what they share")
        return kernel
    panel = context.value(PANEL)
    return facts.rewritten(
        ir.LaunchIndex, lambda node: swizzled_index(node, order, panel, direction) if node.tag in AXES else node
    )


def _obstacle(facts: Facts, sms: int) -> str | None:
    ops = facts.effects.whole.ops
    if facts.kernel.cluster or facts.has_call(SWIZZLED_INDEX):
        return "the kernel has clusters, or an order of its own"
    if any(op.races or op.is_opaque or op.convergent > ir.Scope.BLOCK for op in ops):
        return "its blocks may depend on each other"
    if any(isinstance(node, ir.While) for node in facts.nodes):
        return "a `while` loop may wait for another block"
    if all(grid := facts.geometry.grid) and math.prod(grid) <= sms:  # type: ignore[arg-type]
        return "all of its blocks run at once"
    return None


def _slopes(facts: Facts, trends: dict[str, Trends]) -> Iterator[tuple[str, int | None]]:
    """The axes along which the length of a loop of products changes, each with its trend."""
    for loop in facts.nodes:
        if isinstance(loop, ir.For) and any(ir.traits(call).multiplies for call in ir.calls(loop)):
            length = ir.Binary(loop.stop.dtype, "-", loop.stop, loop.start)
            yield from ((axis, trend) for axis, each in trends.items() if (trend := each.of(length)) != 0)


def _overflows_l2(facts: Facts, trends: dict[str, Trends]) -> bool:
    """Whether each row of blocks streams the same large tensor through TMA."""
    height = facts.geometry.grid[1]
    if len(facts.launches) != 1 or (height or PANEL.default) < PANEL.default:
        return False
    origins, tensors = Origins(facts.host), {each.var: each.tensor for each in facts.host.arguments}
    given = {param.var: arg for param, arg in zip(facts.kernel.params, facts.launches[0].args, strict=True)}
    for call in facts.calls:
        if ir.traits(call).starts is ir.Queue.BULK_LOAD and isinstance(source := call.args[0], ir.Var):
            tensor = tensors.get(origins.address(given.get(source, source)))  # type: ignore[call-overload]
            moves = {axis: any(each.of(value) != 0 for value in call.args[3:]) for axis, each in trends.items()}
            if (
                tensor
                and moves["x"]
                and not moves["y"]
                and _bytes_of(tensor) / (facts.geometry.grid[2] or 1) > _KEPT_BYTES
            ):
                return True
    return False


def _bytes_of(tensor: ir.Tensor) -> float:
    sizes = (size.value if isinstance(size, ir.Const) else math.inf for size in tensor.shape)
    return math.prod(sizes) * tensor.element_bits / 8
