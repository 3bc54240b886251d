"""16-bit floats in kernels that flush f32 subnormals.

Told to flush, NVVM also flushes f16, losing everything below 6e-5, and writes bf16 comparisons that ptxas rejects.
CUDA C flushes neither. Here the operations are inline PTX, which NVVM leaves as it is.
"""

from __future__ import annotations

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.ptx import ptx_value
from tilelang_cutedsl.device.core.values import Type, Value, boolean, f16, f32
from tilelang_cutedsl.device.core.vectors import lanes_of, map_lanes, split, vector

_COMPARISONS = {1: "eq", 2: "gt", 3: "ge", 4: "lt", 5: "le", 13: "neu"}


def would_flush(kind: Type) -> bool:
    """Whether LLVM's own arithmetic would wrongly flush subnormals of this type."""
    return kind is f16 and trace.current().target.flush_subnormals and trace.current().sm > 0


def instruction(name: str, *operands: Value) -> Value:
    """The PTX instruction `name.<type>`, lane by lane; 16-bit floats go two at a time."""
    kind = operands[0].type
    registers = ", ".join(f"${index}" for index in range(len(operands) + 1))

    def one_register(parts: tuple[Value, ...]) -> Value:
        lanes = parts[0].lanes
        return ptx_value(f"{name}.{kind}{'x2' if lanes == 2 else ''} {registers};", (kind, lanes), *parts)

    pieces = (split(operand, 2 if kind.bits == 16 else 1) for operand in operands)
    return vector(*map(one_register, zip(*pieces, strict=True)))


def compare(predicate: int, a: Value, b: Value) -> Value:
    """`predicate` is LLVM's."""
    code = f"setp.{_COMPARISONS[predicate]}.{a.type} $0, $1, $2;"
    return map_lanes(lambda x, y: ptx_value(code, boolean, x, y), a, b)


def convert(value: Value) -> Value:
    """f16 to f32, or back. If NVVM saw the conversions, it would move the f32 arithmetic between them into f16."""
    if value.type is f16:
        return map_lanes(lambda lane: ptx_value("cvt.f32.f16 $0, $1;", f32, lane), value)
    codes = {1: "cvt.rn.f16.f32 $0, $1;", 2: "cvt.rn.f16x2.f32 $0, $2, $1;"}
    return vector(*(ptx_value(codes[pair.lanes], (f16, pair.lanes), *lanes_of(pair)) for pair in split(value, 2)))
