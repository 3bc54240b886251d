"""TIR expressions and types -> nodes."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.compat import markers
from tilelang_cutedsl.compat.tvm import key_of, tirx, tvm
from tilelang_cutedsl.errors import UnsupportedError
from tilelang_cutedsl.lowering.earlier_ops import modernized
from tilelang_cutedsl.lowering.imported_calls import imported_call, is_ours
from tilelang_cutedsl.support import dtypes
from tilelang_cutedsl.support.cpp_names import parse_cpp_name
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
        self.imported_names: Collection[str] = ()
        """The identifiers in the user's CUDA C."""
        self.constants: Collection[ir.Var] = ()
        """The tensors whose elements that C sees as `const`."""
        self._vars: dict[int, ir.Var] = {}
        self._hidden: list[tuple[int, ir.Var]] = []

    def new_var(self, var: Any) -> ir.Var:
        return new_var(var)

    def var(self, var: Any) -> ir.Var:
        return self._vars.get(key_of(var)) or self.define(var)

    def define(self, var: Any, pointee: DType | None = None) -> ir.Var:
        """TIR defines one variable again in each copy of an unrolled body. Here each is a new one."""
        key, new = key_of(var), self.new_var(var)
        if key in self._vars:
            self._hidden.append((key, self._vars[key]))
        self._vars[key] = replace(new, pointee=pointee) if pointee else new
        return self._vars[key]

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        outer = len(self._hidden)
        yield
        self._vars.update(reversed(self._hidden[outer:]))
        del self._hidden[outer:]

    def expr(self, expr: Any) -> ir.Expr:
        kind = type(expr).__name__
        if kind in ("Var", "SizeVar"):
            return self.var(expr)
        if kind == "StringImm":
            return ir.Text(dtypes.HANDLE, str(expr.value))
        # TileLang 0.1.12 gives this op, which returns nothing, the C type `float4`.
        is_void = kind == "Call" and getattr(expr.op, "name", "") == "tl.atomic_addx4_elem_op"
        dtype = dtypes.HANDLE if is_void else read_dtype(str(expr.dtype))
        if kind in _BINARY_NODES:
            return ir.Binary(dtype, _BINARY_NODES[kind], self.expr(expr.a), self.expr(expr.b))
        match kind:
            case "IntImm" | "FloatImm":
                return ir.Const(dtype, expr.value)
            case "Cast":
                return self._cast(expr, dtype)
            case "BufferLoad":
                return ir.Load(dtype, self.var(expr.buffer.data), self.index(expr))
            case "Call":
                return self._call(expr, dtype)
            case "Not":
                return ir.Not(dtype, self.expr(expr.a))
            case "Select":
                return ir.Select(dtype, *map(self.expr, (expr.condition, expr.true_value, expr.false_value)))
            case "Ramp":
                return ir.Ramp(dtype, self.expr(expr.base), self.expr(expr.stride))
            case "Broadcast":
                return ir.Broadcast(dtype, self.expr(expr.value))
            case "Shuffle":
                return ir.Shuffle(dtype, tuple(map(self.expr, expr.vectors)), tuple(i.value for i in expr.indices))
            case "Let":
                value = self.expr(expr.value)
                with self.scope():
                    return ir.Let(dtype, (ir.Bind(self.define(expr.var), value),), self.expr(expr.body))
        raise UnsupportedError(f"the TIR expression {kind} is not supported")

    def index(self, access: Any) -> ir.Expr:
        """The index of a load or store, in scalar elements."""
        if len(access.indices) != 1 or access.predicate is not None:
            raise UnsupportedError(f"buffer {access.buffer.name!r} has a masked or unflattened access")
        index = self.expr(access.indices[0])
        is_adjacent = isinstance(index, ir.Ramp) and isinstance(index.stride, ir.Const) and index.stride.value == 1
        if isinstance(index, ir.Ramp) and is_adjacent and not _may_split_a_word(access):
            index = index.base
        element_lanes = read_dtype(str(access.buffer.dtype)).lanes
        if element_lanes == 1:
            return index
        if index.dtype.lanes > 1:
            raise UnsupportedError(f"buffer {access.buffer.name!r} holds vectors and is indexed by a vector")
        return ir.Binary(index.dtype, "*", index, ir.Const(index.dtype, element_lanes))

    def _cast(self, cast: Any, dtype: DType) -> ir.Expr:
        notes = cast.annotations
        if not notes:
            return ir.Cast(dtype, self.expr(cast.value))
        random_bits = self.expr(notes["rbits"]) if "rbits" in notes else None
        rounding, saturate = _plain(notes.get("round", "")), _plain(notes.get("sat", True))
        return ir.Cast(dtype, self.expr(cast.value), str(rounding), bool(saturate), random_bits)

    def _call(self, call: Any, dtype: DType) -> ir.Expr:
        if not isinstance(call.op, tvm.ir.Op):
            raise UnsupportedError(f"calling another PrimFunc ({call.op.name_hint}) from a kernel is not supported")
        op, args = str(call.op.name), tuple(map(self.expr, call.args))
        if op in _BINARY_OPS:
            return ir.Binary(dtype, _BINARY_OPS[op], *args)
        match op, args:
            case "tirx.call_pure_extern", (ir.Text(value="//" | "%" as name), a, b):
                return ir.Binary(dtype, name, a, b)
            case "tirx.call_extern" | "tirx.call_pure_extern", (ir.Text(value=name), *rest):
                if not is_ours(name, self.imported_names):
                    return imported_call(dtype, name, rest, self.constants)
                base, template = parse_cpp_name(name)
                return _with_addresses(modernized(ir.Call(dtype, base, tuple(rest), is_extern=True, template=template)))
            case "tirx.address_of", (ir.Load() as element,):
                return ir.Address.of(element)
            case "tirx.if_then_else", (condition, *sides) if dtype.is_integer and dtype.bits < 32 and dtype.lanes == 1:
                # CUDA C keeps this result in a variable, so it wraps; that of `Select` stays promoted.
                return ir.Select(dtype, condition, *(ir.Cast(dtype, side) for side in sides))
            case "tirx.if_then_else", _:
                return ir.Select(dtype, *args)
            case "tirx.bitwise_not", (value,):
                return ir.Not(dtype, value)
            case "tirx.likely" | "tirx.tvm_thread_invariant", (value,):
                return value
            case markers.AS_WRITTEN | markers.NAMED | markers.WRAPPED, (value,):
                # TileLang may have widened the argument, along with an index around it.
                value = value if value.dtype == dtype else ir.Cast(dtype, value)
                return ir.Call(dtype, op, (value,)) if op == markers.WRAPPED and _may_be_promised(value) else value
            case "tl.ptx_cp_async" | "tirx.ptx_cp_async", (*copied, _) if len(copied) == 3:
                args = (*copied, *_condition_and_count(args[3]))
            case "tirx.large_uint_imm", (ir.Const(value=low), ir.Const(value=high)):
                return ir.Const(dtype, int(high) << 32 | int(low))
        return _with_addresses(modernized(ir.Call(dtype, op, args, annotations=_plain(call.annotations))))


