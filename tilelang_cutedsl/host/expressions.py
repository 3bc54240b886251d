"""Host TIR expressions -> the plan's expression trees.

Every value is 64 bits: an integer extended according to its sign, an address, or the bits of a double that has been
rounded to its TIR type.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from typing import Any

from tilelang import tvm

from tilelang_cutedsl.errors import CompileError, Location, UnsupportedError
from tilelang_cutedsl.host import dtypes
from tilelang_cutedsl.ir import locate

tirx = tvm.tirx

Expr = int | list[Any]
"""A constant, or `[operator, operand, ...]`."""

# TIR node -> its operator on signed, unsigned and floating-point operands.
_BINARY = {
    "Add": ("add", "add", "fadd"),
    "Sub": ("sub", "sub", "fsub"),
    "Mul": ("mul", "mul", "fmul"),
    "Div": ("div", "udiv", "fdiv"),
    "Mod": ("mod", "umod", "fmod"),
    "FloorDiv": ("floordiv", "udiv", "ffloordiv"),
    "FloorMod": ("floormod", "umod", "ffloormod"),
    "Min": ("min", "umin", "fmin"),
    "Max": ("max", "umax", "fmax"),
    "EQ": ("eq", "eq", "feq"),
    "NE": ("ne", "ne", "fne"),
    "LT": ("lt", "ult", "flt"),
    "LE": ("le", "ule", "fle"),
}
_MIRRORED = {"GT": "LT", "GE": "LE"}
_BITWISE = {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "shift_left": "shl"}
_MATH = {
    *("sqrt", "rsqrt", "exp", "exp2", "exp10", "log", "log2", "log10", "log1p", "erf", "sigmoid", "fabs"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("floor", "ceil", "trunc", "round", "round_ties_away_from_zero", "nearbyint"),
    *("pow", "fmod", "atan2", "hypot", "copysign"),
}


def key_of(node: Any) -> int:
    """A TIR node's identity; its own `==` builds an expression."""
    return node.__chandle__()


def op_name(call: Any) -> str:
    """A call's op without its namespace."""
    return getattr(call.op, "name", "").rpartition(".")[2]


def location_of(node: Any) -> Location | None:
    """Lowering drops the lines of branches and loops; the first line inside one is the nearest that is left."""
    nodes = [node]
    if isinstance(node, tirx.Stmt):
        tirx.stmt_functor.post_order_visit(node, nodes.append)
    return next(filter(None, (locate.location_of(each) for each in nodes if isinstance(each, tirx.Stmt))), None)


def unsupported(what: str, node: Any) -> UnsupportedError:
    return UnsupportedError(f"{what} is not supported outside T.Kernel", location_of(node))


def float_constant(value: float) -> int:
    return struct.unpack("q", struct.pack("d", value))[0]


def product(factors: list[Expr]) -> Expr:
    result: Expr = math.prod(factor for factor in factors if isinstance(factor, int))
    for factor in factors:
        if not isinstance(factor, int):
            result = factor if result == 1 else ["mul", factor, result]
    return result


def narrow(value: Expr, dtype: Any) -> Expr:
    """`value` as it is once stored in a variable of type `dtype`."""
    if format := dtypes.float_format(dtype):
        return value if format == "float64" else ["decode", ["encode", value, format], format]
    if str(dtype) == "bool":
        return ["ne", value, 0]
    if dtype.bits == 64:
        return value
    return ["zext" if dtypes.is_unsigned(dtype) else "sext", value, int(dtype.bits)]


def to_bits(value: Expr, dtype: Any) -> Expr:
    """An integer whose low bytes are `value` in memory."""
    format = dtypes.float_format(dtype)
    return ["encode", value, format] if format else value


