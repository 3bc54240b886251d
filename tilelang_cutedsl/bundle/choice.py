"""The kernel that a tuned function chose for one call, and which other calls it serves."""

from __future__ import annotations

import dataclasses
import enum
import json
import math
import numbers
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Choice:
    """Stored as JSON. Values are spelt by `spell`, and a lazy function's kernel has the inputs "#0", "#1" and so on."""

    function: str
    code: str
    """A digest that tells functions of one name apart."""
    arch: str
    kernel: list[str]
    """The keys that it may go by."""
    positional: list[str]
    """The names of a call's positional arguments."""
    inputs: list[str]
    """The kernel's arguments."""
    preset: dict[str, Any]
    """For the inputs that a call leaves out: defaults, and scalars of the config."""
    constants: dict[str, str]
    """The compile-time arguments."""
    optional: list[str]
    """The constants that a call may leave out."""
    config: dict[str, str]
    sizes: dict[str, list[list[int]]]
    """For each dimension of a tensor, or an integer: its bucket's least size, the call's, and the greatest."""
    exact: dict[str, str]
    """The inputs that the user's callbacks looked at. Nothing says that they would allow this config for others."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if type(getattr(self, field.name)).__name__ != str(field.type).partition("[")[0]:
                raise TypeError(f"a tuned function's {field.name!r} has the wrong type")

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Choice:
        return cls(**{field.name: data[field.name] for field in dataclasses.fields(cls)})

    @property
    def problem(self) -> str:
        """A later choice for the same one takes this one's place."""
        return json.dumps([self.function, self.code, self.arch, self.constants, self.sizes, self.exact], sort_keys=True)

    def name_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Raises TypeError for a call that this kernel was not built for. Its shapes are the launcher's to check."""
        named = dict(zip(self.positional, args, strict=False))
        if len(args) > len(named):
            raise TypeError(f"it takes {len(named)} positional arguments, not {len(args)}")
        if repeated := named.keys() & kwargs.keys():
            raise TypeError(f"it got two values for {min(repeated)!r}")
        named |= kwargs
        known = {**self.config, **self.constants}
        if unknown := named.keys() - {*self.inputs, *known}:
            raise TypeError(f"it has no parameter {min(unknown)!r}")
        if missing := [name for name in self.inputs if name not in named and name not in self.preset]:
            raise TypeError(f"it needs the argument {missing[0]!r}")
        for name, value in known.items():
            if spell(named[name]) != value if name in named else name not in (*self.optional, *self.config):
                raise TypeError(f"it was built for {name}={value}")
        for name, value in self.exact.items():
            if name in named and spell(named[name]) != value:
                raise TypeError(f"its config is only known to be allowed where {name!r} is {value}")
        return named

    def distance(self, named: Mapping[str, Any]) -> tuple[float, float]:
        """How far a call is from this one's bucket, and from its very sizes."""
        from_bucket = from_call = 0.0
        for name, dimensions in self.sizes.items():
            for size, (low, tuned, high) in zip(sizes_of(named.get(name)), dimensions, strict=False):
                from_bucket += _ratio(size, min(max(size, low), high))
                from_call += _ratio(size, tuned)
        return from_bucket, from_call

    def describe(self) -> str:
        sizes = {name: [tuned for _, tuned, _ in dimensions] for name, dimensions in self.sizes.items()}
        return f"({', '.join(f'{name}={value}' for name, value in {**sizes, **self.constants}.items())})"


def sizes_of(value: Any) -> list[int]:
    return [int(value)] if isinstance(value, numbers.Integral) else [*getattr(value, "shape", ())]


def spell(value: Any) -> str | None:
    """Equal only for equal values, in any process; a tensor counts by its layout. None where that cannot be had."""
    try:
        return json.dumps(_plain(value), sort_keys=True)
    except (TypeError, RecursionError):
        return None


def _plain(value: Any) -> Any:
    torch = sys.modules["torch"]
    if isinstance(value, enum.Enum):
        return f"{type(value).__qualname__}.{value.name}"
    if value is None or isinstance(value, (bool, str)):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):  # As in TileLang's own keys, 2.0 is 2.
        return int(float(value)) if float(value).is_integer() else float(value)
    if isinstance(value, torch.dtype):  # A server has no `T.float32`, which is a string.
        return str(value).removeprefix("torch.")
    if isinstance(value, torch.Tensor):
        return {"dtype": _plain(value.dtype), "shape": [*value.shape], "strides": [*value.stride()]}
    if isinstance(value, (list, tuple)):
        return [*map(_plain, value)]
    if isinstance(value, Mapping):
        return {json.dumps(_plain(key)): _plain(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    raise TypeError(type(value))


def _ratio(a: int, b: int) -> float:
    return abs(math.log((abs(a) + 1) / (abs(b) + 1)))
