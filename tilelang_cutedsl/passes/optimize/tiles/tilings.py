"""The ways to tile a plain product, and what each would cost."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tilelang_cutedsl.compat.tilelang.lowering import pass_configs
from tilelang_cutedsl.compat.tvm import key_of, tirx, tvm
from tilelang_cutedsl.passes.optimize.tiles import guards
from tilelang_cutedsl.passes.optimize.tiles.axes import FreeAxis
from tilelang_cutedsl.passes.optimize.tiles.cost_model import Rounds, Work
from tilelang_cutedsl.passes.optimize.tiles.plain_kernel import (
    COPY,
    GEMM,
    REDUCE,
    NotPlain,
    PlainKernel,
    Product,
    is_fragment,
    is_parallel,
    is_tensor,
)
from tilelang_cutedsl.passes.tile.common import syntax
from tilelang_cutedsl.passes.tile.common.windows import READ, WRITE, Step, region_of
from tilelang_cutedsl.target import RESERVED_SHARED_BYTES, WARPGROUP, Target

_SIZES = (64, 128, 256)
_FEWEST_STAGES, _MOST_STAGES = 3, 12
WARPGROUP_ROWS = 64
_MOST_FRAGMENT_BYTES = 168 * 4
"""Of a thread. The rest of its 240 registers are for addresses and the epilogue."""
_SPILLING_BYTES, _SPILLING_COST = 240 * 4, 2
_MOST_PAIRED_COLUMNS = 176
_BARRIER_BYTES = 1024
_TYPICAL_SIZES = (256, 2048, 4096, 8192)
"""What a dynamic size is taken to be, in turn."""
_TYPICAL_STEPS = 32


@dataclass(frozen=True)
class Tiling:
    sizes: tuple[int, ...]
    """For each free axis."""
    threads: int
    """Those that compute."""
    stages: int
    grid: tuple[Any, ...]
    rounds: Rounds


class Tilings:
    def __init__(self, kernel: PlainKernel, axes: Sequence[FreeAxis], target: Target) -> None:
        self._kernel, self._axes, self._target = kernel, axes, target
        self._analyzer = kernel.analyzer()
        self._may_gain_guards = not guards.may_fuse(kernel) or guards.has_guards(kernel)
        self._products = [(step, Product.of(call)) for step, call in kernel.calls(GEMM)]
        self.loop = _pipeline_of(kernel)
        self._inside = [step for step in kernel.steps if _is_in(self.loop, step)]
        reductions = (region_of(call.args[0]) for step, call in kernel.calls(REDUCE) if _is_in(self.loop, step))
        self._reduced = [window.buffer for window in reductions if window]
        self._staged = _staged_tiles(kernel, self.loop)
        self._steps = int(self.loop.extent) if isinstance(self.loop.extent, tirx.IntImm) else _TYPICAL_STEPS
        self._deepest = min(max(self._steps, 2), _MOST_STAGES)
        own_sizes = tuple(axis.size for axis in axes)
        grid = tuple(axis.extent for axis in kernel.launch.grid)
        self.as_written = self._tiling(own_sizes, kernel.launch.threads, int(self.loop.annotations["num_stages"]), grid)

    def best_first(self) -> list[Tiling]:
        return sorted(
            self._candidates(), key=lambda tiling: (self.relative_time(tiling), -tiling.threads, -tiling.stages)
        )

    def relative_time(self, tiling: Tiling) -> float:
        """To that of the kernel as written. With a dynamic grid, each launch takes whichever is quicker."""
        pairs = list(zip(self._times(tiling), self._times(self.as_written), strict=True))
        is_chosen_at_launch = not all(isinstance(extent, tirx.IntImm) for extent in tiling.grid)
        return sum(min(new, old) if is_chosen_at_launch else new for new, old in pairs) / sum(old for _, old in pairs)

    def shape_of(self, buffer: Any, sizes: Sequence[int]) -> list[int]:
        shape = [int(size) for size in buffer.shape]
        for axis, size in zip(self._axes, sizes, strict=True):
            if (side := axis.sides.get(key_of(buffer))) is not None:
                shape[side] = size
        return shape

    def _candidates(self) -> Iterator[Tiling]:
        extents = [{size: self._extent(axis, size) for size in (axis.size, *_SIZES)} for axis in self._axes]
        usable = [[size for size, extent in each.items() if extent is not None] for each in extents]
        for sizes, threads in itertools.product(itertools.product(*usable), (WARPGROUP, 2 * WARPGROUP)):
            rows = [self.shape_of(product.accumulator, sizes)[0] for _, product in self._products]
            if any(row % (WARPGROUP_ROWS * threads // WARPGROUP) for row in rows):
                continue
            if self._fragment_bytes(sizes) > threads * _MOST_FRAGMENT_BYTES:
                continue
            grid = [axis.extent for axis in self._kernel.launch.grid]
            for axis, size, extent in zip(self._axes, sizes, extents, strict=True):
                grid[axis.position] = extent[size]
            fewest = min(_FEWEST_STAGES, self._deepest)
            depths = {self._most_stages(sizes, blocks) for blocks in (1, 2)[: 1 + (threads == WARPGROUP)]}
            yield from (self._tiling(sizes, threads, stages, tuple(grid)) for stages in depths if stages >= fewest)

    def _extent(self, axis: FreeAxis, size: int) -> Any:
        """Of the grid, for tiles of another size. None if they would write other positions than the present ones."""
        old = self._kernel.launch.grid[axis.position].extent
        if size == axis.size:
            return old
        is_guarded = self._may_gain_guards and not pass_configs().get("tl.disable_safe_memory_legalize")
        covers = all(self._is_ceiling(old, end, axis.size) for end in axis.ends or ())
        if is_guarded and axis.ends and covers and len({str(end) for end in axis.ends}) == 1:
            new = self._analyzer.simplify((axis.ends[0].astype(old.dtype) + (size - 1)) // size)
        elif isinstance(old, tirx.IntImm) and old.value * axis.size % size == 0:
            new = tirx.const(old.value * axis.size // size, old.dtype)
        else:
            return None
        # One block may be given the same memory as input and output, since it reads all before it writes.
        stays_whole = isinstance(new, tirx.IntImm) and new.value == 1
        was_split = isinstance(old, tirx.IntImm) and old.value > 1
        return new if size > axis.size or stays_whole or was_split else None

    def _is_ceiling(self, extent: Any, end: Any, size: int) -> bool:
        return bool(self._analyzer.can_prove_equal(extent, (end.astype(extent.dtype) + (size - 1)) // size))

    def _most_stages(self, sizes: Sequence[int], blocks: int) -> int:
        room = self._room(blocks) - self._resident_bytes(sizes)
        if self._bytes(_buffers(self._kernel.steps, syntax.is_shared, but=self._staged), sizes) > self._room(blocks):
            return 0
        return min(room // self._bytes(self._staged, sizes), self._deepest)

    def _room(self, blocks: int) -> int:
        return self._target.shared_bytes_per_sm // blocks - RESERVED_SHARED_BYTES - _BARRIER_BYTES

    def _resident_bytes(self, sizes: Sequence[int]) -> int:
        """Tiles that are first used after the loop take the place of its stages."""
        steps = self._kernel.steps
        until_end = steps[: 1 + max(place for place, step in enumerate(steps) if _is_in(self.loop, step))]
        return self._bytes(_buffers(until_end, syntax.is_shared, but=self._staged), sizes)

    def _fragment_bytes(self, sizes: Sequence[int]) -> int:
        return self._bytes(_buffers(self._inside, is_fragment), sizes)

    def _bytes(self, buffers: Sequence[Any], sizes: Sequence[int]) -> int:
        return sum(math.prod(self.shape_of(buffer, sizes)) * buffer.dtype.bits // 8 for buffer in buffers)

    def _tiling(self, sizes: tuple[int, ...], threads: int, stages: int, grid: tuple[Any, ...]) -> Tiling:
        steps, flops, columns = self._steps, 0.0, 0
        for step, product in self._products:
            width = self.shape_of(product.accumulator, sizes)[1]
            turns = steps if _is_in(self.loop, step) else 1
            flops += turns * width * self._bytes([product.a], sizes)
            columns = max(columns, width)
        written = {window.storage: window.buffer for window in self._kernel.windows if is_tensor(window.buffer)}
        stored_bits = sum(written[storage].dtype.bits for storage in self._kernel.written_tensors)
        stored = math.prod(self.shape_of(self._products[-1][1].accumulator, sizes)) * stored_bits / 8
        stage = self._bytes(self._staged, sizes)
        fits_twice = stages * stage + self._resident_bytes(sizes) <= self._room(2)
        is_paired = threads == WARPGROUP and columns <= _MOST_PAIRED_COLUMNS and fits_twice
        flops *= _SPILLING_COST if self._fragment_bytes(sizes) > threads * _SPILLING_BYTES else 1
        scores = max((math.prod(self.shape_of(each, sizes)) for each in self._reduced), default=0)
        work = Work(flops, steps * stage, stored, steps, steps * scores)
        return Tiling(sizes, threads, stages, grid, Rounds.of(work, threads, stages, is_paired))

    def _times(self, tiling: Tiling) -> list[int]:
        counts = (math.prod(_value_at(extent, size) for extent in tiling.grid) for size in _TYPICAL_SIZES)
        return [tiling.rounds.time(max(count, 1), self._target.sms) for count in counts]


def _value_at(extent: Any, size: int) -> int:
    if isinstance(extent, tirx.IntImm):
        return int(extent.value)
    values = {var: tirx.const(size, var.dtype) for var in syntax.find(extent, "Var", "SizeVar")}
    value = tvm.arith.Analyzer().simplify(tirx.stmt_functor.substitute(extent, values))
    return int(value.value) if isinstance(value, tirx.IntImm) else 1


def _buffers(steps: Sequence[Step], is_wanted: Any, but: Sequence[Any] = ()) -> list[Any]:
    found = {key_of(window.buffer): window.buffer for step in steps for window in step.windows}
    return [buffer for buffer in found.values() if is_wanted(buffer) and not any(map(buffer.same_as, but))]


def _is_in(loop: Any, step: Step) -> bool:
    return any(map(loop.same_as, step.loops))


def _pipeline_of(kernel: PlainKernel) -> Any:
    loops = {key_of(loop): loop for step in kernel.steps for loop in step.loops if syntax.is_pipelined(loop)}
    if len(loops) != 1 or set(map(str, (loop := next(iter(loops.values()))).annotations)) != {"num_stages"}:
        raise NotPlain("the kernel has not one pipelined loop, with only a number of stages")
    for step, _ in kernel.calls(GEMM):
        if not all(each.same_as(loop) for each in step.loops if not is_parallel(each)):
            raise NotPlain("a product is in another loop")
    return loop


def _staged_tiles(kernel: PlainKernel, loop: Any) -> list[Any]:
    """The shared tiles that the loop writes. Each step must fill them afresh, so that any number of stages will do."""
    tiles: dict[int, Any] = {}
    conditions = next(len(step.conditions) for step in kernel.steps if _is_in(loop, step))
    for step, call in kernel.calls(COPY):
        source, target = map(region_of, call.args[:2])
        if source and target and _is_in(loop, step) and syntax.is_shared(target.buffer):
            is_fresh = is_tensor(source.buffer) and source.storage not in kernel.written_tensors
            if is_fresh and target.is_whole and len(step.loops) == 1 and len(step.conditions) == conditions:
                tiles[target.storage] = target.buffer
    loaded: set[int] = set()
    for step in kernel.steps:
        is_inside = _is_in(loop, step)
        for window in step.windows:
            if window.storage in tiles:
                is_simple = is_inside and window.use == (READ if window.storage in loaded else WRITE)
                loaded.add(window.storage)
            else:
                is_simple = not (is_inside and window.use & WRITE and syntax.is_shared(window.buffer))
            if not is_simple:
                raise NotPlain(f"`{window.buffer.name}` is not simply loaded at each step")
    if not tiles:
        raise NotPlain("the pipelined loop loads no tile")
    return list(tiles.values())
