"""`T.use_swizzle` renumbers the blocks of the whole kernel, so it becomes part of the block indices."""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.errors import UnsupportedError
from tilelang_cutedsl.passes.base import Context, required
from tilelang_cutedsl.support.dtypes import I32

_KEY = "threadblock_swizzle_pattern"
_ORDERS = {"rasterization2DRow": "row", "rasterization2DColumn": "column"}
SWIZZLED_INDEX = "own.swizzled_block_index"
AXES = {"blockIdx.x": "x", "blockIdx.y": "y"}


@required("block-swizzle")
def swizzle_blocks(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    requests = [stmt for stmt in ir.statements(kernel) if isinstance(stmt, ir.Attr) and stmt.key == _KEY]
    if not requests:
        return kernel
    order, panel = _pattern(requests[-1], kernel.cluster or (1,))
    context.applied(f"blocks sweep {order} panels of {panel}", requests[-1].location)

    def rebind(node: ir.Node) -> ir.Node | ir.Block:
        if isinstance(node, ir.LaunchIndex) and node.tag in AXES:
            return swizzled_index(node, order, panel)
        return () if node in requests else node

    return ir.rewrite(kernel, rebind)


def swizzled_index(index: ir.LaunchIndex, order: str, panel: int, direction: str = "turning") -> ir.Expr:
    notes = {"axis": AXES[index.tag], "order": order, "panel": panel}
    return ir.Call(
        I32, SWIZZLED_INDEX, annotations=notes if direction == "turning" else {**notes, "direction": direction}
    )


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