def _condition_and_count(condition: ir.Expr) -> tuple[ir.Expr, ...]:
    """Takes the count of readable bytes, if there is one, out of a `cp.async`'s condition."""
    counts, always = [], ir.Const(dtypes.BOOL, True)

    def take(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Call) and node.op == markers.READABLE:
            counts.append(node.args[0])
            return always
        if isinstance(node, ir.Binary) and node.op == "and" and (node.a is always or node.b is always):
            return node.b if node.a is always else node.a
        return node

    return ir.rewrite(condition, take), *counts[:1]


def _with_addresses(call: ir.Call) -> ir.Call:
    """Where the op takes an element itself, no pass may mistake that for a read of it."""
    args = list(call.args)
    for position, (arg, use) in enumerate(zip(args, ir.traits(call).uses, strict=False)):
        if ir.Use.PLACE in use and isinstance(arg, ir.Load) and arg.dtype != dtypes.HANDLE:
            args[position] = ir.Address.of(arg)
    return ir.updated(call, args=tuple(args))


def _may_be_promised(value: ir.Expr) -> bool:
    """Whether an index could declare it free of overflow. Unsigned arithmetic and shifts wrap with no marker."""
    return value.dtype.kind == "int" and not (isinstance(value, ir.Binary) and value.op == "<<")


def _may_split_a_word(access: Any) -> bool:
    """A vector of 4-bit integers may start at any element. Other vectors start at a multiple of their size."""
    if str(access.buffer.dtype) not in ("int4", "uint4"):
        return False
    ramp = access.indices[0]
    start, lanes = tvm.arith.Analyzer().modular_set(ramp.base), int(ramp.lanes)
    return bool(start.coeff % lanes or start.base % lanes)


def _plain(value: Any) -> Any:
    """An annotation as a Python literal."""
    if isinstance(value, (tirx.IntImm, tirx.FloatImm, tirx.StringImm)):
        return _plain(value.value)
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return tuple(map(_plain, value))
    return value if value is None or isinstance(value, (int, float)) else "".join(str(value))


def new_var(var: Any) -> ir.Var:
    name, dtype = str(var.name), read_dtype(str(var.dtype))
    pointer = var.type_annotation if dtype == dtypes.HANDLE else None
    if not isinstance(pointer, tvm.ir.PointerType):
        return ir.Var(dtype, name)
    scope = str(pointer.storage_scope)
    if scope == "grid_constant" or not isinstance(pointer.element_type, tvm.ir.PrimType):
        return ir.Var(dtype, name, None, scope)
    pointee = read_element_type(str(pointer.element_type.dtype), scope).element
    return ir.Var(dtype, name, None if pointee == dtypes.VOID else pointee, scope)
