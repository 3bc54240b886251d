"""Which steps of a tile program give a step its addresses, bounds and conditions."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any, NamedTuple

from tilelang_cutedsl.compat.tilelang.lowering import pass_configs
from tilelang_cutedsl.compat.tvm import key_of, tirx
from tilelang_cutedsl.passes.tile.common.syntax import find, is_shared
from tilelang_cutedsl.passes.tile.common.windows import READ, WRITE, Step, Window, steps_of


class Access(NamedTuple):
    position: int
    step: Step
    window: Window


class Dependences:
    """A step is known by its position in `steps`."""

    def __init__(self, func: Any) -> None:
        self.steps = steps_of(func.body)
        self.accesses: dict[int, list[Access]] = {}
        """By storage."""
        self._definitions: dict[int, int] = {}
        """Where each variable is bound, and each condition and loop's extent is evaluated."""
        for position, step in enumerate(self.steps):
            for window in step.windows:
                self.accesses.setdefault(window.storage, []).append(Access(position, step, window))
            if (defined := _defined_by(step.statement)) is not None:
                self._definitions[key_of(defined)] = position

    def inside(self, loop: Any) -> list[int]:
        return [at for at, step in enumerate(self.steps) if any(loop.same_as(each) for each in step.loops)]

    def loads(self, positions: Container[int]) -> list[int]:
        """Those that fill shared memory from global memory, which a pipeline runs ahead."""
        return [at for at in range(len(self.steps)) if at in positions and self._is_load(at)]

    def needed_by(self, positions: Iterable[int], within: Container[int], through_memory: bool) -> set[int]:
        """The steps, with the bindings and headers that they use. `through_memory` adds earlier writes on the chip."""
        found, pending = set(), list(positions)
        while pending:
            if (position := pending.pop()) in found or position not in within:
                continue
            found.add(position)
            step = self.steps[position]
            used = (*find(step.evaluated, "Var"), *step.loops, *(condition for condition, _ in step.conditions))
            pending += [self._definitions[key] for key in map(key_of, used) if key in self._definitions]
            if through_memory:
                pending += [write.position for write in self.writes_read_by([position]) if write.position < position]
        return found

    def writes_read_by(self, positions: Iterable[int]) -> list[Access]:
        """Every write, early or late, to a buffer on the chip that the steps read."""
        read = (window for at in positions for window in self.steps[at].windows if window.use & READ)
        storages = dict.fromkeys(window.storage for window in read if window.buffer.scope() != "global")
        return [access for storage in storages for access in self.accesses[storage] if access.window.use & WRITE]

    def _is_load(self, position: int) -> bool:
        step = self.steps[position]
        if not any(is_shared(window.buffer) and window.use == WRITE for window in step.windows):
            return False
        if isinstance(step.statement, tirx.Evaluate):
            return any(window.buffer.scope() == "global" and window.use == READ for window in step.windows)
        inlines = pass_configs().get("tl.force_let_inline")
        positions = self.needed_by([position], range(position + 1), through_memory=False) if inlines else [position]
        sources = [window.buffer for at in positions for window in self.steps[at].windows if window.use & READ]
        target = step.statement.buffer.data
        return any(each.scope() == "global" for each in sources) and not any(
            each.data.same_as(target) for each in sources
        )


def _defined_by(statement: Any) -> Any:
    if isinstance(statement, tirx.Bind):
        return statement.var
    if isinstance(statement, (tirx.IfThenElse, tirx.While)):
        return statement.condition
    return statement if isinstance(statement, tirx.For) else None
