"""`T.use_swizzle` renumbers the blocks of the whole kernel, so it becomes part of the block indices."""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.errors import UnsupportedError
from tilelang_cutedsl.support.dtypes import I32

_KEY = "threadblock_swizzle_pattern"
_ORDERS = {"rasterization2DRow": "row", "rasterization2DColumn": "column"}
_AXES = {"blockIdx.x": "x", "blockIdx.y": "y"}


def swizzle_blocks(kernel: ir.Kernel) -> ir.Kernel:
    request, extents = None, {}
    for node in ir.walk(kernel):
        if isinstance(node, ir.Attr) and node.key == _KEY:
            request = node
        elif isinstance(node, ir.Call) and (axis := _axis(node)):
            extents[axis] = int(node.args[1].value) if isinstance(node.args[1], ir.Const) else None
    if request is None:
        return kernel
    order, panel = _pattern(request, kernel.cluster or (1,))
    notes = {"order": order, "panel": panel, "grid": (extents.get("x", 1), extents.get("y", 1))}

    def rebind(node: ir.Node) -> ir.Node | ir.Block:
        if isinstance(node, ir.Call) and (axis := _axis(node)):
            return ir.Call(I32, "swizzled_block_index", annotations={"axis": axis, **notes})
        return () if isinstance(node, ir.Attr) and node.key == _KEY else node

    return ir.rewrite(kernel, rebind)


def _axis(call: ir.Call) -> str | None:
    match call:
        case ir.Call(op="launch_index", args=(ir.Text(value=tag), _)):
            return _AXES.get(tag)
    return None


def _pattern(request: ir.Attr, cluster: tuple[int, ...]) -> tuple[str, int]:
    match request.value:
        case ir.Call(args=(ir.Text(value=name), ir.Const(value=panel), *_)) if name in _ORDERS and panel > 0:
            if any(extent != 1 for extent in cluster[1:]):
                problem = "clusters may only extend along x"
            elif panel % cluster[0]:
                problem = f"the panel size {panel} is not a multiple of the cluster's {cluster[0]} blocks"
            else:
                return _ORDERS[name], int(panel)
        case _:
            problem = 'the order must be "row" or "column", and the panel size positive'
    raise UnsupportedError(f"cannot compile `T.use_swizzle`: {problem}", request.location)
