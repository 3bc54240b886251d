"""Inline PTX."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.pointers import Pointer
from tilelang_cutedsl.device.core.trace import op
from tilelang_cutedsl.device.core.values import Operand, Type, Value, as_value, boolean, f32, f64, u8, u16, unsigned
from tilelang_cutedsl.device.core.vectors import reinterpret

Shape = Type | tuple[Type, int]
"""A scalar type, or an element type and a number of lanes, that fits one register."""


def _register(type: Type, lanes: int) -> tuple[Type, str]:
    if type is boolean or (type in (f32, f64) and lanes == 1):
        return type, {"boolean": "b", "f32": "f", "f64": "d"}[type.name]
    bits = max(16, type.bits * lanes)
    return unsigned(bits), {16: "h", 32: "r", 64: "l"}[bits]


def _input(operand: Operand | Pointer) -> tuple[Any, str]:
    value = operand.address() if isinstance(operand, Pointer) else as_value(operand)
    register, constraint = _register(value.type, value.lanes)
    if value.type is boolean:
        return value.raw, constraint
    if value.type.bits * value.lanes <= 8:
        return u16(reinterpret(value, u8, 1)).raw, constraint
    return reinterpret(value, register, 1).raw, constraint


def _output(raw: Any, type: Type, lanes: int) -> Value:
    value = Value(raw, _register(type, lanes)[0])
    if type is boolean:
        return value
    return reinterpret(u8(value) if type.bits * lanes <= 8 else value, type, lanes)


def ptx_results(
    code: str,
    results: Sequence[Shape],
    *operands: Operand | Pointer,
    tied: int = 0,
    pure: bool = False,
    memory: bool = False,
) -> list[Value]:
    """Run `code`, in which $0, $1... are the results and then the operands.

    Each operand gets the register of its size: bytes travel in 16 bits, booleans as predicates, pointers as their
    `address()`. The first `tied` operands share registers with the first results. `pure` code may be merged, moved or
    dropped; other code keeps its order. `memory` says that it reads or writes memory that plain accesses also touch.
    """
    shapes = [shape if isinstance(shape, tuple) else (shape, 1) for shape in results]
    registers = [_register(*shape) for shape in shapes]
    inputs = [_input(operand) for operand in operands]
    constraints = [f"={constraint}" for _, constraint in registers]
    constraints += [str(i) if i < tied else constraint for i, (_, constraint) in enumerate(inputs)]
    attributes = {
        "asm_string": trace.text_attribute(code),
        "constraints": trace.text_attribute(",".join(constraints + ["~{memory}"] * memory)),
        **({} if pure else {"has_side_effects": "unit"}),
    }
    types = [register.mlir() for register, _ in registers]
    result_type = None if not types else types[0] if len(types) == 1 else f"!llvm.struct<({', '.join(types)})>"
    raw = op("llvm.inline_asm", result_type, *(raw for raw, _ in inputs), **attributes)
    if len(types) > 1:
        raws = [op("llvm.extractvalue", type, raw, position=f"array<i64: {i}>") for i, type in enumerate(types)]
    else:
        raws = [raw] * len(types)
    return [_output(raw, *shape) for raw, shape in zip(raws, shapes, strict=True)]


def ptx_value(code: str, result: Shape, *operands: Operand | Pointer, pure: bool = True, memory: bool = False) -> Value:
    """Code with one result; see `ptx_results`."""
    return ptx_results(code, [result], *operands, pure=pure and not memory, memory=memory)[0]


def ptx(code: str, *operands: Operand | Pointer, memory: bool = True) -> None:
    """Code that is run for its effect; see `ptx_results`."""
    ptx_results(code, [], *operands, memory=memory)


def registers(first: int, count: int) -> str:
    """The operand list `{$first, $first+1...}`."""
    return "{" + ", ".join(f"${index}" for index in range(first, first + count)) + "}"
