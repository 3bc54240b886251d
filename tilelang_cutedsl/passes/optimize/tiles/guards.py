"""Whether a plain kernel's rounding could depend on where its guards fall. See `legalize/fixed_fma.py`."""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl.compat.tvm import tirx, tvm
from tilelang_cutedsl.passes.optimize.tiles.plain_kernel import COPY, REDUCE, NotPlain, PlainKernel, is_tensor
from tilelang_cutedsl.passes.tile.common import syntax
from tilelang_cutedsl.passes.tile.common.windows import Step


def guards_may_part_sums(func: Any) -> bool:
    try:
        kernel = PlainKernel.of(func)
    except NotPlain:
        return False
    return may_fuse(kernel) and has_guards(kernel)


def may_fuse(kernel: PlainKernel) -> bool:
    """Whether it has both products and sums of floats, besides those of `T.gemm`. A quotient may become a product."""

    def has(*kinds: str) -> bool:
        return any("float" in str(node.dtype) for node in syntax.find(kernel.launch.block.body, *kinds))

    return has("Mul", "Div") and (has("Add", "Sub") or any(kernel.calls(REDUCE)))


def has_guards(kernel: PlainKernel) -> bool:
    """On any access to a tensor, other than a copy to or from shared memory."""
    return not all(_is_unguarded(step, kernel) for step in kernel.steps)


def _is_unguarded(step: Step, kernel: PlainKernel) -> bool:
    windows = [window for window in step.windows if is_tensor(window.buffer)]
    is_copy = syntax.op_name(getattr(step.statement, "value", None)) == COPY
    if not windows or (is_copy and any(syntax.is_shared(window.buffer) for window in step.windows)):
        return True
    if step.conditions or any(len(window.extents or ()) != len(window.buffer.shape) for window in windows):
        return False
    analyzer = kernel.analyzer()
    for loop in step.loops:
        analyzer.bind(loop.loop_var, tvm.ir.Range.from_min_extent(loop.min, loop.extent))
    sides = (zip(each.starts, each.extents or (), each.buffer.shape, strict=True) for each in windows)
    return all(
        analyzer.can_prove(tirx.And(start >= 0, start + extent <= size))
        for side in sides
        for start, extent, size in side
    )
