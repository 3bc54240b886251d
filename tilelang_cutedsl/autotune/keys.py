"""Values, code and arguments as JSON that is the same in every process.

A key chooses a config and never a kernel: the winner is always built for the call at hand. So what a key overlooks can
cost speed, but cannot run the wrong code.
"""

from __future__ import annotations

import argparse
import ast
import bisect
import contextlib
import dis
import enum
import functools
import hashlib
import inspect
import json
import math
import numbers
import re
import sys
import textwrap
import types
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any

Bucket = str | Sequence[int] | Callable[[int], int]
Buckets = Mapping[str | tuple[str, int], Bucket]

_LIBRARIES = frozenset({"cutlass", "numpy", "tilelang", "torch", "tvm", "tvm_ffi", *sys.stdlib_module_names})
"""Their code is known by name. Versions are elsewhere in the key."""
_NAMESPACES = (argparse.Namespace, types.SimpleNamespace)
_DEEPEST = 24
_LONGEST_REPEATED = 1000
_MISSING = object()


def digest(data: Any, length: int = 16) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:length]


def normalize(value: Any) -> Any:
    """Functions count with their code and the constants that they capture."""
    return _Normalizer().visit(value)


def code_only(function: Any) -> Any:
    """For callbacks, whose closures hold counters, caches and tensors that say nothing about the problem."""
    return _Normalizer(captures=False).visit(function)


def code_and_sizes(function: Any) -> str:
    """For a callback that makes inputs: with the numbers and tensors that it reads, but not its counters and caches."""
    sizes = []
    if isinstance(function, types.FunctionType):
        counters = {step.argval for step in dis.get_instructions(function) if step.opname == "STORE_DEREF"}
        captured = dict(_captured(function, _read_code(function.__code__)[1]))
        read = [*(value for name, value in captured.items() if name not in counters), *(function.__defaults__ or ())]
        sizes = [value for value in read if _gives_a_size(value)]
    return digest([code_only(function), normalize(sizes)])


def same(value: Any, stored: Any) -> bool:
    return digest(normalize(value)) == digest(stored)


def arguments(named: Mapping[str, Any], buckets: Buckets | None = None) -> dict[str, Any]:
    """`buckets` names an integer, a tensor (for its first dimension) or a tensor and a dimension."""
    rules: dict[str, dict[int, Bucket]] = {}
    for target, rule in (buckets or {}).items():
        name, dimension = (target, 0) if isinstance(target, str) else target
        if name not in named:
            raise ValueError(f"buckets names {name!r}, but the arguments are {', '.join(named) or 'none'}")
        rules.setdefault(name, {})[dimension] = rule
    return {name: _bucketed(named[name], rules[name]) if name in rules else normalize(named[name]) for name in named}


def bucket_of(size: int, rule: Bucket) -> int:
    """Sizes round up. Those above a list's largest share its last bucket."""
    if callable(rule):
        return int(rule(size))
    if rule == "pow2":
        return 1 << (size - 1).bit_length() if size > 0 else size
    if isinstance(rule, str) or not rule:
        raise ValueError(f'a bucket rule is "pow2", a list of sizes or a function, not {rule!r}')
    bounds = sorted(rule)
    return bounds[min(bisect.bisect_left(bounds, size), len(bounds) - 1)]


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _bucketed(value: Any, rules: Mapping[int, Bucket]) -> Any:
    if not is_tensor(value):
        is_size = isinstance(value, numbers.Integral)
        return f"up to {bucket_of(int(value), rules[0])}" if is_size else normalize(value)
    shape: list[Any] = list(value.shape)
    for dimension, rule in rules.items():
        shape[dimension] = f"up to {bucket_of(value.shape[dimension], rule)}"
    # Strides follow the sizes, so only their order is left.
    order = sorted(range(value.dim()), key=lambda dimension: -value.stride(dimension))
    return f"{_dtype(value)}[{', '.join(map(str, shape))}] order {order}"


def _gives_a_size(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_gives_a_size if isinstance(value, tuple) else is_tensor, value))
    return isinstance(value, numbers.Integral) or is_tensor(value)


