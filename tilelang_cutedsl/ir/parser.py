"""Reads the text form that `printer.py` writes. The text is parsed, and never run."""

from __future__ import annotations

import ast
import contextlib
from collections import ChainMap
from collections.abc import Iterator
from typing import Any

from tilelang_cutedsl.errors import Location
from tilelang_cutedsl.ir import nodes as n
from tilelang_cutedsl.ir.module import Argument, Host, Kernel, Module, Param, Tensor
from tilelang_cutedsl.ir.printer import usual_element, usual_type
from tilelang_cutedsl.support import dtypes
from tilelang_cutedsl.support.dtypes import BOOL, F32, HANDLE, I32, VOID, DType

_OPERATORS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%"},  # noqa: PIE800
    **{ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>"},  # noqa: PIE800
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},  # noqa: PIE800
    ast.And: "and",
    ast.Or: "or",
}
_JUMPS: dict[type, Any] = {ast.Break: "break", ast.Continue: "continue", ast.Return: "return"}
_EXPRESSION_FIELDS = ("random_bits", "offset", "shared_bytes")
_EXPRESSION_LISTS = ("grid", "block", "strides")


def parse(text: str, file: str = "<ir>") -> Module:
    """Each statement's location is its line in `text`. A fault in the text is a SyntaxError."""
    kernels, host, imported = [], Host("main"), ""
    for node in ast.parse(text, file).body:
        reader = _Parser(file)
        with reader.blaming(node):
            match node:
                case ast.FunctionDef(decorator_list=[decorator]) if _callee(decorator) == "kernel":
                    kernels.append(reader.kernel(node))
                case ast.FunctionDef(decorator_list=[decorator]) if _callee(decorator) == "host":
                    host = reader.host(node)
                case ast.Expr(ast.Call(ast.Name("imported_source"), [ast.Constant(str(source))])):
                    imported = source
                case _:
                    raise reader.fault(node, "expected a @kernel, a @host or imported_source(...)")
    return Module(host, tuple(kernels), imported)


def _callee(node: ast.expr) -> str:
    return ast.unparse(node.func if isinstance(node, ast.Call) else node)


def _keywords(node: ast.expr) -> dict[str, ast.expr]:
    return {each.arg: each.value for each in node.keywords if each.arg} if isinstance(node, ast.Call) else {}