class Expressions:
    """Translates expressions, and keeps the variables that they may use."""

    def __init__(self) -> None:
        self.slots = 0
        self.used: set[int] = set()
        """The keys of the variables that translated expressions have read."""
        self._values: dict[int, Expr] = {}
        self._cells: dict[tuple[int, int], int] = {}
        self._host_buffers: set[int] = set()

    def new_slot(self) -> int:
        self.slots += 1
        return self.slots - 1

    def define(self, var: Any, value: Expr) -> None:
        self._values[key_of(var)] = value

    def declare(self, var: Any) -> int:
        """Give a variable a slot."""
        slot = self.new_slot()
        self.define(var, ["var", slot])
        return slot

    def knows(self, var: Any) -> bool:
        return key_of(var) in self._values

    def declare_host_buffer(self, buffer: Any) -> None:
        self._host_buffers.add(key_of(buffer.data))

    def cell(self, access: Any) -> int:
        """The slot behind a load or store of a `T.alloc_var` or another host buffer."""
        data, index = key_of(access.buffer.data), access.indices[0]
        if data not in self._host_buffers:
            raise unsupported(f"reading or writing the tensor {access.buffer.name!r}", access)
        if not isinstance(index, tirx.IntImm):
            raise unsupported(f"a variable index into {access.buffer.name!r}", access)
        if (data, index.value) not in self._cells:
            self._cells[data, index.value] = self.new_slot()
        return self._cells[data, index.value]

    def __call__(self, node: Any) -> Expr:
        kind = type(node).__name__
        if kind == "IntImm":
            return int(node.value)
        if kind in _BINARY:
            return self._binary(kind, node.a, node.b, node.dtype)
        if kind in _MIRRORED:
            return self._binary(_MIRRORED[kind], node.b, node.a, node.dtype)
        if kind not in _NODES:
            raise unsupported(f"a {kind} expression", node)
        return _NODES[kind](self, node)

    def _variable(self, var: Any) -> Expr:
        key = key_of(var)
        if key not in self._values:
            raise CompileError(
                f"{var.name!r} has no value at launch: make it a parameter, or a size of an input tensor",
                location_of(var),
            )
        self.used.add(key)
        return self._values[key]

    def _binary(self, kind: str, a: Any, b: Any, result: Any) -> Expr:
        signed, unsigned, floating = _BINARY[kind]
        operator = floating if dtypes.float_format(a.dtype) else unsigned if _wraps(a.dtype) else signed
        value: Expr = [operator, self(a), self(b)]
        # Signed overflow means nothing in C, so sizes keep all 64 bits until they are stored.
        return narrow(value, result) if dtypes.float_format(result) or _wraps(result) else value

    def _cast(self, node: Any) -> Expr:
        value, source, target = self(node.value), node.value.dtype, node.dtype
        _require_scalar(target, node)
        if dtypes.float_format(source) and not dtypes.float_format(target):
            if str(target) == "bool":
                return ["fne", value, 0]
            value = ["ftou" if dtypes.is_unsigned(target) else "ftoi", value]
        elif dtypes.float_format(target) and not dtypes.float_format(source):
            value = ["utof" if _wraps(source) else "itof", value]
        return narrow(value, target)

    def _let(self, node: Any) -> Expr:
        self.define(node.var, narrow(self(node.value), node.var.dtype))
        return self(node.body)

    def _call(self, call: Any) -> Expr:
        name, args = op_name(call), list(call.args)
        if name in _MATH and dtypes.float_format(call.dtype):
            return narrow([name, *map(self, args)], call.dtype)
        if name in _BITWISE:
            return _promoted([_BITWISE[name], *map(self, args)], call.dtype)
        if name not in _CALLS:
            callee = f" of {args[0].value!r}" if args and isinstance(args[0], tirx.StringImm) else ""
            raise unsupported(f"T.{name}{callee}", call)
        return _CALLS[name](self, call.dtype, *args)

    def _reinterpret(self, dtype: Any, value: Any) -> Expr:
        bits, format = to_bits(self(value), value.dtype), dtypes.float_format(dtype)
        return ["decode", bits, format] if format else narrow(bits, dtype)

    def _offset(self, base: Any, index: Any, dtype: Any) -> Expr:
        return ["add", self(base), ["floordiv", ["mul", self(index), dtypes.bits_of(dtype)], 8]]


def _wraps(dtype: Any) -> bool:
    """Whether C computes in this type modulo its size; narrower ones are promoted to `int`."""
    return dtypes.is_unsigned(dtype) and dtype.bits >= 32


def _promoted(value: Expr, dtype: Any) -> Expr:
    return narrow(value, dtype) if dtype.bits >= 32 else ["sext", value, 32]


def _require_scalar(dtype: Any, node: Any) -> None:
    if not is_scalar_type(dtype):
        raise unsupported(f"a value of type {dtype}", node)


def is_scalar_type(dtype: Any) -> bool:
    return bool(dtypes.is_integer(dtype) or dtypes.float_format(dtype) or str(dtype) in ("bool", "handle"))


def _float_literal(_: Expressions, node: Any) -> Expr:
    _require_scalar(node.dtype, node)
    return narrow(float_constant(node.value), node.dtype)


_NODES: dict[str, Callable[[Expressions, Any], Expr]] = {
    "Var": Expressions._variable,
    "SizeVar": Expressions._variable,
    "FloatImm": _float_literal,
    "Cast": Expressions._cast,
    "Let": Expressions._let,
    "Call": Expressions._call,
    "BufferLoad": lambda e, node: ["var", e.cell(node)],
    "And": lambda e, node: ["select", e(node.a), e(node.b), 0],
    "Or": lambda e, node: ["select", e(node.a), 1, e(node.b)],
    "Not": lambda e, node: ["eq", e(node.a), 0],
    "Select": lambda e, node: ["select", e(node.condition), e(node.true_value), e(node.false_value)],
}

_CALLS: dict[str, Callable[..., Expr]] = {
    "if_then_else": lambda e, _, test, a, b: ["select", e(test), e(a), e(b)],
    "likely": lambda e, _, value: e(value),
    "shift_right": lambda e, dtype, a, b: ["ushr" if _wraps(dtype) else "shr", e(a), e(b)],
    "bitwise_not": lambda e, dtype, a: ["eq", e(a), 0] if str(dtype) == "bool" else _promoted(["xor", e(a), -1], dtype),
    "popcount": lambda e, _, a: ["popcount", ["zext", e(a), int(a.dtype.bits)]],
    "clz": lambda e, _, a: ["sub", ["clz", ["zext", e(a), int(a.dtype.bits)]], 64 - int(a.dtype.bits)],
    "large_uint_imm": lambda e, _, low, high: ["or", e(low), ["shl", e(high), 32]],
    "infinity": lambda e, dtype, *_: narrow(float_constant(math.inf), dtype),
    "isnan": lambda e, _, a: ["fne", e(a), e(a)],
    "isfinite": lambda e, _, a: ["flt", ["fabs", e(a)], float_constant(math.inf)],
    "reinterpret": Expressions._reinterpret,
    "isnullptr": lambda e, _, pointer: ["eq", e(pointer), 0],
    "handle_add_byte_offset": lambda e, _, pointer, offset: ["add", e(pointer), e(offset)],
    "address_of": lambda e, _, load: e._offset(load.buffer.data, load.indices[0], load.buffer.dtype),
    "tvm_access_ptr": lambda e, _, element, base, index, *rest: e._offset(base, index, element.dtype),
}
