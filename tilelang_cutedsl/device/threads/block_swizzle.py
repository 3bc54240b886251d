"""Renumbering blocks so that those running at the same time share tiles in the L2 cache."""

from __future__ import annotations

from tilelang_cutedsl.device.core.indices import block_idx, grid_dim
from tilelang_cutedsl.device.core.values import Value, i32, u32
from tilelang_cutedsl.device.core.vectors import select

__all__ = ["swizzled_block_idx"]


def swizzled_block_idx(
    axis: str,
    order: str,
    panel: int,
    grid: tuple[int | None, int | None] = (None, None),
    cluster: int = 1,
    direction: str = "turning",
) -> Value:
    """Blocks sweep panels of `panel` rows (or columns, by `order`), "up", "down" or "turning" round after each.

    `grid` holds the extents that are known. A cluster of blocks along x moves as one.
    """
    width, height = (u32(extent or grid_dim(name)) for name, extent in zip("xy", grid, strict=True))
    x, y = (u32(block_idx(name, extent)) for name, extent in zip("xy", grid, strict=True))
    width //= cluster
    position = x // cluster + y * width
    if order == "row":
        column, row = _sweep(position, width, height, panel // cluster, direction)
    else:
        row, column = _sweep(position, height, width, panel // cluster, direction)
    return i32(row if axis == "y" else column * cluster + x % cluster)


def _sweep(position: Value, length: Value, breadth: Value, panel: int, direction: str) -> tuple[Value, Value]:
    """The place along and across the panels. Only the last one may be narrow, so both divisors are the same for all."""
    number, offset = position // (length * panel), position % (length * panel)
    is_whole, remainder = number < breadth // panel, breadth % panel
    narrow = select(remainder == 0, u32(panel), remainder)
    along = select(is_whole, offset // panel, offset // narrow)
    across = number * panel + offset - along * select(is_whole, u32(panel), narrow)
    if direction == "turning":
        return select(number & 1 == 0, along, length - 1 - along), across
    return along if direction == "up" else length - 1 - along, across
