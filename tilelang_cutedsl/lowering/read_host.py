"""The host PrimFunc -> the program's arguments, and the code that launches its kernels."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.compat.tvm import tirx
from tilelang_cutedsl.errors import Location, UnsupportedError
from tilelang_cutedsl.lowering.read_expr import new_var, read_dtype
from tilelang_cutedsl.lowering.read_stmt import StmtReader
from tilelang_cutedsl.support.dtypes import HANDLE, I32, VOID

_JUMPS: dict[str, Any] = {
    "tirx.ret": "return",
    "tl.loop_break": "break",
    "tirx.break_loop": "break",
    "tirx.continue_loop": "continue",
}
_TENSOR_MAPS = {"__tvm_tensormap_create_tiled": False, "__tvm_tensormap_create_im2col": True}
_SET_WINDOW = "__tvm_cuda_stream_set_access_policy_window"
_RESET_WINDOW = "__tvm_cuda_stream_reset_access_policy_window"
"""Always the program's last statement; the launcher ends the window when the call returns."""


class HostReader(StmtReader):
    def __init__(self, func: Any, kernels: Mapping[str, Any]) -> None:
        """`kernels` has the device PrimFuncs, by name."""
        super().__init__(None)
        self._func, self._kernels = func, kernels

    def read(self, outputs: Sequence[int], location: Location | None) -> ir.Host:
        """`location` is the program's first line, for the statements that have lost their own."""
        self.location = location
        mapped = {int(index) for index in self._func.attrs.get("tl.host_mapped_params", ())}
        with self.locating():
            arguments = tuple(self._argument(param, index in mapped) for index, param in enumerate(self._func.params))
            body = self.block(self._func.body)
        return ir.Host(str(self._func.attrs["global_symbol"]), arguments, body, tuple(outputs), location)

    def new_var(self, var: Any) -> ir.Var:
        """A tensor may have a type that no kernel can compute with."""
        with contextlib.suppress(UnsupportedError):
            return new_var(var)
        if str(var.dtype) != "handle":
            raise UnsupportedError(f"{var.name!r} has type {var.dtype}, which cannot be passed to a kernel")
        return ir.Var(HANDLE, str(var.name), None, "global")

    def _argument(self, param: Any, is_host_mapped: bool) -> ir.Argument:
        name = str(param.name)
        if (buffer := self._func.buffer_map.get(param)) is None:
            return ir.Argument(self.var(param), name, str(param.dtype))
        is_pointer = not name.endswith("_handle")
        shape, strides = (tuple(map(self.expr, extents)) for extents in (buffer.shape, buffer.strides))
        has_offset = not isinstance(buffer.elem_offset, tirx.IntImm) or buffer.elem_offset.value
        offset = self.expr(buffer.elem_offset) if has_offset else None
        labels = tuple(map(_label, (*buffer.shape, *buffer.strides)))
        bits = int(buffer.dtype.bits) * int(buffer.dtype.lanes)
        tensor = ir.Tensor(bits, shape, strides, offset, labels, is_host_mapped, is_pointer)
        return ir.Argument(self.var(buffer.data), name if is_pointer else str(buffer.name), str(buffer.dtype), tensor)

    def bind(self, binding: Any) -> ir.Stmt | None:
        """A tensor map is bound where it is filled in. The launcher has its own storage for it."""
        is_tensor_map = getattr(binding.var.type_annotation, "storage_scope", None) == "grid_constant"
        return None if is_tensor_map else super().bind(binding)

    def check(self, condition: ir.Expr, message: str) -> ir.Stmt:
        return ir.Evaluate(ir.Call(VOID, "own.check", (condition, ir.Text(HANDLE, message))))

    def attribute(self, attr: Any) -> ir.Stmt | None:
        if attr.attr_key != "tl.assume_requires_runtime_check":
            return None
        message = attr.value.value if isinstance(attr.value, tirx.StringImm) else f"Assume: {attr.node}"
        return self.check(self.expr(attr.node), str(message))

    def allocate(self, alloc: Any) -> ir.Stmt:
        buffer = alloc.buffer
        if buffer.scope() == "global":
            bits = ir.Const(I32, int(buffer.dtype.bits) * int(buffer.dtype.lanes))
            workspace = ir.Call(HANDLE, "own.workspace", (*map(self.expr, buffer.shape), bits))
            return ir.Bind(self.define(buffer.data), workspace)
        dtype = read_dtype(str(buffer.dtype))
        if buffer.scope() == "local.var":
            return self.variable(alloc, dtype)
        return ir.Alloc(self.define(buffer.data, dtype.element), None)

    def evaluate(self, value: Any) -> ir.Stmt | None:
        if not isinstance(value, tirx.Call):
            return None
        if (op := getattr(value.op, "name", "")) in _JUMPS:
            return ir.Jump(_JUMPS[op])
        if op != "tirx.tvm_call_packed":
            return ir.Evaluate(self.expr(value))
        callee, *args = value.args
        if (name := str(callee.value)) in self._kernels:
            return self._launch(name, [*map(self.expr, args)])
        if name in _TENSOR_MAPS:
            var, dtype, rank, *fields = args
            notes = {"dtype": int(dtype), "rank": int(rank), "im2col": _TENSOR_MAPS[name]}
            tensor_map = ir.Call(HANDLE, "own.tensor_map", tuple(map(self.expr, fields)), annotations=notes)
            return ir.Bind(self.define(var), tensor_map)
        if name == _SET_WINDOW:
            return ir.Evaluate(ir.Call(VOID, "own.persist", tuple(map(self.expr, args))))
        if name != _RESET_WINDOW:
            raise UnsupportedError(f"a call of {name!r} is not supported outside T.Kernel")
        return None

    def _launch(self, name: str, args: Sequence[ir.Expr]) -> ir.Launch:
        func, one = self._kernels[name], ir.Const(I32, 1)
        count, attrs = len(func.params), func.attrs
        extents = dict(zip(map(str, attrs["tirx.kernel_launch_params"]), args[count:], strict=True))
        grid, block = ((*(extents.get(f"{level}Idx.{axis}", one) for axis in "xyz"),) for level in ("block", "thread"))
        shared_bytes = extents.get("tirx.use_dyn_shared_memory", ir.Const(I32, 0))
        cooperative, dependent = (bool(attrs.get(key, 0)) for key in ("use_cooperative_groups", "has_cuda_pdl_sync"))
        return ir.Launch(name, tuple(args[:count]), grid, block, shared_bytes, cooperative, dependent)


def _label(size: Any) -> str:
    if isinstance(size, tirx.IntImm):
        return str(size.value)
    return "".join(str(size.name if isinstance(size, tirx.Var) else size))  # TVM's own `str` cannot be pickled
