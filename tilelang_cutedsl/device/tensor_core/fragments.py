"""Inline PTX whose operands are runs of a thread's registers.

One tensor-core instruction can name 128 registers. Tracing an operation for each would dominate compile time, so each
distinct instruction becomes a small function, parsed once from text, that LLVM inlines.
"""

from __future__ import annotations

import functools
import hashlib
from typing import Literal, NamedTuple

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.pointers import Pointer
from tilelang_cutedsl.device.core.ptx import registers
from tilelang_cutedsl.device.core.values import Type, Value, f32, f64, u32

Access = Literal["read", "write", "update"]
_CONSTRAINTS = {"i1": "b", "i16": "h", "i32": "r", "i64": "l", "f32": "f", "f64": "d"}


class Fragment(NamedTuple):
    """`length` registers, kept in an array that starts at `start`."""

    start: Pointer
    length: int
    access: Access = "read"
    type: Type = u32


class _Parameter(NamedTuple):
    mlir: str
    register: str
    length: int = 1
    access: Access | None = None
    """None for a plain value."""

    @property
    def struct(self) -> str:
        return self.register if self.length == 1 else f"!llvm.struct<({', '.join([self.register] * self.length)})>"


def accumulator(start: Pointer, ptx_type: str, elements: int) -> Fragment:
    """Floats keep their own kind of register, since a move between kinds would stall an asynchronous instruction."""
    type = {"f32": f32, "f64": f64}.get(ptx_type, u32)
    return Fragment(start, elements // 2 if ptx_type == "f16" else elements, "update", type)


def ptx_on_fragments(code: str, *operands: Fragment | Value) -> None:
    """Run `code`, a format string with a field for each operand. At most one fragment may be written or updated."""
    parameters = tuple(
        _Parameter(operand.start.space.mlir, operand.type.mlir(), operand.length, operand.access)
        if isinstance(operand, Fragment)
        else _Parameter(operand.mlir, operand.mlir)
        for operand in operands
    )
    symbol, definition = _function(code, parameters)
    trace.current().declare(symbol, lambda: definition)
    trace.call(
        symbol, None, *((operand.start if isinstance(operand, Fragment) else operand).raw for operand in operands)
    )


@functools.lru_cache(maxsize=256)
def _function(code: str, parameters: tuple[_Parameter, ...]) -> tuple[str, str]:
    output = next((i for i, p in enumerate(parameters) if p.access in ("write", "update")), None)
    results = 0 if output is None else parameters[output].length
    constraints = [] if output is None else ["=" + _CONSTRAINTS[parameters[output].register]] * results
    lines, inputs, types, fields = [], [], [], []
    for index, parameter in enumerate(parameters):
        first = 0 if index == output else len(constraints)
        fields.append(registers(first, parameter.length) if parameter.access else f"${first}")
        if parameter.access != "write":
            names, loads = _unpack(f"%p{index}", parameter)
            lines += loads
            inputs += names
            types += [parameter.register] * len(names)
            constraints += [str(i) if index == output else _CONSTRAINTS[parameter.register] for i in range(len(names))]
    assembly = f'"{code.format(*fields)}", "{",".join([*constraints, "~{memory}"])}"'
    call = f"llvm.inline_asm has_side_effects {assembly} {', '.join(inputs)} : ({', '.join(types)})"
    if output is None:
        lines.append(f"{call} -> ()")
    else:
        struct, pointer = parameters[output].struct, parameters[output].mlir
        lines += [f"%new = {call} -> {struct}", f"llvm.store %new, %p{output} : {struct}, {pointer}"]
    signature = ", ".join(f"%p{index}: {parameter.mlir}" for index, parameter in enumerate(parameters))
    text = "\n".join([f"({signature}) attributes {{always_inline, convergent, no_unwind}} {{", *lines, "llvm.return }"])
    symbol = "ptx_" + hashlib.sha256(text.encode()).hexdigest()[:24]
    return symbol, f"llvm.func internal @{symbol}{text}"


def _unpack(name: str, parameter: _Parameter) -> tuple[list[str], list[str]]:
    """The names of a parameter's registers, and the lines that define them."""
    if parameter.access is None:
        return [name], []
    struct = parameter.struct
    load = f"{name}_all = llvm.load {name} : {parameter.mlir} -> {struct}"
    if parameter.length == 1:
        return [f"{name}_all"], [load]
    names = [f"{name}_{i}" for i in range(parameter.length)]
    return names, [load, *(f"{part} = llvm.extractvalue {name}_all[{i}] : {struct}" for i, part in enumerate(names))]