def _dtype(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


class _Normalizer:
    def __init__(self, captures: bool = True) -> None:
        self._captures = captures
        self._path: list[int] = []
        self._functions: dict[Any, str] = {}
        self._instances: dict[int, tuple[Any, Any]] = {}

    def visit(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, str):
            return value
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else repr(float(value))
        if id(value) in self._path or len(self._path) > _DEEPEST:
            return "..."
        self._path.append(id(value))
        try:
            return self._compound(value)
        finally:
            self._path.pop()

    def _compound(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, enum.Enum):
            return value.value if isinstance(value.value, str) else f"{kind.__name__}.{value.name}"
        if isinstance(value, str):
            return "".join(value)
        if is_tensor(value):
            return f"{_dtype(value)}{list(value.shape)} strides {list(value.stride())}"
        if isinstance(value, Mapping):
            pairs = ((self.visit(key), self.visit(item)) for key, item in value.items())
            named = {key if isinstance(key, str) else json.dumps(key): item for key, item in pairs}
            return dict(sorted(named.items()))
        if isinstance(value, (list, tuple)):
            return [self.visit(item) for item in value]
        if isinstance(value, Set):
            return sorted((self.visit(item) for item in value), key=digest)
        if isinstance(value, types.ModuleType):
            return f"module {value.__name__}"
        if isinstance(value, functools.partial):
            return self.visit([value.func, value.args, value.keywords])
        if isinstance(value, types.MethodType):
            return self.visit([value.__func__, value.__self__ if self._captures else None])
        if isinstance(value, type):
            return f"class {value.__qualname__}"
        return self._object(value)

    def _object(self, value: Any) -> Any:
        kind = type(value)
        if kind.__module__.startswith("tilelang."):  # Jitted functions and macros, or the tuner around them.
            for inner in ("jit_impl", "func", "orig_func"):
                if callable(wrapped := getattr(value, "__dict__", {}).get(inner)):
                    return self.visit(wrapped)
        if callable(value) and callable(wrapped := inspect.getattr_static(value, "__wrapped__", None)):
            return self.visit(wrapped)
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if kind.__module__ == "numpy" and hasattr(value, "tolist"):
            return self.visit(value.tolist())
        if kind.__name__ in ("Var", "SizeVar") and _is_library(kind.__module__):
            return f"symbol {value.name}"
        if kind.__name__ == "Buffer" and _is_library(kind.__module__):
            return f"buffer {value.dtype}{list(value.shape)}"
        if _has_parts(value) and hasattr(value, "__dict__"):
            return self._instance(value)
        return re.sub(r"( at)? 0x[0-9a-f]{6,}", "", repr(value))

    def _instance(self, value: Any) -> Any:
        """Each is walked once: objects that refer to each other have too many paths between them."""
        if id(value) in self._instances:
            return self._instances[id(value)][1]
        parts = {type(value).__qualname__: self.visit(vars(value)) if self._captures else None}
        self._instances[id(value)] = value, parts if len(json.dumps(parts)) < _LONGEST_REPEATED else digest(parts)
        return parts

    def _function(self, function: types.FunctionType) -> str:
        if _is_library(function.__module__):
            return f"{function.__module__}.{function.__qualname__}"
        if function not in self._functions:
            code, paths = _read_code(function.__code__)
            captured = dict(_captured(function, paths)) if self._captures else {}
            defaults = [function.__defaults__, function.__kwdefaults__] if self._captures else []
            self._functions[function] = f"{function.__name__} {digest([code, self.visit([captured, defaults])])}"
        return self._functions[function]


def _captured(function: types.FunctionType, paths: Sequence[tuple[str, ...]]) -> Iterator[tuple[str, Any]]:
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # Not assigned yet.
            cells[name] = cell.cell_contents
    for name, *attributes in paths:
        value = cells.get(name, function.__globals__.get(name, _MISSING))
        # Only the part that the code reads: a run's settings also hold its rank and its output folder.
        while attributes and (part := _part(value, attributes[0])) is not _MISSING:
            name, value = f"{name}.{attributes.pop(0)}", part
        if value is not _MISSING:
            yield name, value


def _part(value: Any, name: str) -> Any:
    if name.startswith("["):
        return value.get(name[1:-1], _MISSING) if isinstance(value, dict) else _MISSING
    part = inspect.getattr_static(value, name, _MISSING) if _has_parts(value) else _MISSING
    is_method = not isinstance(value, (type, types.ModuleType)) and hasattr(part, "__get__")
    return _MISSING if is_method else part


def _has_parts(value: Any) -> bool:
    if isinstance(value, types.ModuleType):
        return not _is_library(value.__name__)
    kind = value if isinstance(value, type) else type(value)
    return kind in _NAMESPACES or not _is_library(kind.__module__)


@functools.lru_cache(maxsize=256)
def _read_code(code: types.CodeType) -> tuple[str, list[tuple[str, ...]]]:
    """The code without comments or layout, and the dotted names that it takes from outside.

    The source comes first, since bytecode drops the annotations that give an eager kernel's shapes.
    """
    try:
        node = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
    except (OSError, SyntaxError, TypeError, IndexError):
        node = None
    if code.co_name == "<lambda>" or not isinstance(node, ast.FunctionDef):
        parts = list(_nested(code))
        text = [(each.co_code.hex(), each.co_names, normalize(_constants(each))) for each in parts]
        return repr(text), [(name,) for each in parts for name in (*each.co_names, *each.co_freevars)]
    node.decorator_list = []
    nodes = list(ast.walk(node))
    bound = {each.id for each in nodes if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load)}
    bound |= {each.arg for each in nodes if isinstance(each, ast.arg)}
    bound |= {each.name for each in nodes if isinstance(each, ast.FunctionDef)}
    inner = {id(each.value) for each in nodes if isinstance(each, (ast.Attribute, ast.Subscript)) and _step(each)}
    paths = {_dotted(each) for each in nodes if id(each) not in inner}
    return ast.unparse(node), sorted(path for path in paths if path and path[0] not in bound - {*code.co_freevars})


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _constants(code: types.CodeType) -> list[Any]:
    return [constant for constant in code.co_consts if not isinstance(constant, types.CodeType)]


def _dotted(node: ast.AST) -> tuple[str, ...]:
    if isinstance(node, (ast.Attribute, ast.Subscript)) and (step := _step(node)):
        return (*owner, step) if (owner := _dotted(node.value)) else ()
    return (node.id,) if isinstance(node, ast.Name) else ()


def _step(node: ast.Attribute | ast.Subscript) -> str | None:
    if isinstance(node, ast.Attribute):
        return node.attr
    key = node.slice.value if isinstance(node.slice, ast.Constant) else None
    return f"[{key}]" if isinstance(key, str) else None
