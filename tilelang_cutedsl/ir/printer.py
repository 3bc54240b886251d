"""The text form. It is written in Python's syntax, and `parser.py` reads it back. Source lines are left out."""

from __future__ import annotations

import dataclasses
import keyword
from collections.abc import Iterable, Iterator
from typing import Any

from tilelang_cutedsl.ir import nodes as n
from tilelang_cutedsl.ir.module import Argument, Host, Kernel, Module, Param
from tilelang_cutedsl.ir.traverse import is_same, walk
from tilelang_cutedsl.support.dtypes import BOOL, F32, HANDLE, I32, VOID, DType
from tilelang_cutedsl.support.names import Names
from tilelang_cutedsl.support.python_code import OPERATORS, Code, Precedence, infix, number

_TRUTH_OPS = ("==", "!=", "<", "<=", ">", ">=", "and", "or")


def to_text(module: Module) -> str:
    parts = [_Printer().kernel(kernel) for kernel in module.kernels]
    if module.host.arguments or module.host.body:
        parts.append(_Printer().host(module.host))
    if module.imported_source:
        parts.append([f"imported_source({module.imported_source!r})"])
    return "\n\n".join("".join(f"{line}\n" for line in lines) for lines in parts)


def usual_type(op: str, operand: DType) -> DType:
    """Of a binary operator's result. The text spells out any other."""
    return BOOL.with_lanes(operand.lanes) if op in _TRUTH_OPS else operand


def usual_element(buffer: n.Var, index: n.Expr) -> DType | None:
    return buffer.pointee and buffer.pointee.with_lanes(index.dtype.lanes)


def _can_be_keyword(key: str) -> bool:
    """Python folds the names that are not ASCII."""
    return key.isascii() and key.isidentifier() and key not in ("template", *keyword.kwlist)


def _form(name: str, *parts: object) -> Code:
    return Code(f"{name}({', '.join(map(str, parts))})")


def _tuple(items: Iterable[object]) -> str:
    texts = [*map(str, items)]
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"


