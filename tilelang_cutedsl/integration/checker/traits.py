"""What in a program keeps two right runs from being compared."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from tilelang import tvm

tirx = tvm.tirx

_FETCHES = re.compile(r"tl\.atomic_(\w+_ret|load)_elem_op|Atomic(\w+Ret|Load)|atomic[A-Z]\w+")


@dataclass
class Traits:
    treats_addresses_as_numbers: bool = False
    """As a pointer table does. Its copy would still point at the caller's memory."""
    depends_on_timing: bool = False
    """It reads what an atomic found, which depends on the order in which threads arrive."""


def read_traits(func: Any) -> Traits:
    traits = Traits()

    def visit(node: Any) -> None:
        traits.treats_addresses_as_numbers |= _converts_an_address(node)
        traits.depends_on_timing |= isinstance(node, tirx.Call) and bool(_FETCHES.fullmatch(_name(node)))

    tirx.stmt_functor.post_order_visit(func.body, visit)
    return traits


def _name(call: Any) -> str:
    name = str(getattr(call.op, "name", ""))
    return str(getattr(call.args[0], "value", "")) if name.endswith("_extern") else name


def _converts_an_address(node: Any) -> bool:
    if isinstance(node, (tirx.BufferLoad, tirx.BufferStore)):
        return str(node.buffer.dtype) == "handle"
    if isinstance(node, tirx.Cast):
        operand = node.value
    elif isinstance(node, tirx.Call) and _name(node) == "tirx.reinterpret":
        operand = node.args[0]
    else:
        return False
    return (str(node.dtype) == "handle") != (str(operand.dtype) == "handle")