def _number(node: ast.expr) -> int | float | None:
    match node:
        case ast.Constant(int() | float() as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
            return -value
        case ast.Call(ast.Name("float"), [ast.Constant(str(name))]):
            return float(name)
    return None


def _binary(op: str, a: n.Expr, b: n.Expr) -> n.Expr:
    return n.Binary(usual_type(op, a.dtype), op, a, b)


class _Parser:
    def __init__(self, file: str) -> None:
        self._file = file
        self._vars: ChainMap[str, n.Var] = ChainMap()

    def fault(self, node: Any, message: str) -> SyntaxError:
        return SyntaxError(f"{message}: {ast.unparse(node).splitlines()[0]}", (self._file, node.lineno, 1, None))

    @contextlib.contextmanager
    def blaming(self, node: ast.stmt) -> Iterator[None]:
        """For the forms whose parts are missing, unknown or of the wrong kind."""
        try:
            yield
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise self.fault(node, f"malformed ({error})") from None

    def kernel(self, function: ast.FunctionDef) -> Kernel:
        params = [
            Param(self._define(each.arg, each.annotation), **self._fields(each.annotation))
            for each in function.args.args
        ]
        options = {"name": function.name, **self._fields(function.decorator_list[0])}
        return Kernel(params=tuple(params), body=self._block(function.body), **options)

    def host(self, function: ast.FunctionDef) -> Host:
        (decorator,) = function.decorator_list
        if isinstance(sizes := _keywords(decorator).get("sizes"), ast.Dict):
            for name, declared in zip(sizes.keys, sizes.values, strict=True):
                self._define(ast.literal_eval(name or ""), declared)
        declarations: list[Any] = function.args.args
        for each in declarations:
            self._define(each.arg, each.annotation.args[0])
        arguments = tuple(self._argument(each.arg, each.annotation) for each in declarations)
        options = {"name": function.name, **self._fields(decorator, "sizes")}
        return Host(arguments=arguments, body=self._block(function.body), **options)

    def _argument(self, name: str, declared: ast.Call) -> Argument:
        type_name, *bits = map(ast.literal_eval, declared.args[1:])
        options = self._fields(declared, "shape")
        shown = options.pop("name", name)
        if shape := _keywords(declared).get("shape"):
            options["shape"] = self._list(shape)
        return Argument(self._vars[name], shown, type_name, Tensor(*bits, **options) if bits else None)

    def _fields(self, node: Any, *skipped: str) -> dict[str, Any]:
        readers = {**dict.fromkeys(_EXPRESSION_FIELDS, self._expr), **dict.fromkeys(_EXPRESSION_LISTS, self._list)}
        given = ((name, value) for name, value in _keywords(node).items() if name not in skipped)
        return {name: readers.get(name, ast.literal_eval)(value) for name, value in given}

    def _list(self, node: Any) -> tuple[n.Expr, ...]:
        return tuple(map(self._expr, node.elts))

    def _type(self, node: Any) -> DType:
        if not isinstance(node, ast.Name) or (dtype := dtypes.named(node.id)) is None:
            raise self.fault(node, "expected a type")
        return dtype

    def _define(self, name: str, declared: Any) -> n.Var:
        if isinstance(declared, ast.Call):
            pointee, scope = declared.args[:2]
            element = None if isinstance(pointee, ast.Constant) else self._type(pointee)
            self._vars[name] = n.Var(HANDLE, name, element, ast.literal_eval(scope))
        else:
            self._vars[name] = n.Var(declared if isinstance(declared, DType) else self._type(declared), name)
        return self._vars[name]

    def _bind(self, name: str, source: ast.expr, declared: ast.expr | None, at: Location | None = None) -> n.Bind:
        value = self._expr(source)
        return n.Bind(self._define(name, declared or value.dtype), value, location=at)

    def _block(self, body: list[ast.stmt]) -> n.Block:
        self._vars = self._vars.new_child()
        block = []
        for node in body:
            with self.blaming(node):
                block += [] if isinstance(node, ast.Pass) else [self._stmt(node)]
        self._vars = self._vars.parents
        return tuple(block)

    def _stmt(self, node: ast.stmt) -> n.Stmt:
        at = Location(self._file, node.lineno)
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name("alloc"), [_, _, size, *initial]) as declared):
                value = self._expr(initial[0]) if initial else None
                return n.Alloc(self._define(name, declared), ast.literal_eval(size), value, location=at)
            case ast.Assign([ast.Name(name)], source):
                return self._bind(name, source, None, at)
            case ast.AnnAssign(ast.Name(name), annotation, ast.expr() as source):
                return self._bind(name, source, annotation, at)
            case ast.Assign([ast.Subscript(buffer, index)], source):
                return n.Store(self._var(buffer), self._expr(index), self._expr(source), location=at)
            case ast.If(test, then, otherwise):
                return n.If(self._expr(test), self._block(then), self._block(otherwise), location=at)
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [_, _, _] as bounds) as header, body, []):
                start, stop, step = map(self._expr, bounds)
                self._vars = self._vars.new_child()
                counter = self._define(name, start.dtype)
                loop = n.For(counter, start, stop, step, self._block(body), **self._fields(header), location=at)
                self._vars = self._vars.parents
                return loop
            case ast.While(test, body, []):
                return n.While(self._expr(test), self._block(body), location=at)
            case ast.Break() | ast.Continue() | ast.Return(None):
                return n.Jump(_JUMPS[type(node)], location=at)
            case ast.Expr(ast.Call(ast.Name("attribute"), [key, source])):
                return n.Attr(ast.literal_eval(key), self._expr(source), location=at)
            case ast.Expr(ast.Call(ast.Name("launch"), [kernel, *args]) as launch):
                return n.Launch(
                    ast.literal_eval(kernel), (*map(self._expr, args),), **self._fields(launch), location=at
                )
            case ast.Expr(source):
                return n.Evaluate(self._expr(source), location=at)
        raise self.fault(node, "not a statement of the IR")

    def _var(self, node: ast.expr) -> n.Var:
        if not isinstance(node, ast.Name) or node.id not in self._vars:
            raise self.fault(node, "not a variable that is defined here")
        return self._vars[node.id]

    def _expr(self, node: ast.expr) -> n.Expr:
        if (value := _number(node)) is not None:
            return n.Const(BOOL if isinstance(value, bool) else I32 if isinstance(value, int) else F32, value)
        match node:
            case ast.Name():
                return self._var(node)
            case ast.Constant(str(text)):
                return n.Text(HANDLE, text)
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in _OPERATORS:
                return _binary(_OPERATORS[type(op)], self._expr(a), self._expr(b))
            case ast.BoolOp(connective, [first, *rest]):
                result = self._expr(first)
                for operand in rest:
                    result = _binary(_OPERATORS[type(connective)], result, self._expr(operand))
                return result
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                negated = self._expr(operand)
                return n.Not(negated.dtype, negated)
            case ast.IfExp(test, chosen, otherwise):
                then = self._expr(chosen)
                return n.Select(then.dtype, self._expr(test), then, self._expr(otherwise))
            case ast.Subscript(name, ast.Tuple([position, element])):
                return n.Load(self._type(element), self._var(name), self._expr(position))
            case ast.Subscript(name, position):
                buffer, index = self._var(name), self._expr(position)
                if dtype := usual_element(buffer, index):
                    return n.Load(dtype, buffer, index)
            case ast.Call(ast.Name(form)) if form != "extern":
                return self._form(form, node)
            case ast.Call():
                return self._call(node)
        raise self.fault(node, "not an expression of the IR")

    def _form(self, form: str, node: ast.Call) -> n.Expr:
        match form, node.args:
            case "min" | "max" | "div" | "rem", [a, b]:
                return _binary(form, self._expr(a), self._expr(b))
            case "cast", [value, dtype]:
                return n.Cast(self._type(dtype), self._expr(value), **self._fields(node))
            case "typed", [value, dtype]:
                inner = self._expr(value)
                return type(inner)(**{**vars(inner), "dtype": self._type(dtype)})
            case "address", [element] if isinstance(load := self._expr(element), n.Load):
                return n.Address(HANDLE, load.buffer, load.index, load.dtype, **self._fields(node))
            case "launch_index", [tag]:
                return n.LaunchIndex(I32, ast.literal_eval(tag))
            case "ramp", [base, stride, dtype]:
                return n.Ramp(self._type(dtype), self._expr(base), self._expr(stride))
            case "broadcast", [value, dtype]:
                return n.Broadcast(self._type(dtype), self._expr(value))
            case "shuffle", [vectors, indices, dtype]:
                return n.Shuffle(self._type(dtype), self._list(vectors), ast.literal_eval(indices))
            case "let", [*named, last]:
                bindings, body = tuple(map(self._named, named)), self._expr(last)
                return n.Let(body.dtype, bindings, body)
            case _, [value]:
                to, literal = self._type(node.func), _number(value)
                return n.Cast(to, self._expr(value)) if literal is None else n.Const(to, literal)
        raise self.fault(node, "not an expression of the IR")

    def _named(self, node: ast.expr) -> n.Bind:
        match node:
            case ast.NamedExpr(ast.Name(name), ast.Call(ast.Name("declared"), [source, declared])):
                return self._bind(name, source, declared)
            case ast.NamedExpr(ast.Name(name), source):
                return self._bind(name, source, None)
        raise self.fault(node, "expected `name := value`")

    def _call(self, node: ast.Call) -> n.Call:
        typed = node.func if isinstance(node.func, ast.Subscript) else None
        callee, dtype = (typed.value, self._type(typed.slice)) if typed else (node.func, VOID)
        notes = {name: ast.literal_eval(value) for name, value in _keywords(node).items()}
        template = notes.pop("template", ())
        notes.update(*(ast.literal_eval(each.value) for each in node.keywords if each.arg is None))
        op, args = ast.unparse(callee), node.args
        if is_extern := op == "extern":
            op, args = ast.literal_eval(args[0]), args[1:]
        return n.Call(dtype, op, tuple(map(self._expr, args)), is_extern, notes, template)
