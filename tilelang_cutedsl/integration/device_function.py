"""Lets a TileLang kernel call a `@cute.jit` function.

The call carries the function as source text, with all that it refers to. So the program alone says what to compile: its
cache key follows every edit, and a worker needs nothing from the user's process.
"""

from __future__ import annotations

import ast
import inspect
import math
import symtable
import sys
import textwrap
from collections import ChainMap
from collections.abc import Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

from tilelang_cutedsl.compat.tilelang.language import T
from tilelang_cutedsl.compat.tvm import tirx
from tilelang_cutedsl.errors import Location, UnsupportedError
from tilelang_cutedsl.support import dtypes

_DECORATOR = ("tilelang_cutedsl", "device_function")
# Their versions are part of every cache key, or as good as fixed.
_KNOWN_PACKAGES = frozenset(("cutlass", *sys.stdlib_module_names))
_RESULTS = {scalar.tir_name: scalar.tir_name for scalar in dtypes.SCALARS if scalar.bits} | {"boolean": "bool"}


class DeviceFunction:
    def __init__(self, function: Any, names: Mapping[str, Any]) -> None:
        """`names` are those around the definition; a closure does not keep the ones that only its header uses."""
        self.function, self.names = inspect.unwrap(function), names
        if not isinstance(self.function, FunctionType) or not self.function.__name__.isidentifier():
            raise TypeError(f"device_function takes a function made by `def` and `@cute.jit`, not {function!r}")

    def __call__(self, *arguments: Any) -> Any:
        name, module = self.function.__name__, _Module()
        inspect.signature(self.function).bind(*arguments)
        module.define(name, self, self.function, {})
        operands = (T.access_ptr(each, "rw") if isinstance(each, tirx.Buffer) else each for each in arguments)
        return T.call_extern(self._result(), f"cute_jit<{name}>", name, module.text(), *operands)

    def _result(self) -> str:
        result = self.function.__annotations__.get("return")
        if isinstance(result, str):
            result = eval(result, {}, _scope(self.function, self.names))
        name = "void" if result is None else _RESULTS.get(getattr(result, "__name__", "").lower())
        if name is None:
            reason = f"it must return one number, such as cutlass.Float32, or nothing, not {result!r}"
            raise _refusal(self.function, reason)
        return name


def _scope(function: FunctionType, names: Mapping[str, Any]) -> Mapping[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return ChainMap({name: cell.cell_contents for name, cell in cells}, dict(names), function.__globals__)


def _outer(function: FunctionType) -> tuple[str, str]:
    return function.__module__, function.__qualname__.rpartition(".")[0]


def _refusal(function: FunctionType, reason: str) -> UnsupportedError:
    location = Location(function.__code__.co_filename, function.__code__.co_firstlineno)
    return UnsupportedError(f"`{function.__name__}` cannot be a device function: {reason}", location)


class _Module:
    """Python source that rebuilds a function and whatever it names."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._imports: list[str] = []
        self._constants: list[str] = []
        self._functions: list[str] = []

    def text(self) -> str:
        sections = ("\n".join(sorted(self._imports)), "\n".join(self._constants), *self._functions)
        return "\n" + "\n\n".join(filter(None, sections)) + "\n"

    def define(self, name: str, value: Any, user: FunctionType, names: Mapping[str, Any]) -> None:
        """Bind `name`, which the function `user` refers to, with `names` around that function."""
        if isinstance(value, DeviceFunction):
            value, names = value.function, value.names
        elif callable(value) and not _is_known(getattr(value, "__module__", None)):
            value = inspect.unwrap(value)
            is_neighbour = isinstance(value, FunctionType) and _outer(value) == _outer(user)
            names = names if is_neighbour else {}
        if name in self._values:
            earlier = self._values[name]
            if earlier is not value and (_literal(value) is None or _literal(value) != _literal(earlier)):
                raise _refusal(user, f"it and a function that it works with mean different things by `{name}`")
            return
        self._values[name] = value
        if statement := _import(name, value):
            self._imports.append(statement)
        elif literal := _literal(value):
            self._constants.append(f"{name} = {literal}")
        elif isinstance(value, FunctionType) and value.__name__ == name:
            self._function(value, names)
        elif isinstance(value, FunctionType) and value.__name__.isidentifier():
            self.define(value.__name__, DeviceFunction(value, names), user, names)
            self._functions.append(f"{name} = {value.__name__}")
        else:
            raise _refusal(
                user,
                f"it uses `{name}`, a {type(value).__name__}. It may use numbers, strings, tuples of them, functions "
                "imported by name, CuTeDSL and the standard library",
            )

    def _function(self, function: FunctionType, names: Mapping[str, Any]) -> None:
        try:
            lines = textwrap.dedent(inspect.getsource(function)).splitlines()
        except OSError:
            raise _refusal(function, "Python has no source for it; define it in a file or a notebook") from None
        scope, definition = _scope(function, names), ast.parse("\n".join(lines)).body[0]
        assert isinstance(definition, ast.FunctionDef)
        for decorator in reversed(definition.decorator_list):
            if _is_our_decorator(_resolve(decorator, scope)):
                del lines[decorator.lineno - 1 : decorator.end_lineno]
        source = "\n".join(lines)
        for used in sorted(set(_free_names(symtable.symtable(source, "<device function>", "exec")))):
            if used in scope:
                self.define(used, scope[used], function, names)
        self._functions.append(source)


def _is_our_decorator(value: Any) -> bool:
    return isinstance(value, FunctionType) and (value.__module__, value.__name__) == _DECORATOR


def _is_known(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _KNOWN_PACKAGES


def _import(name: str, value: Any) -> str | None:
    if isinstance(value, ModuleType):
        statement, original = f"import {value.__name__}", value.__name__
        module = original
    else:
        module, original = getattr(value, "__module__", ""), getattr(value, "__name__", "")
        if getattr(sys.modules.get(module), original, None) is not value or value is None:
            return None
        statement = f"from {module} import {original}"
    return (statement if original == name else f"{statement} as {name}") if _is_known(module) else None


def _literal(value: Any) -> str | None:
    if type(value) is float and not math.isfinite(value):
        return f"float('{value}')"
    if type(value) in (tuple, list):
        items = [_literal(item) for item in value]
        text = "".join(f"{item}, " for item in items).rstrip()
        return None if None in items else f"({text})" if type(value) is tuple else f"[{text}]"
    return repr(value) if value is None or type(value) in (bool, int, float, str) else None


def _resolve(node: ast.expr, scope: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Attribute):
        return getattr(_resolve(node.value, scope), node.attr, None)
    return scope.get(node.id) if isinstance(node, ast.Name) else None


def _free_names(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced())
    for child in table.get_children():
        yield from _free_names(child)
