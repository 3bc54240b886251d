"""Turn a kernel's Python `if`, `for` and `while` into device control flow.

This stands in for the DSL's preprocessor, which refuses `break`, `continue` and `return`, evaluates both sides of
`and`, and takes time quadratic in the depth of nesting. Each construct becomes straight-line calls into `control`.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

from tilelang_cutedsl.device.core import control, interop, trace
from tilelang_cutedsl.device.core.values import boolean

_CONTROL = "__control"


def kernel_body(target: trace.Target) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Mark the function under `@cute.kernel(preprocess=False)`.

    Every `if`, `while`, `and`, `or`, `not` and conditional expression in it runs on the device, and so does a `for`
    over `tl.loop`. A name is bound once; a value that changes lives in a `tl.variable`.
    """

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        staged = _stage(function)

        def body(*arguments: Any) -> None:
            with trace.tracing(target):
                staged(*(a.enter() if isinstance(a, interop.Argument) else a for a in arguments))

        # The DSL strips wrappers by following __wrapped__, so only the name and the signature are passed on.
        functools.update_wrapper(body, function)
        body.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
        body.staged = staged  # type: ignore[attr-defined]
        del body.__wrapped__  # type: ignore[attr-defined]
        return body

    return decorate


def _stage(function: Callable[..., None]) -> Callable[..., None]:
    lines, first_line = inspect.getsourcelines(function)
    # Blank lines in front keep the line numbers, at less cost than renumbering the tree.
    module = ast.parse("\n" * (first_line - 1) + textwrap.dedent("".join(lines)))
    definition = module.body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.decorator_list = []
    stager = _Stager(function.__code__.co_filename, {argument.arg for argument in definition.args.args})
    definition.body = stager.block(definition.body)
    function.__globals__[_CONTROL] = _Runtime
    namespace: dict[str, Any] = {}
    exec(compile(module, function.__code__.co_filename, "exec"), function.__globals__, namespace)
    return namespace[definition.name]


class _Runtime:
    """What staged code calls."""

    Branch, For, While = control.Branch, control.For, control.While
    break_loop, continue_loop, thread_return = control.break_loop, control.continue_loop, control.thread_return
    begin_if, truth = control.begin_if, boolean

    @staticmethod
    def negate(value: Any) -> Any:
        return ~boolean(value)


def _at(node: ast.AST) -> dict[str, Any]:
    return {key: getattr(node, key) for key in ("lineno", "col_offset", "end_lineno", "end_col_offset")}


def _call(at: dict[str, Any], owner: str | ast.expr, method: str, *args: ast.expr, keywords: Any = ()) -> ast.Call:
    owner = ast.Name(owner, ast.Load(), **at) if isinstance(owner, str) else owner
    return ast.Call(ast.Attribute(owner, method, ast.Load(), **at), list(args), list(keywords), **at)


def _do(at: dict[str, Any], owner: str, method: str, *args: ast.expr) -> ast.stmt:
    return ast.Expr(_call(at, owner, method, *args), **at)


def _assign(at: dict[str, Any], name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store(), **at)], value, **at)


class _Stager(ast.NodeTransformer):
    def __init__(self, filename: str, parameters: set[str]) -> None:
        self._filename = filename
        self._scopes = [parameters]

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        """The names bound in a block, or in a loop's header, are free again after it."""
        self._scopes.append(set())
        yield
        self._scopes.pop()

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        staged: list[ast.stmt] = []
        with self._scope():
            for statement in statements:
                result = self.visit(statement)
                staged += result if isinstance(result, list) else [result]
        return staged

    def _handle(self) -> str:
        return f"__flow_{len(self._scopes)}"

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if isinstance(node.ctx, ast.Store):
            # The body of a loop or branch is traced once, so a new binding could not carry a value out of it.
            if any(node.id in scope for scope in self._scopes[:-1]):
                message = f"{node.id!r} is bound again inside a branch or loop; keep it in a tl.variable"
                raise SyntaxError(message, (self._filename, node.lineno, node.col_offset + 1, None))
            self._scopes[-1].add(node.id)
        return node

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        at, handle = _at(node), self._handle()
        staged = [_assign(at, handle, _call(at, _CONTROL, "begin_if", self.visit(node.test))), *self.block(node.body)]
        if node.orelse:
            staged += [_do(at, handle, "otherwise"), *self.block(node.orelse)]
        return [*staged, _do(at, handle, "end")]

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        at, handle = _at(node), self._handle()
        with self._scope():
            head = [_assign(at, handle, _call(at, _CONTROL, "While")), _do(at, handle, "test", self.visit(node.test))]
            return [*head, *self.block(node.body), _do(at, handle, "end")]

    def visit_For(self, node: ast.For) -> Any:
        match node:
            case ast.For(target=ast.Name(id=name), iter=ast.Call(func=ast.Attribute(attr="loop")) as bounds):
                at, handle = _at(node), self._handle()
                index = _assign(at, name, ast.Attribute(ast.Name(handle, ast.Load(), **at), "index", ast.Load(), **at))
                with self._scope():
                    begin = _call(at, _CONTROL, "For", *map(self.visit, bounds.args), keywords=bounds.keywords)
                    return [_assign(at, handle, begin), *self.block([index, *node.body]), _do(at, handle, "end")]
        if any(isinstance(inner, (ast.Break, ast.Continue)) for inner in ast.walk(node)):
            raise SyntaxError("break and continue need a loop over tl.loop", (self._filename, node.lineno, 1, None))
        return self.generic_visit(node)

    def visit_Break(self, node: ast.Break) -> ast.stmt:
        return _do(_at(node), _CONTROL, "break_loop")

    def visit_Continue(self, node: ast.Continue) -> ast.stmt:
        return _do(_at(node), _CONTROL, "continue_loop")

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        if node.value is not None:
            raise SyntaxError("a kernel returns no value", (self._filename, node.lineno, 1, None))
        return _do(_at(node), _CONTROL, "thread_return")

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        return self._choose(node, self.visit(node.test), self.visit(node.body), self.visit(node.orelse))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        at, is_and = _at(node), isinstance(node.op, ast.And)
        result, *rest = (_call(at, _CONTROL, "truth", self.visit(value)) for value in node.values)
        for operand in rest:
            decided = ast.Constant(not is_and, **at)
            result = self._choose(node, result, *((operand, decided) if is_and else (decided, operand)))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return _call(_at(node), _CONTROL, "negate", self.visit(node.operand))
        return self.generic_visit(node)

    @staticmethod
    def _choose(node: ast.expr, condition: ast.expr, then: ast.expr, otherwise: ast.expr) -> ast.Call:
        at = _at(node)
        return _call(at, _call(at, _call(at, _CONTROL, "Branch", condition), "otherwise", then), "end", otherwise)