class _Printer:
    def __init__(self) -> None:
        self._names = Names()
        self._vars: dict[n.Var, str] = {}

    def kernel(self, kernel: Kernel) -> list[str]:
        params = [f"{self._define(each.var)}: {self._param(each)}" for each in kernel.params]
        return self._function(
            "kernel",
            kernel,
            params,
            self._options(
                kernel,
                "min_blocks_per_sm",
                "cluster",
                "manages_barriers",
                "has_movable_guards",
                "relaxes_floats",
                "waits_at_entry",
                "is_self_contained",
            ),
        )

    def host(self, host: Host) -> list[str]:
        """The dynamic sizes are the variables that nothing defines."""
        names = [self._define(each.var, each.name) for each in host.arguments]
        tensors = [each.tensor for each in host.arguments if each.tensor]
        extents = [part for each in tensors for part in (*each.shape, *each.strides, each.offset) if part]
        nodes = [node for root in (*extents, host) for node in walk(root)]
        defined = {*self._vars, *(node.var for node in nodes if isinstance(node, (n.Bind, n.Alloc, n.For)))}
        free = dict.fromkeys(node for node in nodes if isinstance(node, n.Var) and node not in defined)
        sizes = [f"{self._define(var)!r}: {self._type(var)}" for var in free]
        options = [f"sizes={{{', '.join(sizes)}}}"] * bool(sizes) + self._options(host, "outputs")
        params = [f"{name}: {self._argument(each, name)}" for name, each in zip(names, host.arguments, strict=True)]
        return self._function("host", host, params, options)

    def _function(self, kind: str, function: Kernel | Host, params: list[str], options: list[str]) -> list[str]:
        name = Names().fresh(function.name)
        options = [f"name={function.name!r}"] * (name != function.name) + options
        decorator = _form(kind, *options).text if options else kind
        return [f"@{decorator}", f"def {name}({', '.join(params)}):", *self._block(function.body)]

    def _define(self, var: n.Var, name: str | None = None) -> str:
        self._vars[var] = self._names.fresh(name or var.name)
        return self._vars[var]

    def _type(self, var: n.Var, *options: str) -> str:
        if var.dtype != HANDLE or not (var.pointee or var.scope or options):
            return str(var.dtype)
        return _form("ptr", var.pointee, repr(var.scope), *options).text

    def _param(self, param: Param) -> str:
        return self._type(param.var, *self._options(param, "restrict", "shape", "readonly", "noalias", "alignment"))

    def _argument(self, argument: Argument, name: str) -> str:
        parts = [self._type(argument.var), repr(argument.type_name)]
        renamed = [f"name={argument.name!r}"] * (name != argument.name)
        if (tensor := argument.tensor) is None:
            return _form("scalar", *parts, *renamed).text
        options = self._options(tensor, "shape", "strides", "offset", "labels", "is_host_mapped", "is_pointer")
        return _form("tensor", *parts, tensor.element_bits, *options, *renamed).text

    def _options(self, owner: Any, *names: str) -> list[str]:
        """The fields that differ from their defaults."""
        defaults = {field.name: field.default for field in dataclasses.fields(owner)}
        return [f"{name}={self._field(value)}" for name in names if (value := getattr(owner, name)) != defaults[name]]

    def _field(self, value: Any) -> str:
        if isinstance(value, tuple):
            return _tuple(map(self._field, value))
        return self._expr(value).text if isinstance(value, n.Expr) else repr(value)

    def _block(self, block: n.Block) -> Iterator[str]:
        with self._names.scope():
            lines = [line for stmt in block for line in self._stmt(stmt)]
        return (f"    {line}" for line in lines or ["pass"])

    def _stmt(self, stmt: n.Stmt) -> Iterator[str]:
        match stmt:
            case n.Bind(var=var):
                value, declared = self._expr(stmt.value), self._declared(stmt)
                yield f"{self._define(var)}{declared and f': {declared}'} = {value}"
            case n.Alloc(var=var):
                initial = [self._expr(stmt.initial)] if stmt.initial else []
                yield f"{self._define(var)} = {_form('alloc', var.pointee, repr(var.scope), stmt.size, *initial)}"
            case n.Store():
                yield f"{self._expr(stmt.buffer)}[{self._expr(stmt.index)}] = {self._expr(stmt.value)}"
            case n.Evaluate():
                yield self._expr(stmt.value).text
            case n.If():
                yield f"if {self._expr(stmt.condition)}:"
                yield from self._block(stmt.then)
                yield from ("else:", *self._block(stmt.otherwise)) if stmt.otherwise else ()
            case n.For():
                bounds = _form("range", *map(self._expr, (stmt.start, stmt.stop, stmt.step)), *self._unroll(stmt))
                with self._names.scope():
                    yield f"for {self._define(stmt.var)} in {bounds}:"
                    yield from self._block(stmt.body)
            case n.While():
                yield f"while {self._expr(stmt.condition)}:"
                yield from self._block(stmt.body)
            case n.Jump():
                yield stmt.kind
            case n.Attr():
                yield _form("attribute", repr(stmt.key), self._expr(stmt.value)).text
            case n.Launch():
                shared = () if is_same(stmt.shared_bytes, n.Const(I32, 0)) else ("shared_bytes",)
                options = self._options(stmt, "grid", "block", *shared, "cooperative", "dependent")
                yield _form("launch", repr(stmt.kernel), *map(self._expr, stmt.args), *options).text

    def _unroll(self, loop: n.For) -> list[str]:
        return [f"unroll={loop.unroll}"] if loop.unroll else []

    def _declared(self, binding: n.Bind) -> str:
        """The variable's type, unless it is that of the value."""
        spelt = self._type(binding.var)
        return "" if spelt == str(binding.value.dtype) else spelt

    def _expr(self, node: n.Expr) -> Code:
        match node:
            case n.Var():
                return Code(self._vars.get(node) or self._define(node))
            case n.Const(dtype=dtype, value=value):
                literal = number(bool(value) if dtype == BOOL else float(value) if dtype.is_float else value)
                return literal if dtype in (I32, F32, BOOL) else _form(str(dtype), literal)
            case n.Text():
                return Code(repr(node.value))
            case n.Binary(op=op):
                a, b = self._expr(node.a), self._expr(node.b)
                code = infix(a, op, b) if op in OPERATORS else _form(op, a, b)
                return self._typed(code, node, usual_type(op, node.a.dtype))
            case n.Cast():
                options = self._options(node, "rounding", "saturate", "random_bits")
                if options or isinstance(node.value, n.Const):
                    return _form("cast", self._expr(node.value), node.dtype, *options)
                return _form(str(node.dtype), self._expr(node.value))
            case n.Not():
                operand = self._expr(node.value).within(Precedence.UNARY)
                code = (
                    Code(f"not {operand}", Precedence.NOT)
                    if node.dtype == BOOL
                    else Code(f"~{operand}", Precedence.UNARY)
                )
                return self._typed(code, node, node.value.dtype)
            case n.Select():
                then, condition = (self._expr(part).within(Precedence.OR) for part in (node.then, node.condition))
                code = Code(f"{then} if {condition} else {self._expr(node.otherwise)}", Precedence.CONDITIONAL)
                return self._typed(code, node, node.then.dtype)
            case n.Load():
                element = "" if node.dtype == usual_element(node.buffer, node.index) else f", {node.dtype}"
                return Code(f"{self._expr(node.buffer)}[{self._expr(node.index)}{element}]")
            case n.Address():
                return _form("address", self._expr(node.load), *self._options(node, "reference"))
            case n.LaunchIndex():
                return _form("launch_index", repr(node.tag))
            case n.Ramp():
                return _form("ramp", self._expr(node.base), self._expr(node.stride), node.dtype)
            case n.Broadcast():
                return _form("broadcast", self._expr(node.value), node.dtype)
            case n.Shuffle():
                return _form("shuffle", self._field(node.vectors), node.indices, node.dtype)
            case n.Let():
                return _form("let", *[self._named(binding) for binding in node.bindings], self._expr(node.body))
            case n.Call():
                return self._call(node)
        raise TypeError(f"{type(node).__name__} has no text form")

    def _typed(self, code: Code, node: n.Expr, usual: DType) -> Code:
        return code if node.dtype == usual else _form("typed", code, node.dtype)

    def _named(self, binding: n.Bind) -> str:
        value, declared = self._expr(binding.value), self._declared(binding)
        return f"{self._define(binding.var)} := {_form('declared', value, declared) if declared else value}"

    def _call(self, call: n.Call) -> Code:
        """The result's type stands in square brackets."""
        result = "" if call.dtype == VOID else f"[{call.dtype}]"
        notes = [f"**{dict(call.annotations)!r}"] * bool(call.annotations)
        if all(map(_can_be_keyword, call.annotations)):
            notes = [f"{key}={value!r}" for key, value in call.annotations.items()]
        arguments = [*map(self._expr, call.args), *self._options(call, "template"), *notes]
        if call.is_extern:
            return _form(f"extern{result}", repr(call.op), *arguments)
        return _form(f"{call.op}{result}", *arguments)
