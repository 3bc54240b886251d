"""Give a plain product the tiles, warpgroups and stages that suit its size: merge blocks that load the same tile, or
split those that are too few for the card.

Precondition: the kernel is plain, and TMA feeds its `wgmma`s. A tile changes size only along a free axis, so each
element is the same sum in the same order. So is a reduction, which must be of an accumulator's rows, each within one
warp. The pipeline's tiles are loaded afresh at each step.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.artifact import KernelInfo
from tilelang_cutedsl.compat.tilelang import launches
from tilelang_cutedsl.compat.tilelang.language import T, make_swizzled_layout
from tilelang_cutedsl.compat.tvm import key_of, tirx, tvm
from tilelang_cutedsl.passes.base import Context, Knob, Level, optional
from tilelang_cutedsl.passes.optimize.tiles.axes import FreeAxis, free_axis, scaled_index
from tilelang_cutedsl.passes.optimize.tiles.plain_kernel import (
    COPY,
    GEMM,
    LAYOUTS,
    REDUCE,
    NotPlain,
    PlainKernel,
    Product,
    is_parallel,
    on_plain_kernels,
)
from tilelang_cutedsl.passes.optimize.tiles.tilings import WARPGROUP_ROWS, Tiling, Tilings
from tilelang_cutedsl.passes.tile.common import syntax
from tilelang_cutedsl.passes.tile.common.windows import region_of
from tilelang_cutedsl.passes.variants import ROUNDS
from tilelang_cutedsl.target import WARPGROUP

RANK = Knob("rank", 0, range(9), tried=(1, 2, 3, 4))
"""0 takes the model's best tiling if it is clearly better; n takes its nth best in any case."""
_LEAST_GAIN = 1.05
_COPY_HINTS = {"eviction_policy"}


def _spills(built: KernelInfo) -> str | None:
    return f"with other tiles it has {built.local_bytes} bytes of stack" if built.local_bytes else None


@optional("tile-sizes", Level.TILE, knobs=(RANK,), is_tuned=True, undo_if=_spills)
@on_plain_kernels
def choose_tile_sizes(kernel: PlainKernel, context: Context) -> Any:
    _require_tma(context.facts)
    _require_usual_operations(kernel)
    axes = _free_axes(kernel, context)
    tilings = Tilings(kernel, axes, context.target)
    rank, old = context.value(RANK), tilings.as_written
    new = next(iter(tilings.best_first()[max(rank - 1, 0) :]), None)
    if new is None or (not rank and tilings.relative_time(new) * _LEAST_GAIN > 1):
        context.declined("no other tiling is expected to be faster")
        return kernel.func
    accumulator = Product.of(next(kernel.calls(GEMM))[1]).accumulator
    before, after = (_described(tilings.shape_of(accumulator, each.sizes), each) for each in (old, new))
    context.applied(f"{after}, in place of {before}")
    result = _Retiler(kernel, axes, tilings, new).func()
    is_static = all(isinstance(extent, tirx.IntImm) for extent in new.grid)
    return result if is_static or rank else result.with_attr(ROUNDS, [*new.rounds, *old.rounds])


def _described(shape: Sequence[int], tiling: Tiling) -> str:
    return f"{shape[0]}x{shape[1]} tiles with {tiling.threads} threads and {tiling.stages} stages"


def _require_tma(facts: Facts) -> None:
    queues = {ir.traits(call).starts for call in facts.calls}
    if not facts.roles.splits or ir.Queue.BULK_LOAD not in queues or ir.Queue.COPY in queues:
        raise NotPlain("its pipeline is not fed by TMA alone")


def _require_usual_operations(kernel: PlainKernel) -> None:
    if any(set(map(str, call.annotations or ())) - _COPY_HINTS for _, call in kernel.calls(COPY)):
        raise NotPlain("a copy says how it is to be made")
    if any(is_parallel(loop) and loop.annotations for step in kernel.steps for loop in step.loops):
        raise NotPlain("a parallel loop says how it is to be run")
    if kernel.has_thread_variables:
        raise NotPlain("a variable is set in a parallel loop")
    for _, call in kernel.calls(GEMM):
        with contextlib.suppress(ValueError):
            if tvm.ir.structural_equal(Product.of(call).call(), call):
                continue
        raise NotPlain("a product takes a part of a tile, or has settings of its own")
    if not all(_reduces_rows_in_warps(call, kernel) for _, call in kernel.calls(REDUCE)):
        raise NotPlain("the order of a reduction depends on the tile")


def _reduces_rows_in_warps(call: Any, kernel: PlainKernel) -> bool:
    """Four lanes then share each row, in the same way for any number of rows and warpgroups."""
    source, target = map(region_of, call.args[:2])
    products = [Product.of(each) for _, each in kernel.calls(GEMM)]
    if not source or not target or not source.is_whole or not target.is_whole or call.annotations:
        return False
    warpgroups = kernel.launch.threads // WARPGROUP
    have_whole_rows = all(
        (warpgroups == 1 or each.policy == T.GemmWarpPolicy.FullRow)
        and int(each.accumulator.shape[0]) % (WARPGROUP_ROWS * warpgroups) == 0
        for each in products
    )
    is_of_rows = int(call.args[3]) == 1 and len(target.starts) == 1
    return have_whole_rows and is_of_rows and any(source.buffer.same_as(each.accumulator) for each in products)


