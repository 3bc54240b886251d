"""Keep a pipeline's loads in the threads that know their addresses.

With TMA, TileLang gives the loads to a warp of their own. That warp repeats what the program does before the loop, but
it never sees a variable, a local array or a fragment change inside the loop, or after it in a loop further out. A loop
without TMA keeps all its threads together, and still loads ahead.
"""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl.compat.tilelang.lowering import pass_configs
from tilelang_cutedsl.compat.tvm import key_of, tirx
from tilelang_cutedsl.lowering.locate import location_of
from tilelang_cutedsl.passes.base import Context, Level, required
from tilelang_cutedsl.passes.tile.common.dependences import Dependences
from tilelang_cutedsl.passes.tile.common.syntax import (
    find,
    is_shared,
    op_name,
    with_statements,
    without_pipelining,
)
from tilelang_cutedsl.passes.tile.tma_windows import COPY, FIRST_WITH_TMA, needs_tma, without_tma


@required("loading-warps", Level.TILE)
def keep_loads_with_their_variables(func: Any, context: Context) -> Any:
    loops = [loop for loop in find(func.body, "For") if int(loop.annotations.get("num_stages", 0))]
    if not loops or context.target.sm < FIRST_WITH_TMA or pass_configs().get("tl.disable_warp_specialized"):
        return func
    program, in_order = Dependences(func), set()
    copies: dict[int, Any] = {}
    for loop in loops:
        inside = program.inside(loop)
        loads = program.loads(inside)
        tile_ops = [each for at in loads if isinstance(each := program.steps[at].statement, tirx.Evaluate)]
        if not tile_ops or (name := _unseen_change(program, loop, inside, loads)) is None:
            continue
        context.applied(f"no warp is set aside for these loads, since it would not see `{name}`", location_of(loop))
        if all(op_name(each.value) == COPY and not needs_tma(each.value) for each in tile_ops):
            copies.update((key_of(each), without_tma(each)) for each in tile_ops)
        else:
            in_order.add(key_of(loop.loop_var))
    return without_pipelining(with_statements(func, copies), in_order)


def _unseen_change(program: Dependences, loop: Any, inside: list[int], loads: list[int]) -> str | None:
    serial = (each for each in program.steps[inside[0]].loops if each.kind != tirx.ForKind.THREAD_BINDING)
    repeated = program.inside(next(serial, loop))
    for write in program.writes_read_by(program.needed_by(loads, repeated, through_memory=True)):
        if inside[0] <= write.position <= repeated[-1] and not is_shared(write.window.buffer):
            return str(write.window.buffer.name)
    return None
