"""Run a `T.Pipelined` loop in order where loading ahead would change what it reads.

TileLang moves each copy from global to shared memory some steps ahead, with the statements that compute its address,
and gives what they write one version for each step in flight. That is right only if all that they read is ready early,
and if every later read wants what the same step wrote. TileLang checks neither. It also takes a view for another
buffer, with one version, and gives versions to a `T.alloc_var`, which has room for one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from tilelang_cutedsl.compat.tilelang.lowering import MOVES_INDICES_AHEAD
from tilelang_cutedsl.compat.tvm import key_of, tirx, tvm
from tilelang_cutedsl.lowering.locate import location_of
from tilelang_cutedsl.passes.base import Context, Level, required
from tilelang_cutedsl.passes.tile.common.dependences import Access, Dependences
from tilelang_cutedsl.passes.tile.common.syntax import Names, find, is_pipelined, without_pipelining
from tilelang_cutedsl.passes.tile.common.windows import READ, WRITE, is_same

_ASSIGNED_STAGES = ("tl_pipeline_stage", "software_pipeline_stage")


@required("pipeline-hazards", Level.TILE)
def unpipeline_hazards(func: Any, context: Context) -> Any:
    loops = [loop for loop in find(func.body, "For") if is_pipelined(loop)]
    if not loops:
        return func
    program, names = Dependences(func), Names(func)
    allocated = {key_of(buffer) for block in find(func.body, "SBlock") for buffer in block.alloc_buffers}
    at_risk = set()
    for loop in loops:
        if (hazard := next(_Pipeline(loop, program, names, allocated).hazards(), None)) is not None:
            at_risk.add(key_of(loop.loop_var))
            context.applied(f"the loop over `{loop.loop_var.name}` is not pipelined: {hazard}", location_of(loop))
    return without_pipelining(func, at_risk)


class _Pipeline:
    def __init__(self, loop: Any, program: Dependences, names: Names, allocated: set[int]) -> None:
        self._loop, self._program, self._names, self._allocated = loop, program, names, allocated
        self._accesses, self._inside = program.accesses, program.inside(loop)
        self._loads = program.loads(self._inside)
        self._early = program.needed_by(self._loads, self._inside, through_memory=True)
        """The steps that TileLang runs ahead."""

    def hazards(self) -> Iterator[str]:
        # Stages that the user has assigned say themselves what may overlap.
        stages = int(self._loop.annotations.get("num_stages", 0))
        is_assigned = any(name in self._loop.annotations for name in _ASSIGNED_STAGES)
        for storage, buffer in self._written_by(self._inside if is_assigned else self._early).items():
            inside = [access for access in self._accesses[storage] if self._is_inside(access)]
            if views := [each.window.buffer for each in inside if key_of(each.window.buffer) not in self._allocated]:
                yield f"it uses `{buffer.name}` through the view `{views[0].name}`"
        if not stages:
            return
        for storage, buffer in self._passed_on().items():
            inside = [access for access in self._accesses[storage] if self._is_inside(access)]
            if buffer.scope() == "local.var":
                yield f"its loads and the rest of it both use the variable `{buffer.name}`"
            if stages > 1 and (reason := self._outlives_its_step(inside, self._accesses[storage])):
                yield f"`{buffer.name}` {reason}"
        for load in self._loads:
            needed = self._program.needed_by([load], self._inside, through_memory=True)
            is_copy = isinstance(self._program.steps[load].statement, tirx.Evaluate)
            for write in filter(self._is_inside, self._program.writes_read_by(needed)):
                if write.position not in needed:
                    yield f"it changes `{write.window.buffer.name}` after a load that needs it"
                if is_copy and not MOVES_INDICES_AHEAD:
                    yield f"this release of TileLang cannot compute `{write.window.buffer.name}` ahead"
        yield from self._early_reads()

    def _written_by(self, positions: Iterable[int]) -> dict[int, Any]:
        """The buffers on the chip, by their storage."""
        windows = (window for at in sorted(positions) for window in self._program.steps[at].windows)
        return {each.storage: each.buffer for each in windows if each.use & WRITE and each.buffer.scope() != "global"}

    def _passed_on(self) -> dict[int, Any]:
        """What gets a version for each step in flight: the tiles, and whatever else early steps leave for late ones."""
        passed = self._written_by(self._loads)
        if prepared := self._written_by(self._early.difference(self._loads)):
            rest = (at for at in self._inside if at not in self._early)
            late = self._program.needed_by(rest, self._inside, through_memory=False)
            used = {window.storage for at in late for window in self._program.steps[at].windows}
            passed.update((storage, buffer) for storage, buffer in prepared.items() if storage in used)
        return passed

    def _is_inside(self, access: Access) -> bool:
        return self._inside[0] <= access.position <= self._inside[-1]

    def _outlives_its_step(self, inside: list[Access], everywhere: list[Access]) -> str | None:
        writes = [access for access in inside if access.window.use & WRITE]
        reads = [access for access in inside if access.window.use & READ]
        after = next((access for access in everywhere if access.position > self._inside[-1]), None)
        if after is not None and after.window.use & READ:
            return "is read after the loop"
        if not all(self._follows_a_write(read, writes) for read in reads):
            return "keeps what an earlier step loaded"
        before = (access for access in everywhere if access.position < self._inside[0] and access.window.use & WRITE)
        is_prepared = any(not any(map(is_pipelined, access.step.loops)) for access in before)
        if (
            is_prepared
            and not any(map(self._fills, writes))
            and not all(self._is_copied(read, writes) for read in reads)
        ):
            return "is written before the loop, and only partly inside it"
        return None

    def _follows_a_write(self, read: Access, writes: list[Access]) -> bool:
        earlier = [write for write in writes if write.position < read.position and self._keeps_pace(write, read)]
        return _always_holds([self._open_conditions(write, read) for write in earlier])

    def _keeps_pace(self, write: Access, read: Access) -> bool:
        """Where the written window moves with the loop, as in a ring, the read one must move with it."""
        pairs = zip(write.window.starts, read.window.starts, strict=False)
        return all(is_same(a, b) or not self._moves(a) for a, b in pairs)

    def _open_conditions(self, write: Access, read: Access) -> list[tuple[Any, bool]]:
        """Those under which a whole write happens, but for the read's own. Others choose elements or threads."""
        parallel = {key_of(loop.loop_var) for loop in write.step.loops if loop.kind == tirx.ForKind.PARALLEL}
        return [
            (condition, outcome)
            for condition, outcome in write.step.conditions
            if not any(outcome == side and is_same(condition, other) for other, side in read.step.conditions)
            and not self._names.depends_on_thread(condition)
            and parallel.isdisjoint(map(key_of, self._names.sources(condition)))
        ]

    def _fills(self, write: Access) -> bool:
        """A choice of elements does not, but a choice between this write and another does."""
        parallel = {key_of(loop.loop_var) for loop in write.step.loops if loop.kind == tirx.ForKind.PARALLEL}
        chosen = [each for each in write.step.conditions if parallel & set(map(key_of, self._names.sources(each[0])))]
        others = [
            access.step.conditions for access in self._accesses[write.window.storage] if access.window.use & WRITE
        ]
        return write.window.is_whole and all(
            any(side != outcome and other.same_as(condition) for conditions in others for other, side in conditions)
            for condition, outcome in chosen
        )

    def _is_copied(self, read: Access, writes: list[Access]) -> bool:
        """Whether a tile op writes the very window that is read."""
        return read.window.extents is not None and any(
            isinstance(write.step.statement, tirx.Evaluate)
            and write.window.extents is not None
            and all(map(is_same, write.window.starts + write.window.extents, read.window.starts + read.window.extents))
            for write in writes
        )

    def _early_reads(self) -> Iterator[str]:
        for position in sorted(self._early):
            step = self._program.steps[position]
            for read in step.windows:
                if read.buffer.scope() != "global":
                    continue
                for write in self._accesses[read.storage]:
                    is_written = write.window.use & WRITE and self._is_inside(write)
                    if is_written and self._may_reach(write, Access(position, step, read)):
                        yield f"it loads from `{read.buffer.name}`, which it also writes"

    def _may_reach(self, write: Access, read: Access) -> bool:
        """False for an update in place, where each step writes the window that it has read, and for other rows."""
        if not write.window.buffer.same_as(read.window.buffer):
            return True
        analyzer, var = tvm.arith.Analyzer(), self._loop.loop_var
        for axis in range(len(read.window.starts)):
            (written, width), (start, extent) = (self._span(access, axis, analyzer) for access in (write, read))
            if width is None or extent is None:
                continue
            stride = analyzer.simplify(tirx.stmt_functor.substitute(start, {var: var + 1}) - start)
            ahead = analyzer.simplify(written - start)
            if not isinstance(stride, tirx.IntImm) or not isinstance(ahead, tirx.IntImm):
                continue
            is_apart = ahead.value >= extent or ahead.value + width <= 0
            is_behind = (
                ahead.value + width <= stride.value if stride.value > 0 else ahead.value >= stride.value + extent
            )
            if (is_behind and (is_apart or read.position < write.position)) if stride.value else is_apart:
                return False
        return True

    def _span(self, access: Access, axis: int, analyzer: Any) -> tuple[Any, int | None]:
        """The first index that one step of the loop touches, and how many, if that is a constant."""
        start = self._names.inlined(access.window.starts[axis])
        extent = access.window.extents[axis] if access.window.extents else tirx.const(1, "int32")
        depth = next(at for at, loop in enumerate(access.step.loops) if loop.same_as(self._loop))
        inner = access.step.loops[depth + 1 :]
        ends = [
            analyzer.simplify(tirx.stmt_functor.substitute(start, {loop.loop_var: end(loop) for loop in inner}))
            for end in (lambda loop: loop.min, lambda loop: loop.min + loop.extent - 1)
        ]
        width = analyzer.simplify(ends[1] - ends[0] + self._names.inlined(extent))
        return ends[0], width.value if isinstance(width, tirx.IntImm) and width.value > 0 else None

    def _moves(self, index: Any) -> bool:
        return any(source.same_as(self._loop.loop_var) for source in self._names.sources(index))


def _always_holds(alternatives: list[list[tuple[Any, bool]]]) -> bool:
    """Each alternative is a path through branches."""
    if not alternatives or not all(alternatives):
        return bool(alternatives)
    chosen = alternatives[0][0][0]

    def given(outcome: bool) -> list[list[tuple[Any, bool]]]:
        possible = (
            path for path in alternatives if all(side == outcome for each, side in path if is_same(each, chosen))
        )
        return [[(each, side) for each, side in path if not is_same(each, chosen)] for path in possible]

    return _always_holds(given(True)) and _always_holds(given(False))
