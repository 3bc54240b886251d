"""Lets a test run without an assertion about another backend's text, so that its later checks are made."""

from __future__ import annotations

import ast
import inspect
import linecache
import traceback
from types import CodeType, FunctionType
from typing import NamedTuple


class Place(NamedTuple):
    function: FunctionType
    line: int


def place_of(error: BaseException) -> Place | None:
    """Where it was raised, if that is in a function at the top of a module."""
    *_, (frame, line) = traceback.walk_tb(error.__traceback__)
    function = inspect.unwrap(frame.f_globals.get(frame.f_code.co_name))
    return Place(function, line) if getattr(function, "__code__", None) is frame.f_code else None


class Dropped:
    """Changes functions in memory, until the `with` block ends."""

    def __init__(self) -> None:
        self._originals: dict[FunctionType, CodeType] = {}
        self._places: set[Place] = set()

    def __enter__(self) -> Dropped:
        return self

    def __exit__(self, *_: object) -> None:
        for function, code in self._originals.items():
            function.__code__ = code

    def add(self, place: Place | None) -> bool:
        """Whether an `assert` stood there."""
        if place is None or place in self._places:
            return False
        self._places.add(place)
        original = self._originals.setdefault(place.function, place.function.__code__)
        module = ast.parse("".join(linecache.getlines(original.co_filename)))
        asserts = [node for node in ast.walk(module) if isinstance(node, ast.Assert)]
        if not any(_covers(node, place.line) for node in asserts):
            return False
        for node in asserts:
            if any(_covers(node, line) for function, line in self._places if function is place.function):
                node.test = ast.copy_location(ast.Constant(True), node.test)
        constants = compile(module, original.co_filename, "exec", dont_inherit=True).co_consts
        by_line = {code.co_firstlineno: code for code in constants if getattr(code, "co_name", "") == original.co_name}
        place.function.__code__ = by_line[original.co_firstlineno]
        return True


def _covers(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)
