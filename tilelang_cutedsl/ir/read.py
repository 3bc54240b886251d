"""Device PrimFuncs -> kernels."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tilelang_cutedsl.errors import CompileError, UnsupportedError
from tilelang_cutedsl.ir import nodes as n
from tilelang_cutedsl.ir.locate import location_of, location_of_span
from tilelang_cutedsl.ir.read_expr import ExprReader, read_dtype, read_element_type
from tilelang_cutedsl.support import dtypes, includes

__all__ = ["read_dtype", "read_module"]

_JUMPS: dict[str, Any] = {
    "tl.loop_break": "break",
    "tirx.break_loop": "break",
    "tirx.continue_loop": "continue",
    "tirx.thread_return": "return",
}
_KEPT_ATTRS = ("threadblock_swizzle_pattern",)
_UNROLLED_LOOP = 3  # tirx.ForKind.UNROLLED


def read_module(
    device: Any, program: Any, alignments: Mapping[str, Sequence[int]], preprocessor: includes.Preprocessor
) -> tuple[n.Kernel, ...]:
    """The kernels of a device IRModule, by name. `program`, the user's PrimFunc, gives the tensors' shapes."""
    buffers = program.buffer_map.values()
    shapes = {str(b.data.name): tuple(getattr(e, "value", None) for e in b.shape) for b in buffers}
    shapes = {name: tuple(e if isinstance(e, int) else None for e in shape) for name, shape in shapes.items()}
    readers = [_KernelReader(func) for func in device.functions.values()]
    kernels = [reader.read(shapes, alignments[str(reader.func.attrs["global_symbol"])]) for reader in readers]
    readers.sort(key=lambda reader: str(reader.func.attrs["global_symbol"]))
    # As in the CUDA backend, the kernels share one C file. A blank line ends a piece whose last line is continued.
    source = "\n\n".join(dict.fromkeys(text for reader in readers for text in reader.imported_sources if text))
    headers = includes.included_texts(source, preprocessor)
    kernels = [replace(kernel, imported_source=source, included_texts=headers) for kernel in kernels]
    return tuple(sorted(kernels, key=lambda kernel: kernel.name))


class _KernelReader(ExprReader):
    def __init__(self, func: Any) -> None:
        super().__init__()
        self.func = func
        self.location = location_of_span(func.span)
        self.extents: dict[str, int | None] = {}
        self.unroll_factors: dict[n.Var, int] = {}
        self.has_fixed_threads = True
        self.min_blocks_per_sm = 1
        self.imported_sources: list[str] = []

    def read(self, shapes: dict[str, tuple[int | None, ...]], alignments: Sequence[int]) -> n.Kernel:
        attrs, location = self.func.attrs, self.location
        try:
            if "code_block_source" in attrs:
                raise UnsupportedError(
                    "a kernel given wholly as CUDA source (T.CUDASourceCodeKernel) has no TIR to compile; "
                    'keep target="cuda" for it'
                )
            params, body = tuple(self._params(shapes, alignments)), self._block(self.func.body)
        except CompileError as error:
            raise type(error)(error.message, error.location or self.location) from None
        x, y, z = (self.extents.get(f"threadIdx.{axis}", 1) for axis in "xyz")
        size = attrs.get("dyn_shared_memory_buf", 0)
        return n.Kernel(
            name=str(attrs["global_symbol"]),
            params=params,
            body=body,
            threads=(x, y, z) if x and y and z else None,
            has_fixed_threads=self.has_fixed_threads,
            min_blocks_per_sm=self.min_blocks_per_sm,
            dynamic_shared_bytes=shared if isinstance(shared := getattr(size, "value", size), int) else None,
            cluster=tuple(map(int, attrs["cluster_dims"])) if "cluster_dims" in attrs else None,
            location=location,
        )

    def _params(self, shapes: dict[str, tuple[int | None, ...]], alignments: Sequence[int]) -> Iterator[n.Param]:
        attrs = self.func.attrs
        # After a PDL wait, memory changes under the kernel: without noalias, loads cannot move above the wait.
        noalias = bool(attrs.get("tirx.noalias", False)) and not attrs.get("has_cuda_pdl_sync", False)
        may_alias = {self.var(var) for var in attrs.get("tl.non_restrict_params", ())}
        readonly = {int(index) for index in attrs.get("tl.readonly_param_indices", ())}
        for index, var in enumerate(map(self.var, self.func.params)):
            shape = shapes.get(var.name, ())
            yield n.Param(var, index in readonly, noalias and var not in may_alias, shape, alignments[index])

    def _block(self, stmt: Any) -> n.Block:
        block: list[n.Stmt] = []
        pending = [] if stmt is None else [stmt]
        while pending:
            stmt = pending.pop()
            kind = type(stmt).__name__
            if kind == "SeqStmt":
                pending += reversed(list(stmt.seq))
            elif kind != "DeclBuffer":
                self.location = location = location_of(stmt) or self.location
                node = self._stmt(stmt, kind)
                if node is not None:
                    node.location = location
                    block.append(node)
                if kind == "AttrStmt":
                    pending.append(stmt.body)
        return tuple(block)

    def _stmt(self, stmt: Any, kind: str) -> n.Stmt | None:
        match kind:
            case "BufferStore":
                return n.Store(self.var(stmt.buffer.data), self.index(stmt), self.expr(stmt.value))
            case "Bind":
                return n.Bind(self.var(stmt.var), self.expr(stmt.value))
            case "Evaluate":
                return _evaluate(self.expr(stmt.value))
            case "IfThenElse":
                return n.If(self.expr(stmt.condition), self._block(stmt.then_case), self._block(stmt.else_case))
            case "For":
                return self._for(stmt)
            case "While":
                return n.While(self.expr(stmt.condition), self._block(stmt.body))
            case "AllocBuffer":
                return self._alloc(stmt)
            case "AttrStmt":
                return self._attr(stmt)
            case "AssertStmt":
                message = n.Text(dtypes.HANDLE, "".join(str(part.value) for part in stmt.message_parts))
                return n.Evaluate(
                    n.Call(dtypes.VOID, "tl.device_assert_with_msg", (self.expr(stmt.condition), message))
                )
        raise UnsupportedError(f"the TIR statement {kind} is not supported")

    def _for(self, loop: Any) -> n.For:
        var, start, extent = self.var(loop.loop_var), self.expr(loop.min), self.expr(loop.extent)
        match start, extent:
            case n.Const(value=0), _:
                stop = extent
            case n.Const(value=first), n.Const(value=count):
                stop = n.Const(var.dtype, first + count)
            case _:
                stop = n.Binary(var.dtype, "+", _as(var.dtype, start), _as(var.dtype, extent))
        step = n.Const(var.dtype, 1) if loop.step is None else self.expr(loop.step)
        unroll = int(loop.kind) == _UNROLLED_LOOP and self.unroll_factors.get(var, True)
        start, stop, step = (_as(var.dtype, bound) for bound in (start, stop, step))
        return n.For(var, start, stop, step, self._block(loop.body), unroll)

    def _alloc(self, alloc: Any) -> n.Alloc:
        buffer = alloc.buffer
        var = self.var(buffer.data)
        dtype = read_element_type(str(buffer.dtype), var.scope)
        var.pointee = dtype.element
        if var.scope == "shared.dyn":
            return n.Alloc(var, None)
        extents = [self.expr(extent) for extent in buffer.shape]
        if not all(isinstance(extent, n.Const) for extent in extents):
            raise UnsupportedError(f"{var.scope} buffer {var.name!r} needs a constant size")
        size = math.prod(int(extent.value) for extent in extents if isinstance(extent, n.Const)) * dtype.lanes
        if var.scope != "local.var":
            return n.Alloc(var, size)
        initial = alloc.annotations.get("tl.local_var_init")
        value = n.Const(dtype.element, 0) if initial is None else self.expr(initial)
        if value.dtype.lanes < dtype.lanes:
            value = n.Broadcast(value.dtype.with_lanes(dtype.lanes), value)
        return n.Alloc(var, dtype.lanes, _as(dtype, value))

    def _attr(self, attr: Any) -> n.Stmt | None:
        key = str(attr.attr_key)
        match key:
            case "thread_extent":
                tag, extent = str(attr.node.thread_tag), self.expr(attr.value)
                self.extents[tag] = _largest(extent)
                self.has_fixed_threads &= isinstance(extent, n.Const) or tag.startswith("blockIdx")
                var = self.var(attr.node.var)
                index = n.Call(dtypes.I32, "launch_index", (n.Text(dtypes.HANDLE, tag), extent))
                return n.Bind(var, _as(var.dtype, index))
            case "pragma_import_c":
                self.imported_sources.append(str(attr.value.value))
            case "pragma_unroll_factor":
                self.unroll_factors[self.var(attr.node)] = int(attr.value)
            case "tl.min_blocks_per_sm":
                self.min_blocks_per_sm = int(attr.value)
            case _ if key in _KEPT_ATTRS:
                subject = self.var(attr.node) if type(attr.node).__name__ == "Var" else None
                return n.Attr(key, subject, self.expr(attr.value))
        return None


def _largest(extent: n.Expr) -> int | None:
    match extent:
        case n.Const(value=value):
            return int(value)
        case n.Select(then=n.Const(value=one), otherwise=n.Const(value=other)):
            return int(max(one, other))
    return None


def _evaluate(value: n.Expr) -> n.Stmt | None:
    if isinstance(value, n.Call) and value.op in _JUMPS:
        return n.Jump(_JUMPS[value.op])
    return None if isinstance(value, (n.Const, n.Var)) else n.Evaluate(value)


def _as(dtype: dtypes.DType, value: n.Expr) -> n.Expr:
    return value if value.dtype == dtype else n.Cast(dtype, value)
