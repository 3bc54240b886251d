"""A typed view of a launch plan's parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Parameter:
    """One parameter of a program."""

    name: str
    kind: Literal["tensor", "pointer", "int", "uint", "bool", "float"]
    dtype: str
    """TileLang's name for it."""
    shape: tuple[int | str, ...]
    """In elements of `dtype`. A dynamic size is given as its expression's text."""
    torch_dtype: str | None
    """The name of the torch dtype that usually holds a tensor, and that an output is allocated with."""
    pack: int
    """Elements of `dtype` in each element of `torch_dtype`, along the last dimension."""
    output: bool
    """Whether a call allocates and returns it, instead of taking it."""
    written: bool
    """Whether a kernel may write to it."""
    optional: bool
    """Whether it may be None."""
    alignment: int
    """Bytes that its address must be a multiple of."""


def read_parameters(plan: Mapping[str, Any]) -> tuple[Parameter, ...]:
    return tuple(_read_parameter(param, index in plan["outputs"]) for index, param in enumerate(plan["params"]))


def _read_parameter(param: Mapping[str, Any], output: bool) -> Parameter:
    sizes = zip(param.get("shape", ()), param.get("labels", ()), strict=True)
    return Parameter(
        name=param["name"],
        kind=param["kind"],
        dtype=param["dtype"],
        shape=tuple(size if isinstance(size, int) else label for size, label in sizes),
        torch_dtype=next(iter(param.get("accepts", ())), None),
        pack=param.get("pack", 1),
        output=output,
        written=param["written"],
        optional=param.get("optional", param["kind"] == "pointer"),
        alignment=param["alignment"],
    )
