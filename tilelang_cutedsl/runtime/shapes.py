"""The shapes of a program's outputs, worked out in Python so that they may be symbolic."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch

from tilelang_cutedsl.errors import UnsupportedError


def _truncating_division(a: Any, b: Any) -> Any:
    quotient = abs(a) // abs(b)
    return quotient if (a < 0) == (b < 0) else -quotient


_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "eq", "ne", "lt", "le", "xor")},
    **dict.fromkeys(("min", "umin"), torch.sym_min),
    **dict.fromkeys(("max", "umax"), torch.sym_max),
    **dict.fromkeys(("floormod", "umod"), operator.mod),
    **dict.fromkeys(("shr", "ushr"), operator.rshift),
    # A size that a cast would change is a mistake, and checking for it would add a guard.
    **dict.fromkeys(("sext", "zext"), lambda value, bits: value),
    "udiv": operator.floordiv,
    "div": _truncating_division,
    "mod": lambda a, b: a - b * _truncating_division(a, b),
    "ult": operator.lt,
    "ule": operator.le,
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,
}


class Shapes:
    """`arguments` maps the index of each input parameter to its value."""

    def __init__(self, plan: Mapping[str, Any], arguments: Mapping[int, Any]) -> None:
        self._plan = plan
        self._arguments = arguments

    def of_output(self, index: int) -> list[Any]:
        """As torch sees it: a sub-byte type is packed along the last dimension."""
        param = self._plan["params"][index]
        shape = [self._evaluate(size) for size in param["shape"]]
        return shape if param["pack"] == 1 else [*shape[:-1], shape[-1] // param["pack"]]

    def _evaluate(self, expr: Any) -> Any:
        match expr:
            case int():
                return expr
            case ["var", slot]:
                return self._evaluate(self._plan["symbols"][slot]["value"])
            case ["arg", index]:
                return self._arguments[index]
            case ["given", index]:
                return self._arguments[index] is not None
            case ["size" | "stride" as field, index, dim]:
                return self._extent(field, index, dim)
            case ["select", test, chosen, otherwise]:
                return self._evaluate(chosen if self._evaluate(test) else otherwise)
            case [name, *operands] if name in _OPERATORS:
                return _OPERATORS[name](*map(self._evaluate, operands))
        raise UnsupportedError(f"{self._plan['name']}: an output's size uses {expr[0]!r}, which torch cannot trace")

    def _extent(self, field: str, index: int, dim: int) -> Any:
        tensor, pack = self._arguments[index], self._plan["params"][index]["pack"]
        if tensor is None:
            return 0
        last = dim == tensor.dim() - 1
        if field == "size":
            return tensor.size(dim) * (pack if last else 1)
        return tensor.stride(dim) * (1 if last else pack)
