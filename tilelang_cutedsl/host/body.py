"""Host TIR statements -> the plan's statements."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilelang import tvm

from tilelang_cutedsl.errors import CompileError
from tilelang_cutedsl.host import dtypes
from tilelang_cutedsl.host.access import Access
from tilelang_cutedsl.host.expressions import (
    Expr,
    Expressions,
    key_of,
    location_of,
    narrow,
    op_name,
    product,
    to_bits,
    unsupported,
)
from tilelang_cutedsl.host.kernels import DeviceKernel, is_descriptor

tirx = tvm.tirx

Block = list[list[Any]]

_TMA_ALIGNMENT = 16


class Body:
    """Translates the host function's body, noting what the kernels do to each argument."""

    def __init__(self, expressions: Expressions, kernels: Sequence[DeviceKernel]) -> None:
        self.descriptors: list[dict[str, Any]] = []
        self.accesses: dict[int, Access] = defaultdict(Access)
        """By the index of the program's parameter."""
        self._expr = expressions
        self._kernels: Mapping[str, tuple[int, DeviceKernel]] = {k.name: (i, k) for i, k in enumerate(kernels)}
        self._descriptor_of: dict[int, int] = {}
        self._derived_from: dict[int, set[int]] = defaultdict(set)
        """For each slot, the parameters that its value was computed from."""

    def __call__(self, stmt: Any) -> Block:
        if stmt is None:
            return []
        kind = type(stmt).__name__
        if kind not in _STATEMENTS:
            raise unsupported(f"a {kind} statement", stmt)
        try:
            return _STATEMENTS[kind](self, stmt)
        except CompileError as error:
            if error.location is None and (location := location_of(stmt)):
                raise type(error)(error.message, location) from None
            raise

    def _assign(self, slot: int, value: Expr) -> Block:
        self._derived_from[slot] |= self._origins(value)
        return [["let", slot, value]]

    def _origins(self, value: Any) -> set[int]:
        if not isinstance(value, list):
            return set()
        if value[0] == "arg":
            return {value[1]}
        if value[0] == "var":
            return self._derived_from[value[1]]
        return set().union(*map(self._origins, value[1:]))

    def _bind(self, stmt: Any) -> Block:
        if is_descriptor(stmt.var):
            return []  # its storage: the launcher has its own
        value = narrow(self._expr(stmt.value), stmt.var.dtype)
        return self._assign(self._expr.declare(stmt.var), value)

    def _store(self, stmt: Any) -> Block:
        return self._assign(self._expr.cell(stmt), narrow(self._expr(stmt.value), stmt.buffer.dtype))

    def _attribute(self, stmt: Any) -> Block:
        if stmt.attr_key != "tl.assume_requires_runtime_check":
            return self(stmt.body)
        message = stmt.value.value if isinstance(stmt.value, tirx.StringImm) else f"Assume: {stmt.node}"
        return [["check", self._expr(stmt.node), str(message)], *self(stmt.body)]

    def _assert(self, stmt: Any) -> Block:
        message = "".join(str(part.value) for part in stmt.message_parts)
        return [["check", self._expr(stmt.condition), message or f"assertion failed: {stmt.condition}"]]

    def _for(self, stmt: Any) -> Block:
        start, extent = self._expr(stmt.min), self._expr(stmt.extent)
        step = 1 if stmt.step is None else self._expr(stmt.step)
        return [["for", self._expr.declare(stmt.loop_var), start, extent, step, self(stmt.body)]]

    def _allocate(self, stmt: Any) -> Block:
        buffer = stmt.buffer
        if buffer.scope() == "global":
            bits = product([*map(self._expr, buffer.shape), dtypes.bits_of(buffer.dtype)])
            return [["workspace", self._expr.declare(buffer.data), ["floordiv", ["add", bits, 7], 8]]]
        self._expr.declare_host_buffer(buffer)
        if buffer.scope() != "local.var":
            return []
        initial = stmt.annotations.get("tl.local_var_init", 0)
        return self._store(tirx.BufferStore(buffer, tirx.Cast(buffer.dtype, initial), [0]))

    def _evaluate(self, stmt: Any) -> Block:
        call = stmt.value
        if not isinstance(call, tirx.Call):
            return []
        name = op_name(call)
        if name in _JUMPS:
            return [[_JUMPS[name]]]
        if name != "tvm_call_packed":
            self._expr(call)  # raises unless the call has no effect
            return []
        callee, *args = call.args
        if callee.value in self._kernels:
            return self._launch(*self._kernels[callee.value], args)
        if callee.value not in _RUNTIME_CALLS:
            raise unsupported(f"a call of {callee.value!r}", stmt)
        return _RUNTIME_CALLS[callee.value](self, args)

    def _launch(self, index: int, kernel: DeviceKernel, args: list[Any]) -> Block:
        values = [self._argument(*pair) for pair in zip(args, kernel.accesses, strict=False)]
        extents = dict(zip(kernel.launch_tags, map(self._expr, args[len(values) :]), strict=True))
        grid, block = ([extents.get(f"{level}.{axis}", 1) for axis in "xyz"] for level in ("blockIdx", "threadIdx"))
        return [["launch", index, grid, block, extents.get("tirx.use_dyn_shared_memory", 0), values]]

    def _argument(self, arg: Any, access: Access) -> Expr:
        if (index := self._descriptor_of.get(key_of(arg))) is not None:
            self._note(self.descriptors[index]["address"], Access(_TMA_ALIGNMENT, access.written))
            return ["descriptor", index]
        value = self._expr(arg)
        if str(arg.dtype) == "handle":
            self._note(value, access)
        return to_bits(value, arg.dtype)

    def _note(self, pointer: Expr, access: Access) -> None:
        is_argument = isinstance(pointer, list) and pointer[0] == "arg"
        for param in self._origins(pointer):
            # The alignment of a computed address says nothing about that of its base.
            self.accesses[param].merge(access if is_argument else Access(1, access.written))

    def _descriptor(self, args: list[Any], im2col: bool) -> Block:
        var, dtype, rank, address, *rest = args
        fields = iter(map(self._expr, rest))

        def take(count: int) -> list[Expr]:
            return [next(fields) for _ in range(count)]

        count = int(rank)
        descriptor = {"name": str(address.name), "dtype": int(dtype), "address": self._expr(address)}
        descriptor |= {"shape": take(count), "strides": take(count)[1:]}
        if im2col:
            descriptor |= {"element_strides": take(count), "lower": take(count - 2), "upper": take(count - 2)}
            descriptor |= {"box": take(2)[::-1]}  # TIR has pixels first; the driver, channels
        else:
            descriptor |= {"box": take(count), "element_strides": take(count)}
        descriptor |= {"im2col": im2col, "modes": take(4)}
        self._descriptor_of[key_of(var)] = len(self.descriptors)
        self.descriptors.append(descriptor)
        return []


