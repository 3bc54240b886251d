"""Give shared tiles memory of their own where nothing orders one's last use before another's first.

TileLang puts a tile where an earlier one lay, and leaves it to its automatic barriers to keep them apart. With
`tl.disable_thread_storage_sync` there are none, and the author, who sees two tiles, has no reason to write one.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

from tilelang_cutedsl.compat.tilelang import lowering
from tilelang_cutedsl.compat.tvm import key_of, tirx
from tilelang_cutedsl.lowering.locate import location_of
from tilelang_cutedsl.passes.base import Context, Level, required
from tilelang_cutedsl.passes.tile.common.dependences import Access, Dependences
from tilelang_cutedsl.passes.tile.common.syntax import find, is_shared, op_name
from tilelang_cutedsl.passes.tile.common.windows import Step

_BLOCK_WAITS = (
    *("tirx.tvm_storage_sync", "tl.sync_grid", "tl.cluster_sync", "tl.cluster_wait", "tl.mbarrier_wait_parity"),
    *("tl.syncthreads_count", "tl.syncthreads_and", "tl.syncthreads_or"),
)
_WARP = 32


@required("shared-reuse", Level.TILE)
def keep_tiles_apart(func: Any, context: Context) -> Any:
    configs = lowering.pass_configs()
    if not configs.get("tl.disable_thread_storage_sync") or lowering.NO_REUSE in configs:
        return func
    program = Dependences(func)
    reuses_in_loops = bool(configs.get("tl.enable_aggressive_shared_memory_merge"))
    for block in find(func.body, "SBlock"):
        tiles = (program.accesses.get(key_of(buffer.data)) for buffer in block.alloc_buffers if is_shared(buffer))
        for (*_, last), (first, *_) in itertools.permutations(filter(None, tiles), 2):
            is_later = last.position < first.position and (reuses_in_loops or not _share_a_loop(last, first))
            if is_later and not _all_wait(func, program.steps[last.position + 1 : first.position]):
                earlier, later = last.window.buffer.name, first.window.buffer.name
                message = f"no shared memory is reused, since no barrier lies between `{earlier}` and `{later}`"
                context.applied(message, location_of(first.step.statement))
                return func.with_attr(lowering.NO_REUSE, True)
    return func


def _share_a_loop(a: Access, b: Access) -> bool:
    loops = (loop for loop in a.step.loops if loop.kind != tirx.ForKind.THREAD_BINDING)
    return any(loop.same_as(other) for loop in loops for other in b.step.loops)


def _all_wait(func: Any, steps: list[Step]) -> bool:
    ops = {op_name(call) for step in steps for call in find(step.evaluated, "Call")}
    return not ops.isdisjoint(_BLOCK_WAITS) or ("tl.sync_warp" in ops and _most_threads(func) <= _WARP)


def _most_threads(func: Any) -> int:
    extents: dict[str, int] = {}
    for each in find(lowering.with_thread_ranges(func).body, "AttrStmt"):
        if each.attr_key == "thread_extent" and (tag := str(each.node.thread_tag)).startswith("threadIdx"):
            extents[tag] = max(extents.get(tag, 1), int(each.value))
    return math.prod(extents.values())
