"""Exponentials, logarithms, roots, trigonometry and the rest of C's maths library, for every float type."""

from __future__ import annotations

from collections.abc import Callable

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.values import Operand, Value, as_value, bf16, constant, f16, f32, f64, implements, u16
from tilelang_cutedsl.device.core.vectors import reinterpret, select
from tilelang_cutedsl.device.numeric import half_functions
from tilelang_cutedsl.device.numeric.math import call_library, max, min
from tilelang_cutedsl.device.numeric.operators import div
from tilelang_cutedsl.device.numeric.unflushed import instruction
from tilelang_cutedsl.support.maths import APPROXIMATE, LIBRARY

__all__ = ["fast_divide", "fast_rcp", "fast_tanh", "rcp", "rsqrt", "rsqrt_rn", "saturate"]

_ROOTS = "square roots"
_ON_HOST: dict[str, Callable[..., Value]] = {
    "rcp": lambda x: 1.0 / x,
    "rsqrt": lambda x: x.type(1.0 / call_library("sqrt", f64(x))),
}


def _evaluate(function: str, *operands: Value) -> Value:
    kernel, x = trace.current(), operands[0]
    if x.type is f16 and function in ("sin", "cos"):
        return half_functions.evaluate(function, x)
    if not kernel.sm:
        return _ON_HOST[function](x) if function in _ON_HOST else call_library(function, *operands)
    is_fast = kernel.target.fast_math and x.type is not f64
    if x.type is bf16 and function in ("sin", "cos"):
        result = bf16(_evaluate(function, f32(x)))
        is_flushed = function == "sin" and kernel.target.flush_subnormals
        return (
            select(reinterpret(x, u16) & 0x7F80 == 0, x, result) if is_flushed else result
        )  # a subnormal is its own sine
    if x.type.bits == 16 and function in half_functions.FUNCTIONS:
        return half_functions.evaluate(function, x)
    if function == "tanh" and (is_fast or (x.type is bf16 and x.lanes > 1)):  # as CUDA's own bf16 `htanh`
        return fast_tanh(x)
    if is_fast and function in APPROXIMATE:
        return _approximate(function, *operands)
    result = 1.0 / x if function == "rcp" else call_library(function, *operands)
    if function == "sqrt":
        kernel.state.setdefault(_ROOTS, {})[result.raw] = x
    return result


@implements("/")
def divide(a: Value, b: Value) -> Value:
    """Without precise division NVVM still scales a huge divisor; nvcc's fast maths does not."""
    kernel, kind = trace.current(), a.type
    if kind.kind != "float":
        raise TypeError("`/` needs floats; for integers use `//`, or `tl.div` to truncate")
    if kernel.sm and kind.bits == 16:
        return half_functions.divide(a, b)
    if kind not in (f32, f64):
        return kind(divide(f32(a), f32(b)))
    is_fast = kind is f32 and kernel.target.fast_math and not kernel.target.precise_division
    if not is_fast or a.raw is not constant(1.0, f32, a.lanes).raw:
        return fast_divide(a, b) if is_fast else div(a, b)
    # NVVM turns 1 / x into a reciprocal. It also fuses 1 / sqrt(x), but not if an earlier block has that root too.
    square = None if kernel.target.precise_sqrt else kernel.state.get(_ROOTS, {}).get(b.raw)
    return div(a, b) if square is None else rsqrt(square)


def _approximate(function: str, *operands: Value) -> Value:
    return call_library(f"fast_{function}" if trace.current().sm else function, *operands)


def _publish(name: str, implementation: Callable[..., Value], function: str) -> None:
    globals()[name] = lambda *operands: implementation(function, *map(as_value, operands))
    __all__.append(name)


for _function in LIBRARY:
    _publish(_function, _evaluate, _function)
for _function in APPROXIMATE:
    _publish(f"fast_{_function}", _approximate, _function)


def rcp(value: Operand) -> Value:
    return _evaluate("rcp", as_value(value))


def rsqrt(value: Operand) -> Value:
    return _evaluate("rsqrt", as_value(value))


def rsqrt_rn(value: Operand) -> Value:
    """Correctly rounded, for f32."""
    x = as_value(value)
    return call_library("frsqrt_rn", x, suffix="") if trace.current().sm else rsqrt(x)


def fast_tanh(value: Operand) -> Value:
    x = as_value(value)
    return x.type(instruction("tanh.approx", f32(x))) if trace.current().sm else call_library("tanh", x)


def fast_rcp(value: Operand) -> Value:
    x = as_value(value)
    return instruction("rcp.approx.ftz", x) if trace.current().sm else 1.0 / x


def fast_divide(a: Operand, b: Operand) -> Value:
    """CUDA's `__fdividef`: zero when `b` is above 2^126."""
    x, y = as_value(a), as_value(b)
    return call_library("fast_fdivide", x, y) if trace.current().sm else div(x, y)


def saturate(value: Operand) -> Value:
    """Held within [0, 1]; a NaN gives 0."""
    x = as_value(value)
    return call_library("saturate", x) if trace.current().sm else min(max(x, 0.0), 1.0)