def _free_axes(kernel: PlainKernel, context: Context) -> list[FreeAxis]:
    axes: list[FreeAxis] = []
    for position, axis in enumerate(kernel.launch.grid):
        try:
            found = free_axis(kernel, position)
        except NotPlain as obstacle:
            context.declined(f"tiles keep their size along `{axis.index.name}`: {obstacle}")
            continue
        uses = sum(var.same_as(axis.index) for var in syntax.find(kernel.launch.block.body, "Var"))
        scales = [scaled_index(node, axis.index) for node in syntax.find(kernel.launch.block.body, "Mul")]
        is_apart = all(set(found.sides.items()).isdisjoint(other.sides.items()) for other in axes)
        if is_apart and uses == sum(scale is not None and scale % found.size == 0 for scale in scales):
            axes.append(found)
    return axes


class _Retiler:
    def __init__(self, kernel: PlainKernel, axes: Sequence[FreeAxis], tilings: Tilings, tiling: Tiling) -> None:
        self._kernel, self._loop, self._tiling = kernel, tilings.loop, tiling
        self._sizes = [(axis, size) for axis, size in zip(axes, tiling.sizes, strict=True) if size != axis.size]
        self._buffers = {
            key_of(old): tirx.decl_buffer(tilings.shape_of(old, tiling.sizes), old.dtype, old.name, scope=old.scope())
            for old in kernel.launch.block.alloc_buffers
            if any(key_of(old) in axis.sides for axis, _ in self._sizes)
        }

    def func(self) -> Any:
        launch, block = self._kernel.launch, self._kernel.launch.block
        body = syntax.replace(block.body, ("Mul", "BufferLoad", "BufferStore", "Call", "For"), self._change)
        buffers = [self._buffers.get(key_of(buffer), buffer) for buffer in block.alloc_buffers]
        block = syntax.with_block(block, body=body, alloc_buffers=buffers, annotations=self._annotations())
        grid = tuple(replace(axis, extent=new) for axis, new in zip(launch.grid, self._tiling.grid, strict=True))
        return launches.with_launch(
            self._kernel.func, replace(launch, grid=grid, threads=self._tiling.threads, block=block)
        )

    def _annotations(self) -> dict[str, Any]:
        """A shared tile's layout changes no value. A product chooses those of its operands."""
        block = self._kernel.launch.block
        products = (Product.of(call) for _, call in self._kernel.calls(GEMM))
        operands = {key_of(each) for product in products for each in (product.a, product.b)}
        laid_out = {key_of(getattr(owner, "data", owner)) for owner in block.annotations.get(LAYOUTS, {})}
        tiles = (each for each in block.alloc_buffers if key_of(each.data) in laid_out and key_of(each) not in operands)
        resized = (self._buffers.get(key_of(tile), tile) for tile in tiles)
        return {**block.annotations, LAYOUTS: {tile.data: make_swizzled_layout(tile) for tile in resized}}

    def _change(self, old: Any, new: Any) -> Any:
        match type(old).__name__:
            case "Mul":
                return self._start(old)
            case "BufferLoad" if buffer := self._buffers.get(key_of(old.buffer)):
                return tirx.BufferLoad(buffer, new.indices)
            case "BufferStore" if buffer := self._buffers.get(key_of(old.buffer)):
                return tirx.BufferStore(buffer, new.value, new.indices)
            case "For" if old.same_as(self._loop):
                return syntax.with_loop(new, annotations={"num_stages": tirx.const(self._tiling.stages, "int32")})
            case "For":
                sizes = (size for axis, size in self._sizes if key_of(old.loop_var) in axis.loops)
                return next((syntax.with_loop(new, extent=tirx.const(size, old.extent.dtype)) for size in sizes), None)
            case "Call" if syntax.op_name(old) == GEMM:
                return replace(Product.of(new), policy=T.GemmWarpPolicy.FullRow).call()
            case "Call" if window := region_of(old):
                extents = list(window.extents or ())
                for axis, size in self._sizes:
                    for side in self._sides_along(axis, window.buffer, window.starts):
                        extents[side] = tirx.const(size, extents[side].dtype)
                return syntax.with_operands(new, [*new.args[:2], *extents])
        return None

    def _start(self, product: Any) -> Any:
        for axis, size in self._sizes:
            index = self._kernel.launch.grid[axis.position].index
            if (scale := scaled_index(product, index)) is not None:
                return index.astype(product.dtype) * tirx.const(scale // axis.size * size, product.dtype)
        return None

    def _sides_along(self, axis: FreeAxis, buffer: Any, starts: Sequence[Any]) -> list[int]:
        if key_of(buffer) in axis.sides:
            return [axis.sides[key_of(buffer)]]
        index = self._kernel.launch.grid[axis.position].index
        return [side for side, start in enumerate(starts) if any(map(index.same_as, syntax.find(start, "Var")))]
