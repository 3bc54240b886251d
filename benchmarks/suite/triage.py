"""Tells apart the failures that only say that the backend is not the CUDA one."""

from __future__ import annotations

import ast
import linecache
import re
import traceback
from pathlib import Path
from types import FrameType
from typing import Any

_SOURCE_TEXT = re.compile(r"__global__|cute\.(kernel|jit)|import cutlass|TVMFFIAny|param_sizes")
_SOURCE_ACCESS = re.compile(r"(get_)?(kernel|host|device_kernel)_source|inspect_source")
_ADAPTER_ACCESS = re.compile(r"adapter|artifact|rt_mod|execution_backend|libpath|lib_generator")
_ERRORS_OF_SEARCHING = (AssertionError, AttributeError, LookupError, StopIteration, TypeError, ValueError)


def subject(error: BaseException, root: Path) -> str | None:
    """ "cuda-source" or "adapter" if the statement that failed, in the suite under `root`, examines just that."""
    frames = list(traceback.walk_tb(error.__traceback__))
    frame, line = frames[-1]
    if isinstance(error, KeyError):  # TVM's containers raise it from their own frames
        frame, line = next((each for each in frames[::-1] if _is_under(each[0], root)), frames[-1])
    # An error raised inside the backend is a real failure, even on a line that asks for the source.
    if not isinstance(error, _ERRORS_OF_SEARCHING) or not _is_under(frame, root):
        return None
    scope, statement = _locate(frame, line)
    examined = statement.test if isinstance(statement, ast.Assert) else statement
    if examined is None or any(_is_array(frame.f_locals.get(name)) for name in _names(examined)):
        return None
    if _derives_from(examined, scope, _SOURCE_ACCESS, _source_variables(frame, [outer for outer, _ in frames])):
        return "cuda-source"
    return "adapter" if _derives_from(examined, scope, _ADAPTER_ACCESS, set()) else None


def _is_under(frame: FrameType, root: Path) -> bool:
    return Path(frame.f_code.co_filename).is_relative_to(root)


def _locate(frame: FrameType, line: int) -> tuple[ast.AST, ast.AST | None]:
    """The innermost function around a line, and the innermost simple statement."""
    scope: ast.AST = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    statement = None
    for node in ast.walk(scope):  # outer nodes come first
        if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or node.lineno):
            if isinstance(node, ast.FunctionDef):
                scope = node
            statement = None if hasattr(node, "body") else node
    return scope, statement


def _source_variables(frame: FrameType, stack: list[FrameType]) -> set[str]:
    """Locals that hold a kernel's source, or a piece of one that a caller holds."""
    texts = [value for outer in stack for value in list(outer.f_locals.values()) if isinstance(value, str)]
    sources = [text for text in texts if _SOURCE_TEXT.search(text)]
    return {
        name
        for name, value in frame.f_locals.items()
        if isinstance(value, str) and len(value) > 30 and any(value in source for source in sources)
    }


def _derives_from(examined: ast.AST, scope: ast.AST, access: re.Pattern[str], derived: set[str]) -> bool:
    def is_derived(node: ast.AST) -> bool:
        attributes = (part.attr for part in ast.walk(node) if isinstance(part, ast.Attribute))
        return bool(_names(node) & derived) or any(map(access.fullmatch, attributes))

    bindings = [(target, n.value) for n in ast.walk(scope) if isinstance(n, ast.Assign) for target in n.targets]
    bindings += [(n.target, n.iter) for n in ast.walk(scope) if isinstance(n, ast.For)]
    while grown := {name for target, value in bindings if is_derived(value) for name in _names(target)} - derived:
        derived = derived | grown
    return is_derived(examined)


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__dlpack__")
