"""How a tile program spells `T.Kernel`: its threads are loops up to 0.1.14, and then an annotation of its block."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tilelang import tvm

tirx = tvm.tirx

_THREADS = "tl.launch_threads"
ANNOTATIONS = (_THREADS,)
"""Those that every kernel's block may have."""


@dataclass(frozen=True, eq=False)
class Axis:
    index: Any
    extent: Any


@dataclass(frozen=True, eq=False)
class Launch:
    grid: tuple[Axis, ...]
    threads: int
    thread_indices: tuple[Any, ...]
    block: Any


def only_launch(func: Any) -> Launch | None:
    """None unless the program is one `T.Kernel`, outside any loop or branch, with a fixed row of threads."""
    grid, sizes, indices = [], [], []
    node = func.body
    while not (isinstance(node, tirx.SBlock) and node.name_hint == "tilelang_root"):
        if isinstance(node, tirx.For) and node.thread_binding is not None:
            if node.thread_binding.thread_tag.startswith("blockIdx"):
                grid.append(Axis(node.loop_var, node.extent))
            else:
                sizes.append(node.extent)
                indices.append(node.loop_var)
        elif isinstance(node, tirx.SeqStmt) and all(isinstance(each, tirx.Bind) for each in node.seq[:-1]):
            indices += [each.var for each in node.seq[:-1]] if grid else []
        elif not isinstance(node, (tirx.SBlockRealize, tirx.SBlock, tirx.AttrStmt)):
            return None
        node = node.seq[-1] if isinstance(node, tirx.SeqStmt) else getattr(node, "block", None) or node.body
    sizes = sizes or list(node.annotations.get(_THREADS, ())) or [tirx.const(128)]
    if not all(isinstance(size, (int, tirx.IntImm)) for size in sizes) or any(int(size) != 1 for size in sizes[1:]):
        return None
    return Launch(tuple(grid), int(sizes[0]), tuple(indices), node)


def with_launch(func: Any, launch: Launch) -> Any:
    """The inverse of `only_launch`."""
    extents = {axis.index: axis.extent for axis in launch.grid}
    threads = tirx.const(launch.threads, "int32")
    has_thread_loops = False

    def enter(node: Any) -> Any:
        nonlocal has_thread_loops
        if isinstance(node, tirx.For):
            has_thread_loops |= _tag(node) == "threadIdx.x"
            return None
        if node.name_hint != "tilelang_root":
            return None
        new, one = launch.block, tirx.const(1, "int32")
        annotations = {**new.annotations, **({} if has_thread_loops else {_THREADS: [threads, one, one]})}
        fields = new.iter_vars, new.reads, new.writes, new.name_hint, new.body, new.init
        return tirx.SBlock(*fields, new.alloc_buffers, new.match_buffers, annotations)

    def leave(node: Any) -> Any:
        if not isinstance(node, tirx.For):
            return None
        extent = threads if _tag(node) == "threadIdx.x" else extents.get(node.loop_var, node.extent)
        old = node.thread_binding
        binding = tirx.IterVar((0, extent), old.var, old.iter_type, old.thread_tag)
        return tirx.For(node.loop_var, node.min, extent, node.kind, node.body, binding, node.annotations)

    return func.with_body(
        tirx.stmt_functor.ir_transform(func.body, enter, leave, ["tirx.For", "tirx.SBlock"]), func.span
    )


def _tag(loop: Any) -> str:
    return str(loop.thread_binding.thread_tag)
