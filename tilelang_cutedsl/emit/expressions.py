"""Expressions -> Python. Op rules are handed this class."""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.geometry import Geometry
from tilelang_cutedsl.emit import rules
from tilelang_cutedsl.emit.flags import Settings
from tilelang_cutedsl.errors import Location, UnsupportedError
from tilelang_cutedsl.support.dtypes import BOOL, F32, HANDLE, I32, U8, U64, DType
from tilelang_cutedsl.support.names import Names
from tilelang_cutedsl.support.python_code import OPERATORS, Code, Precedence, infix, number


class UnsupportedCall(UnsupportedError):
    """Carries the op, so that its exact line can be looked up in the program as the user wrote it."""

    op = ""


class Expressions:
    def __init__(
        self, kernel: ir.Kernel, geometry: Geometry, settings: Settings, names: Names, used_types: set[str]
    ) -> None:
        self.kernel, self.geometry, self.settings, self.names = kernel, geometry, settings, names
        self.location: Location | None = kernel.location
        self.shows_numbers = False
        self.state: dict[Any, Any] = {}
        """What an op family keeps for the length of one kernel."""
        self._used_types = used_types
        self._vars: dict[ir.Var, str] = {}
        self._pointees: dict[ir.Var, DType] = {}
        self._calls: list[ir.Call] = []

    def unsupported(self, reason: str) -> UnsupportedError:
        """The error to raise. Inside a rule, it names the op."""
        if not self._calls:
            return UnsupportedError(reason, self.location)
        error = UnsupportedCall(f"cannot compile `{self._calls[-1].op.removeprefix('own.')}`: {reason}", self.location)
        error.op = self._calls[-1].op
        return error

    def define(self, var: ir.Var, pointee: DType | None = None) -> str:
        self._vars[var] = self.names.fresh(var.name)
        if var.dtype == HANDLE:
            self._pointees[var] = _stored(pointee or var.pointee or U8)
        return self._vars[var]

    def type(self, dtype: DType) -> Code:
        """The element type's name."""
        name = _stored(dtype).name
        self._used_types.add(name)
        return Code(name)

    def argument(self, value: Any) -> Code:
        """An expression, a type, finished code, or a Python literal; or a tuple or list of those."""
        match value:
            case Code():
                return value
            case ir.Expr():
                return self.expr(value)
            case DType():
                return self.type(value)
            case tuple() | list():
                return Code(f"({', '.join(self.argument(item).text for item in value)}{',' * (len(value) == 1)})")
            case int() | float():
                return number(value)
        return Code(repr(value))

    def call(self, function: str, *args: Any, **keywords: Any) -> Code:
        """`tl.<function>(...)`. Constants of type i32, f32 and bool arrive there as plain Python numbers."""
        parts = [self.argument(arg).text for arg in args]
        parts += [f"{key}={self.argument(value)}" for key, value in keywords.items()]
        return Code(f"tl.{function}({', '.join(parts)})")

    def cast(self, code: Code, source: DType, to: DType) -> Code:
        """`code`, of type `source`, converted if the types differ."""
        return code if source.name == to.name or to.kind == "void" else Code(f"{self.type(to)}({code})")

    def value(self, value: ir.Expr, dtype: DType | None = None) -> Code:
        """As `expr`, converted to `dtype`, and never a plain Python number."""
        if isinstance(value, ir.Const) and dtype in (None, value.dtype):
            return Code(f"{self.type(value.dtype)}({_literal(value)})")
        return self.cast(self.expr(value), value.dtype, dtype or value.dtype)

    def integer(self, value: ir.Expr) -> int:
        """An argument that has to be known at compile time."""
        while isinstance(value, ir.Cast):
            value = value.value
        if not isinstance(value, ir.Const):
            raise self.unsupported("an argument that must be a constant is not one")
        return int(value.value)

    def text(self, value: ir.Expr) -> str:
        if not isinstance(value, ir.Text):
            raise self.unsupported("an argument that must be a string is not one")
        return value.value

    def pointee(self, pointer: ir.Expr) -> DType:
        """The element type that the code for `pointer` points at."""
        match pointer:
            case ir.Var():
                return self._pointees[pointer]
            case ir.Address():
                return pointer.element.element
            case ir.Let():
                return self.pointee(pointer.body)
        return U8

    def pointer(self, pointer: ir.Expr, dtype: DType) -> Code:
        """`pointer`, viewed as pointing at `dtype`."""
        code = self.expr(pointer)
        return (
            code if self.pointee(pointer).name == _stored(dtype).name else Code(f"{code.atom}.view({self.type(dtype)})")
        )

    def offset(self, pointer: Code, index: ir.Expr) -> Code:
        is_zero = isinstance(index, ir.Const) and index.value == 0
        return pointer if is_zero else infix(pointer, "+", self.loose(index))

    def loose(self, value: ir.Expr) -> Code:
        """As `expr`, for a place that gives a bare number its type."""
        match value:
            case ir.Const():
                return _literal(value)
            case ir.Broadcast(value=ir.Const() as constant):
                return _literal(constant)
        return self.expr(value)

    def expr(self, node: ir.Expr) -> Code:
        match node:
            case ir.Var():
                return Code(self._vars[node])
            case ir.Binary():
                return self._numbered(self._binary(node), node.number)
            case ir.Const():
                return _literal(node) if node.dtype in (I32, F32, BOOL) else self.value(node)
            case ir.Cast():
                return self._cast(node)
            case ir.Load():
                buffer, index = self.pointer(node.buffer, node.dtype).atom, self.index(node.index)
                is_vector = node.dtype.lanes > node.index.dtype.lanes
                return Code(f"{buffer}.load({index}, {node.dtype.lanes})" if is_vector else f"{buffer}[{index}]")
            case ir.Address() if node.index.dtype.lanes == 1:
                return self.offset(self.pointer(node.buffer, node.element), node.index)
            case ir.Address():
                raise self.unsupported("only an element of a buffer has an address")
            case ir.LaunchIndex():
                return self._launch_index(node.tag)
            case ir.Call():
                return self._numbered(self.effect(node) or Code("None"), node.number)
            case ir.Not() if node.dtype == BOOL:
                return Code(f"not {self.expr(node.value).within(Precedence.UNARY)}", Precedence.NOT)
            case ir.Not():
                return Code(f"~{self.value(node.value).within(Precedence.UNARY)}", Precedence.UNARY)
            case ir.Select():
                return self._select(node)
            case ir.Broadcast(value=ir.Const() as constant):
                return self.call("constant", _literal(constant), node.dtype, node.dtype.lanes)
            case ir.Broadcast():
                return self.call("broadcast", node.value, node.dtype.lanes)
            case ir.Ramp():
                return self.call("ramp", node.base, self.loose(node.stride), node.dtype.lanes)
            case ir.Shuffle():
                return self._shuffle(node)
            case ir.Let():
                bindings = [" := ".join(self.binding(binding)) for binding in node.bindings]
                return Code(f"({', '.join(bindings)}, {self.value(node.body)})[-1]")
            case ir.Text():
                return Code(repr(node.value))
        raise self.unsupported(f"{type(node).__name__} is not supported")

    def index(self, index: ir.Expr) -> Code:
        return _literal(index) if isinstance(index, ir.Const) else self.expr(index)

    def binding(self, binding: ir.Bind) -> tuple[str, str]:
        """The name, and the code of its value."""
        var = binding.var
        if var.dtype != HANDLE:
            code = self.value(binding.value)
            return self.define(var), code.text
        code = self.pointer(binding.value, var.pointee) if var.pointee else self.expr(binding.value)
        return self.define(var, var.pointee or self.pointee(binding.value)), code.text

    def effect(self, call: ir.Call) -> Code | None:
        self._calls.append(call)
        try:
            if (rule := rules.find_rule(call)) is None:
                raise self.unsupported("this backend has no rule for it")
            return rule(self, call)
        finally:
            self._calls.pop()

    def _numbered(self, code: Code, product: int) -> Code:
        return Code(f"{self.call('_numbered', product)}({code})") if product and self.shows_numbers else code

    def _launch_index(self, tag: str) -> Code:
        family, _, axis = tag.partition(".")
        if (function := {"threadIdx": "thread_idx", "blockIdx": "block_idx"}.get(family)) is None:
            raise self.unsupported(f"threads cannot be bound to {tag}")
        limit = self.geometry.limit(tag)
        return self.call(function, axis, *([] if limit is None else [limit]))

    def _pair(self, a: ir.Expr, b: ir.Expr) -> tuple[Code, Code]:
        """Two operands of one type, of which one may be a bare number."""
        if _is_constant(b):
            return self.value(a), self.loose(b)
        return self.loose(a), self.expr(b)

    def _binary(self, node: ir.Binary) -> Code:
        op, dtype = node.op, node.dtype
        if op in ("and", "or") and dtype.lanes > 1:
            op = "&" if op == "and" else "|"
        elif op in ("div", "rem") and dtype.kind == "uint":
            op = "//" if op == "div" else "%"
        elif op in ("div", "rem") and dtype.is_float:
            op = "/" if op == "div" else "fmod"
        elif op in ("<<", ">>") and dtype.bits < 32 and not _is_below(node.b, dtype.bits):
            # C shifts narrow lanes in 32 bits, so a count past their width has a result. In LLVM it has none.
            wide = I32.with_lanes(dtype.lanes)
            return self.cast(infix(self.value(node.a, wide), op, self.value(node.b, wide)), wide, dtype)
        a, b = self._pair(node.a, node.b)
        return infix(a, op, b) if op in OPERATORS else self.call(op, a, b)

    def _cast(self, node: ir.Cast) -> Code:
        if node.rounding:
            # Rounding modes are rare enough to be a family's business, like a call.
            bits = (node.random_bits,) if node.random_bits else ()
            notes = {"rounding": node.rounding, "saturate": node.saturate}
            return self.expr(ir.Call(node.dtype, "own.rounded_cast", (node.value, *bits), annotations=notes))
        is_exact = isinstance(node.value, ir.Const) and node.value.dtype.is_integer and node.dtype.is_integer
        return Code(f"{self.type(node.dtype)}({self.loose(node.value) if is_exact else self.value(node.value)})")

    def _select(self, node: ir.Select) -> Code:
        condition = self.expr(node.condition)
        if node.dtype == HANDLE:
            then, otherwise = self.pointer(node.then, U8), self.pointer(node.otherwise, U8)
        else:
            then, otherwise = self._pair(node.then, node.otherwise)
            is_computed = all(isinstance(side, ir.Var) or _is_constant(side) for side in (node.then, node.otherwise))
            if is_computed or node.condition.dtype.lanes > 1:
                return self.call("select", condition, then, otherwise)
        text = f"{then.within(Precedence.OR)} if {condition.within(Precedence.OR)} else {otherwise}"
        return Code(text, Precedence.CONDITIONAL)

    def _shuffle(self, node: ir.Shuffle) -> Code:
        joined = self.call("vector", *node.vectors) if len(node.vectors) > 1 else self.value(node.vectors[0])
        if node.indices == tuple(range(sum(vector.dtype.lanes for vector in node.vectors))):
            return joined
        if len(node.indices) == 1:
            return Code(f"{joined.atom}[{node.indices[0]}]")
        return self.call("shuffle", joined, *node.indices)


def _stored(dtype: DType) -> DType:
    return U64 if dtype == HANDLE else dtype


def _is_constant(value: ir.Expr) -> bool:
    return isinstance(value.value if isinstance(value, ir.Broadcast) else value, ir.Const)


def _is_below(value: ir.Expr, limit: int) -> bool:
    match value:
        case ir.Const(value=count) | ir.Broadcast(value=ir.Const(value=count)):
            return count < limit
        case ir.Ramp(base=ir.Const(value=first), stride=ir.Const(value=stride)):
            return max(first, first + stride * (value.dtype.lanes - 1)) < limit
    return False


def _literal(constant: ir.Const) -> Code:
    kind, value = constant.dtype.kind, constant.value
    return number(bool(value) if kind == "bool" else float(value) if kind == "float" else int(value))
