"""`custom_op`: a kernel, or a function that chooses one, as a `torch.library` operator with the user's name."""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tilelang_cutedsl.runtime import operation
from tilelang_cutedsl.runtime.callee import Callee, Slot

_SCALAR_TYPES = {"int": "SymInt", "uint": "SymInt", "float": "float", "bool": "bool"}
_CONSTANT_TYPES = {bool: "bool", int: "SymInt", float: "float", str: "str", torch.dtype: "ScalarType"}
_NO_DEFAULT = inspect.Parameter.empty


def custom_op(name: str, kernel: Any) -> Any:
    """Register a compiled kernel, or a Callee, as the operator `name`, such as "my_project::silu".

    It returns None, the only output, or a tuple of outputs. Which arguments it mutates, and the shapes of its outputs,
    come from the program.
    """
    callee = kernel if isinstance(kernel, Callee) else Callee(kernel)
    outline, example, defaults = callee.sample()
    params = outline.parameters(example)
    # Other constants keep their defaults, and a schema has its required arguments first.
    slots = [slot for slot, value in example.items() if slot in params or _constant_type(value, slot in defaults)]
    slots.sort(key=lambda slot: slot in defaults)
    names = _argument_names([params[slot]["name"] if isinstance(slot, int) else slot for slot in slots])
    arguments, mutated = [], {}
    for at, (slot, argument) in enumerate(zip(slots, names, strict=True)):
        default = defaults.get(slot, _NO_DEFAULT)
        kind = _operand_type(params[slot], at, default) if slot in params else _constant_type(example[slot], False)
        arguments.append(f"{kind} {argument}{_default_text(default)}")
        mutated.update({slot: argument} if "!" in kind else {})
    outputs = len(outline.plan["outputs"])
    implementation = operation.Operation(callee, params.keys(), mutated.keys(), outputs)

    def call(args: Sequence[Any]) -> dict[Slot, Any]:
        return dict(zip(slots, args, strict=False))  # torch leaves out the last ones that have their defaults.

    schema = f"({', '.join(arguments)}) -> ({', '.join(['Tensor'] * outputs)})"
    run, fake = implementation.run, implementation.fake
    op = torch.library.custom_op(name, lambda *args: run(call(args)), mutates_args=[*mutated.values()], schema=schema)
    op.register_fake(lambda *args: fake(call(args)))
    return op


def _argument_names(names: list[str]) -> list[str]:
    """The program's own names, if a schema and the Python that torch generates can hold them all."""
    usable = all(name.isascii() and name.isidentifier() and not keyword.iskeyword(name) for name in names)
    return names if usable and len({*names, "self"}) > len(names) else [f"arg{i}" for i in range(len(names))]


def _operand_type(param: Mapping[str, Any], at: int, default: Any) -> str:
    if param["kind"] in _SCALAR_TYPES:
        return _SCALAR_TYPES[param["kind"]]
    is_optional = param.get("optional", True) or default is None
    return "Tensor" + (f"(a{at}!)" if param["written"] else "") + ("?" if is_optional else "")


def _constant_type(value: Any, is_default: bool) -> str:
    """Empty for a default that a schema cannot spell."""
    if is_default and isinstance(value, (str, float)) and not _is_plain(value):
        return ""
    return _CONSTANT_TYPES.get(type(value), "")


def _is_plain(value: str | float) -> bool:
    return value.isascii() and value.replace("_", "").isalnum() if isinstance(value, str) else abs(value) < 1e308


def _default_text(default: Any) -> str:
    if default is _NO_DEFAULT:
        return ""
    return f'="{default}"' if isinstance(default, str) else f"={default!r}".replace("torch.", "")
