"""What a kernel may assume of its grid and block, which is what all its launches have in common."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tilelang_cutedsl import ir
from tilelang_cutedsl.target import WARP


@dataclass(frozen=True)
class Geometry:
    """None stands for what only the launch knows."""

    grid: tuple[int | None, ...] = (None, None, None)
    threads: tuple[int, ...] | None = None
    """The block's largest size."""
    has_fixed_threads: bool = False
    shared_bytes: int | None = None
    """Dynamic shared memory."""
    has_whole_warps: bool = False
    """Whether the threads of each warp are 32 that follow each other along x."""

    def limit(self, tag: str) -> int | None:
        """What a launch index such as `threadIdx.x` stays under."""
        family, _, axis = tag.partition(".")
        extents = {"blockIdx": self.grid, "threadIdx": self.threads}.get(family)
        return extents["xyz".index(axis)] if extents else None


def geometry_of(launches: Iterable[ir.Launch]) -> Geometry:
    if not (known := list(launches)):
        return Geometry()
    grid = tuple(_constant(launch.grid[axis] for launch in known) for axis in range(3))
    sizes = [[launch.block[axis] for launch in known] for axis in range(3)]
    possible = [_possible(choices) for choices in sizes]
    largest = tuple(map(max, possible)) if all(map(all, possible)) else None
    has_whole_warps = all(size and size % WARP == 0 for size in possible[0])
    is_fixed = all(_constant(choices) for choices in sizes)
    shared_bytes = _constant(launch.shared_bytes for launch in known)
    return Geometry(grid, largest, is_fixed, shared_bytes, has_whole_warps)


def _constant(values: Iterable[ir.Expr]) -> int | None:
    numbers = {int(value.value) if isinstance(value, ir.Const) else None for value in values}
    return numbers.pop() if len(numbers) == 1 else None


def _possible(values: Iterable[ir.Expr]) -> set[int]:
    """With 0 among them if there is no telling."""
    sizes: set[int] = set()
    for value in values:
        sizes |= _possible((value.then, value.otherwise)) if isinstance(value, ir.Select) else {_constant([value]) or 0}
    return sizes
