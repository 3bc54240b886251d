"""TIR expressions and types -> nodes."""

from __future__ import annotations

import functools
import re
from typing import Any

from tilelang import tvm
from tvm import tirx

from tilelang_cutedsl.errors import UnsupportedError
from tilelang_cutedsl.ir import nodes as n
from tilelang_cutedsl.support import dtypes
from tilelang_cutedsl.support.dtypes import DType

_TIR_NAMES = {scalar.tir_name: scalar.name for scalar in dtypes.SCALARS} | {
    "": "void",
    "uint1": "boolean",
    "float8_e4m3": "e4m3",
    "custom[tfloat32]32": "tf32",
    "custom[float4_e2m1_unpacked]": "u8",  # only ever a shared-memory layout for TMA and tensor cores
    "custom[float4_e2m1_unpacked]8": "u8",
}
_BINARY_NODES = {
    "Add": "+",
    "Sub": "-",
    "Mul": "*",
    "Div": "div",
    "Mod": "rem",
    "FloorDiv": "//",
    "FloorMod": "%",
    "EQ": "==",
    "NE": "!=",
    "LT": "<",
    "LE": "<=",
    "GT": ">",
    "GE": ">=",
    "Min": "min",
    "Max": "max",
    "And": "and",
    "Or": "or",
}
_BINARY_OPS = {
    "tirx.bitwise_and": "&",
    "tirx.bitwise_or": "|",
    "tirx.bitwise_xor": "^",
    "tirx.shift_left": "<<",
    "tirx.shift_right": ">>",
}


@functools.cache
def read_dtype(name: str) -> DType:
    """The type that TIR spells `name`."""
    vector = re.fullmatch(r"(.+?)_?x(\d+)", name)
    element, lanes = (vector[1], int(vector[2])) if vector else (name, 1)
    if element not in _TIR_NAMES:
        raise UnsupportedError(f"the type {name} is not supported")
    return dtypes.BY_NAME[_TIR_NAMES[element]].with_lanes(lanes)


def read_element_type(name: str, scope: str) -> DType:
    """Single bits exist only in wmma fragments, whose elements no load or store can reach."""
    return dtypes.BOOL if name == "int1" and scope.startswith("wmma.") else read_dtype(name)


