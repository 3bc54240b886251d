"""Host expressions -> the plan's expression trees.

Every value is 64 bits: an integer extended according to its sign, an address, or the bits of a double that has been
rounded to its type.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.errors import CompileError, UnsupportedError
from tilelang_cutedsl.host.dtypes import float_format, is_scalar_type
from tilelang_cutedsl.ir.op_traits import OPAQUE_WIDTH
from tilelang_cutedsl.support.dtypes import BOOL, HANDLE, DType

Expr = int | list[Any]
"""A constant, or `[operator, operand, ...]`."""

# An operator -> the plan's, on signed, unsigned and floating-point operands.
_ARITHMETIC = {
    "+": ("add", "add", "fadd"),
    "-": ("sub", "sub", "fsub"),
    "*": ("mul", "mul", "fmul"),
    "div": ("div", "udiv", "fdiv"),
    "rem": ("mod", "umod", "fmod"),
    "//": ("floordiv", "udiv", "ffloordiv"),
    "%": ("floormod", "umod", "ffloormod"),
    "min": ("min", "umin", "fmin"),
    "max": ("max", "umax", "fmax"),
    "==": ("eq", "eq", "feq"),
    "!=": ("ne", "ne", "fne"),
    "<": ("lt", "ult", "flt"),
    "<=": ("le", "ule", "fle"),
}
_MIRRORED = {">": "<", ">=": "<="}
_BITWISE = {"&": "and", "|": "or", "^": "xor", "<<": "shl"}
_MATH = {
    f"tirx.{name}": name
    for name in (
        *("sqrt", "rsqrt", "exp", "exp2", "exp10", "log", "log2", "log10", "log1p", "erf", "sigmoid", "fabs"),
        *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
        *("floor", "ceil", "trunc", "round", "nearbyint", "pow", "fmod", "atan2", "hypot", "copysign"),
    )
} | {"tl.round_ties_away_from_zero": "round_ties_away_from_zero"}


def unsupported(what: str) -> UnsupportedError:
    return UnsupportedError(f"{what} is not supported outside T.Kernel")


def float_constant(value: float) -> int:
    return struct.unpack("q", struct.pack("d", value))[0]


def product(factors: list[Expr]) -> Expr:
    result: Expr = math.prod(factor for factor in factors if isinstance(factor, int))
    for factor in factors:
        if not isinstance(factor, int):
            result = factor if result == 1 else ["mul", factor, result]
    return result


def narrow(value: Expr, dtype: DType) -> Expr:
    """`value` as it is once stored in a variable of type `dtype`."""
    if format := float_format(dtype):
        return value if format == "float64" else ["decode", ["encode", value, format], format]
    if dtype == BOOL:
        return ["ne", value, 0]
    if dtype.bits == 64:
        return value
    return ["zext" if _is_unsigned(dtype) else "sext", value, dtype.bits]


def to_bits(value: Expr, dtype: DType) -> Expr:
    """An integer whose low bytes are `value` in memory."""
    format = float_format(dtype)
    return ["encode", value, format] if format else value


class Expressions:
    """Translates expressions, and keeps the variables that they may use."""

    def __init__(self) -> None:
        self.slots = 0
        self.used: set[ir.Var] = set()
        """The variables that translated expressions have read."""
        self._values: dict[ir.Var, Expr] = {}
        self._cells: dict[tuple[ir.Var, int], int] = {}
        self._host_buffers: set[ir.Var] = set()

    def define(self, var: ir.Var, value: Expr) -> None:
        self._values[var] = value

    def declare(self, var: ir.Var) -> int:
        """Give a variable a slot."""
        slot = self._new_slot()
        self.define(var, ["var", slot])
        return slot

    def knows(self, var: ir.Var) -> bool:
        return var in self._values

    def declare_host_buffer(self, buffer: ir.Var) -> None:
        self._host_buffers.add(buffer)

    def cell(self, access: ir.Load | ir.Store) -> int:
        """The slot behind a load or store of a `T.alloc_var` or another host buffer."""
        buffer = access.buffer
        if buffer not in self._host_buffers:
            raise unsupported(f"reading or writing the tensor {buffer.name!r}")
        if not isinstance(access.index, ir.Const):
            raise unsupported(f"a variable index into {buffer.name!r}")
        if (place := (buffer, int(access.index.value))) not in self._cells:
            self._cells[place] = self._new_slot()
        return self._cells[place]

    def __call__(self, node: ir.Expr) -> Expr:
        if not is_scalar_type(node.dtype) and not isinstance(node, ir.Call):
            raise unsupported(f"a value of type {node.dtype}")
        match node:
            case ir.Const(value=value) if node.dtype.is_float:
                return narrow(float_constant(value), node.dtype)
            case ir.Const(value=value):
                return (int(value) + 2**63) % 2**64 - 2**63
            case ir.Var():
                return self._variable(node)
            case ir.Binary():
                return self._binary(node)
            case ir.Cast():
                return self._cast(node)
            case ir.Not():
                return (
                    ["eq", self(node.value), 0]
                    if node.dtype == BOOL
                    else _promoted(["xor", self(node.value), -1], node.dtype)
                )
            case ir.Select():
                return ["select", self(node.condition), self(node.then), self(node.otherwise)]
            case ir.Load():
                return ["var", self.cell(node)]
            case ir.Address():
                return self.offset(node.buffer, node.index, node.element.bits)
            case ir.Let():
                for binding in node.bindings:
                    self.define(binding.var, narrow(self(binding.value), binding.var.dtype))
                return self(node.body)
            case ir.Call():
                return self._call(node)
        raise unsupported(f"a {type(node).__name__} expression")

    def offset(self, base: ir.Expr, index: ir.Expr, element_bits: int) -> Expr:
        return ["add", self(base), ["floordiv", ["mul", self(index), element_bits], 8]]

    def _new_slot(self) -> int:
        self.slots += 1
        return self.slots - 1

    def _variable(self, var: ir.Var) -> Expr:
        if var not in self._values:
            raise CompileError(
                f"{var.name!r} has no value at launch: make it a parameter, or a size of an input tensor"
            )
        self.used.add(var)
        return self._values[var]

    def _binary(self, node: ir.Binary) -> Expr:
        op, a, b, operands = node.op, self(node.a), self(node.b), node.a.dtype
        if op in ("and", "or"):
            return ["select", a, b, 0] if op == "and" else ["select", a, 1, b]
        if op == ">>":
            return ["ushr" if _wraps(node.dtype) else "shr", a, b]
        if op in _BITWISE:
            return _promoted([_BITWISE[op], a, b], node.dtype)
        if op in _MIRRORED:
            op, a, b = _MIRRORED[op], b, a
        signed, unsigned, floating = _ARITHMETIC[op]
        value: Expr = [floating if operands.is_float else unsigned if _wraps(operands) else signed, a, b]
        # Signed overflow means nothing in C, so sizes keep all 64 bits until they are stored.
        return narrow(value, node.dtype) if node.dtype.is_float or _wraps(node.dtype) else value

    def _cast(self, node: ir.Cast) -> Expr:
        value, source, target = self(node.value), node.value.dtype, node.dtype
        if source.is_float and not target.is_float:
            if target == BOOL:
                return ["fne", value, 0]
            value = ["ftou" if _is_unsigned(target) else "ftoi", value]
        elif target.is_float and not source.is_float:
            value = ["utof" if _wraps(source) else "itof", value]
        return narrow(value, target)

    def _call(self, call: ir.Call) -> Expr:
        if call.op in _MATH and float_format(call.dtype):
            return narrow([_MATH[call.op], *map(self, call.args)], call.dtype)
        if call.op in _CALLS:
            return _CALLS[call.op](self, call.dtype, *call.args)
        if call.op == "own.imported_call" and isinstance(callee := call.args[0], ir.Text):
            raise unsupported(f"T.call_extern of {callee.value!r}")
        raise unsupported(f"T.call_extern of {call.op!r}" if call.is_extern else f"T.{call.op.rpartition('.')[2]}")


def _is_unsigned(dtype: DType) -> bool:
    return dtype.kind == "uint" or dtype == HANDLE


def _wraps(dtype: DType) -> bool:
    """Whether C computes in this type modulo its size; narrower ones are promoted to `int`."""
    return _is_unsigned(dtype) and dtype.bits >= 32


def _promoted(value: Expr, dtype: DType) -> Expr:
    return narrow(value, dtype) if dtype.bits >= 32 else ["sext", value, 32]


def _reinterpret(translate: Expressions, dtype: DType, value: ir.Expr) -> Expr:
    bits, format = to_bits(translate(value), value.dtype), float_format(dtype)
    return ["decode", bits, format] if format else narrow(bits, dtype)


def _access(translate: Expressions, _: DType, element: ir.Expr, base: ir.Expr, index: ir.Expr, *rest: ir.Expr) -> Expr:
    return translate.offset(base, index, element.dtype.bits * element.dtype.lanes)


_CALLS: dict[str, Callable[..., Expr]] = {
    "tirx.popcount": lambda e, _, a: ["popcount", ["zext", e(a), a.dtype.bits]],
    "tirx.clz": lambda e, _, a: ["sub", ["clz", ["zext", e(a), a.dtype.bits]], 64 - a.dtype.bits],
    "tl.infinity": lambda e, dtype, *_: narrow(float_constant(math.inf), dtype),
    "tirx.isnan": lambda e, _, a: ["fne", e(a), e(a)],
    "tirx.isfinite": lambda e, _, a: ["flt", ["fabs", e(a)], float_constant(math.inf)],
    "tirx.reinterpret": _reinterpret,
    "own.is_aligned": lambda e, _, pointer: ["eq", ["and", e(pointer), OPAQUE_WIDTH - 1], 0],
    "tirx.isnullptr": lambda e, _, pointer: ["eq", e(pointer), 0],
    "tirx.handle_add_byte_offset": lambda e, _, pointer, offset: ["add", e(pointer), e(offset)],
    "tirx.tvm_access_ptr": _access,
}
