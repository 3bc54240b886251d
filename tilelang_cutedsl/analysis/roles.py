"""Which warps run which part of a kernel."""

from __future__ import annotations

from typing import NamedTuple

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.geometry import Geometry
from tilelang_cutedsl.target import WARP


class Role(NamedTuple):
    threads: range
    """Along x."""
    body: ir.Block


class Roles:
    def __init__(self, kernel: ir.Kernel, geometry: Geometry) -> None:
        self.thread = next((each for each in kernel.body if isinstance(each, ir.Bind) and _is_thread(each.value)), None)
        """The statement that names `threadIdx.x`."""
        self.has_whole_warps = geometry.has_whole_warps
        self.splits: list[tuple[Role, Role]] = []
        """For each outermost branch that parts the block between two warps: the lower threads, and the rest."""
        if geometry.threads and self.has_whole_warps:
            found = (self._split(stmt, geometry.threads[0]) for stmt in kernel.body if isinstance(stmt, ir.If))
            self.splits = [split for split in found if split]

    def _split(self, branch: ir.If, threads: int) -> tuple[Role, Role] | None:
        match branch.condition:
            case ir.Binary(op="<", a=index, b=ir.Const(value=int(bound))):
                lower, upper = branch.then, branch.otherwise
            case ir.Binary(op="<=", a=ir.Const(value=int(bound)), b=index):
                lower, upper = branch.otherwise, branch.then
            case _:
                return None
        if self.thread is None or index is not self.thread.var or bound not in range(WARP, threads, WARP):
            return None
        return Role(range(bound), lower), Role(range(bound, threads), upper)


def _is_thread(value: ir.Expr) -> bool:
    return isinstance(value, ir.LaunchIndex) and value.tag == "threadIdx.x"