class ExprReader:
    def __init__(self) -> None:
        self._vars: dict[int, n.Var] = {}

    def var(self, var: Any) -> n.Var:
        key = var.__chandle__()
        if key not in self._vars:
            self._vars[key] = _new_var(var)
        return self._vars[key]

    def expr(self, expr: Any) -> n.Expr:
        kind = type(expr).__name__
        if kind in ("Var", "SizeVar"):
            return self.var(expr)
        if kind == "StringImm":
            return n.Text(dtypes.HANDLE, str(expr.value))
        dtype = read_dtype(str(expr.dtype))
        if kind in _BINARY_NODES:
            return n.Binary(dtype, _BINARY_NODES[kind], self.expr(expr.a), self.expr(expr.b))
        match kind:
            case "IntImm" | "FloatImm":
                return n.Const(dtype, expr.value)
            case "Cast":
                return self._cast(expr, dtype)
            case "BufferLoad":
                return n.Load(dtype, self.var(expr.buffer.data), self.index(expr))
            case "Call":
                return self._call(expr, dtype)
            case "Not":
                return n.Not(dtype, self.expr(expr.a))
            case "Select":
                return n.Select(dtype, *map(self.expr, (expr.condition, expr.true_value, expr.false_value)))
            case "Ramp":
                return n.Ramp(dtype, self.expr(expr.base), self.expr(expr.stride))
            case "Broadcast":
                return n.Broadcast(dtype, self.expr(expr.value))
            case "Shuffle":
                return n.Shuffle(dtype, tuple(map(self.expr, expr.vectors)), tuple(i.value for i in expr.indices))
            case "Let":
                return n.Let(dtype, (n.Bind(self.var(expr.var), self.expr(expr.value)),), self.expr(expr.body))
        raise UnsupportedError(f"the TIR expression {kind} is not supported")

    def index(self, access: Any) -> n.Expr:
        """The index of a load or store, in scalar elements."""
        if len(access.indices) != 1 or access.predicate is not None:
            raise UnsupportedError(f"buffer {access.buffer.name!r} has a masked or unflattened access")
        index = self.expr(access.indices[0])
        is_adjacent = isinstance(index, n.Ramp) and isinstance(index.stride, n.Const) and index.stride.value == 1
        if isinstance(index, n.Ramp) and is_adjacent and not _may_split_a_word(access):
            index = index.base
        element_lanes = read_dtype(str(access.buffer.dtype)).lanes
        if element_lanes == 1:
            return index
        if index.dtype.lanes > 1:
            raise UnsupportedError(f"buffer {access.buffer.name!r} holds vectors and is indexed by a vector")
        return n.Binary(index.dtype, "*", index, n.Const(index.dtype, element_lanes))

    def _cast(self, cast: Any, dtype: DType) -> n.Expr:
        notes = cast.annotations
        if not notes:
            return n.Cast(dtype, self.expr(cast.value))
        random_bits = self.expr(notes["rbits"]) if "rbits" in notes else None
        rounding, saturate = _plain(notes.get("round", "")), _plain(notes.get("sat", True))
        return n.Cast(dtype, self.expr(cast.value), str(rounding), bool(saturate), random_bits)

    def _call(self, call: Any, dtype: DType) -> n.Expr:
        if not isinstance(call.op, tvm.ir.Op):
            raise UnsupportedError(f"calling another PrimFunc ({call.op.name_hint}) from a kernel is not supported")
        op, args = str(call.op.name), tuple(map(self.expr, call.args))
        if op in _BINARY_OPS:
            return n.Binary(dtype, _BINARY_OPS[op], *args)
        match op, args:
            case "tirx.call_pure_extern", (n.Text(value="//" | "%" as name), a, b):
                return n.Binary(dtype, name, a, b)
            case "tirx.call_extern" | "tirx.call_pure_extern", (n.Text(value=name), *rest):
                return n.Call(dtype, name, tuple(rest), is_extern=True)
            case "tirx.if_then_else", (condition, *sides) if dtype.is_integer and dtype.bits < 32 and dtype.lanes == 1:
                # CUDA C keeps this result in a variable, so it wraps; that of `Select` stays promoted.
                return n.Select(dtype, condition, *(n.Cast(dtype, side) for side in sides))
            case "tirx.if_then_else", _:
                return n.Select(dtype, *args)
            case "tirx.bitwise_not", (value,):
                return n.Not(dtype, value)
            case "tirx.likely" | "tirx.tvm_thread_invariant", (value,):
                return value
            case "tirx.large_uint_imm", (n.Const(value=low), n.Const(value=high)):
                return n.Const(dtype, int(high) << 32 | int(low))
        return n.Call(dtype, op, args, annotations={str(k): _plain(v) for k, v in call.annotations.items()})


def _may_split_a_word(access: Any) -> bool:
    """A vector of 4-bit integers may start at any element. Other vectors start at a multiple of their size."""
    if str(access.buffer.dtype) not in ("int4", "uint4"):
        return False
    ramp = access.indices[0]
    start, lanes = tvm.arith.Analyzer().modular_set(ramp.base), int(ramp.lanes)
    return bool(start.coeff % lanes or start.base % lanes)


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, (tirx.IntImm, tirx.FloatImm, tirx.StringImm)) else value


def _new_var(var: Any) -> n.Var:
    name, dtype = str(var.name), read_dtype(str(var.dtype))
    pointer = var.type_annotation if dtype == dtypes.HANDLE else None
    if not isinstance(pointer, tvm.ir.PointerType):
        return n.Var(dtype, name)
    scope = str(pointer.storage_scope)
    if scope == "grid_constant" or not isinstance(pointer.element_type, tvm.ir.PrimType):
        return n.Var(dtype, name, None, scope)
    pointee = read_element_type(str(pointer.element_type.dtype), scope).element
    return n.Var(dtype, name, None if pointee == dtypes.VOID else pointee, scope)