_JUMPS = {"ret": "return", "loop_break": "break", "break_loop": "break", "continue_loop": "continue"}

_RUNTIME_CALLS: dict[str, Callable[[Body, list[Any]], Block]] = {
    "__tvm_tensormap_create_tiled": lambda body, args: body._descriptor(args, im2col=False),
    "__tvm_tensormap_create_im2col": lambda body, args: body._descriptor(args, im2col=True),
    "__tvm_cuda_stream_set_access_policy_window": lambda body, args: [["persist", *map(body._expr, args)]],
    # Always the program's last statement; the launcher ends the window when the call returns.
    "__tvm_cuda_stream_reset_access_policy_window": lambda body, args: [],
}

_STATEMENTS: dict[str, Callable[[Body, Any], Block]] = {
    "SeqStmt": lambda body, stmt: [translated for part in stmt.seq for translated in body(part)],
    "IfThenElse": lambda body, stmt: [["if", body._expr(stmt.condition), body(stmt.then_case), body(stmt.else_case)]],
    "While": lambda body, stmt: [["while", body._expr(stmt.condition), body(stmt.body)]],
    "DeclBuffer": lambda body, stmt: [],
    "For": Body._for,
    "Bind": Body._bind,
    "BufferStore": Body._store,
    "AttrStmt": Body._attribute,
    "AssertStmt": Body._assert,
    "AllocBuffer": Body._allocate,
    "Evaluate": Body._evaluate,
}
