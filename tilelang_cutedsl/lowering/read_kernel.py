"""A device PrimFunc -> a kernel."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.compat.tvm import key_of
from tilelang_cutedsl.errors import UnsupportedError
from tilelang_cutedsl.lowering.locate import location_of_span
from tilelang_cutedsl.lowering.read_expr import read_element_type
from tilelang_cutedsl.lowering.read_stmt import StmtReader, converted
from tilelang_cutedsl.support.dtypes import HANDLE, I32, VOID

Shapes = Mapping[str, tuple[int | None, ...]]

_JUMPS: dict[str, Any] = {
    "tl.loop_break": "break",
    "tirx.break_loop": "break",
    "tirx.continue_loop": "continue",
    "tirx.thread_return": "return",
}
_KEPT_ATTRS = ("threadblock_swizzle_pattern",)


class KernelReader(StmtReader):
    def __init__(self, func: Any, imported_names: Collection[str]) -> None:
        super().__init__(location_of_span(func.span))
        self.imported_names = imported_names
        self._func = func
        self._min_blocks_per_sm = 1

    def read(self, shapes: Shapes, writable_references: bool) -> ir.Kernel:
        attrs, location = self._func.attrs, self.location
        with self.locating():
            params = tuple(self._params(shapes))
            if not writable_references:  # as the CUDA backend declares them
                self.constants = {params[int(index)].var for index in attrs.get("tl.readonly_param_indices", ())}
            if "code_block_source" in attrs:
                operands = ir.Text(HANDLE, str(attrs["code_block_source"])), *(param.var for param in params)
                body: ir.Block = (ir.Evaluate(ir.Call(VOID, "own.cuda_kernel", operands)),)
            else:
                body = self.block(self._func.body)
        cluster = tuple(map(int, attrs["cluster_dims"])) if "cluster_dims" in attrs else None
        return ir.Kernel(str(attrs["global_symbol"]), params, body, self._min_blocks_per_sm, cluster, location)

    def _params(self, shapes: Shapes) -> Iterator[ir.Param]:
        attrs = self._func.attrs
        may_alias = {key_of(var) for var in attrs.get("tl.non_restrict_params", ())}
        for param in self._func.params:
            var = self.var(param)
            restrict = var.dtype == HANDLE and bool(attrs.get("tirx.noalias", False)) and key_of(param) not in may_alias
            yield ir.Param(var, restrict, shapes.get(var.name, ()))

    def evaluate(self, value: Any) -> ir.Stmt | None:
        call = self.expr(value)
        if isinstance(call, ir.Call) and call.op in _JUMPS:
            return ir.Jump(_JUMPS[call.op])
        return None if isinstance(call, (ir.Const, ir.Var)) else ir.Evaluate(call)

    def check(self, condition: ir.Expr, message: str) -> ir.Stmt:
        return ir.Evaluate(ir.Call(VOID, "tl.device_assert_with_msg", (condition, ir.Text(HANDLE, message))))

    def allocate(self, alloc: Any) -> ir.Stmt:
        buffer = alloc.buffer
        scope = str(buffer.scope())
        dtype = read_element_type(str(buffer.dtype), scope)
        if scope == "local.var":
            if math.prod(map(int, buffer.shape)) > 1:
                raise UnsupportedError(
                    f"two stages of a pipeline use the variable `{buffer.name}`, which has room for one value. "
                    "Use T.alloc_local"
                )
            return self.variable(alloc, dtype)
        var = self.define(buffer.data, dtype.element)
        if scope == "shared.dyn":
            return ir.Alloc(var, None)
        extents = [self.expr(extent) for extent in buffer.shape]
        if not all(isinstance(extent, ir.Const) for extent in extents):
            raise UnsupportedError(f"{scope} buffer {var.name!r} needs a constant size")
        return ir.Alloc(var, math.prod(int(each.value) for each in extents if isinstance(each, ir.Const)) * dtype.lanes)

    def attribute(self, attr: Any) -> ir.Stmt | None:
        match key := str(attr.attr_key):
            case "thread_extent":
                var = self.define(attr.node.var)
                return ir.Bind(var, converted(ir.LaunchIndex(I32, str(attr.node.thread_tag)), var.dtype))
            case "pragma_unroll_factor":
                self.unroll_factors[key_of(attr.node)] = int(attr.value)
            case "tl.min_blocks_per_sm":
                self._min_blocks_per_sm = int(attr.value)
            case _ if key in _KEPT_ATTRS:
                return ir.Attr(key, self.expr(attr.value))
        return None
