"""64-bit division by a variable, through float64. ptxas would call a routine, so that no two divisions overlap."""

from __future__ import annotations

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.values import Value, f64, u64
from tilelang_cutedsl.device.core.vectors import select

_FAST_FLOAT64 = (0, 80, 90, 100)
"""The CPU, and the cards whose float64 runs at half the rate of float32."""


def suits(a: Value, b: Value) -> bool:
    """LLVM does better with a constant divisor, or with a dividend that was widened from 32 bits."""
    if b.type.bits != 64 or b.lanes > 1 or trace.current().sm not in _FAST_FLOAT64:
        return False
    return _origin(b) != "llvm.mlir.constant" and _origin(a) not in ("llvm.sext", "llvm.zext")


def _origin(value: Value) -> str | None:
    return getattr(value.raw.owner, "name", None)


def quotient(a: Value, b: Value) -> Value:
    """Rounded toward zero."""
    if a.type is u64:
        return _unsigned_quotient(a, b)
    magnitude = _unsigned_quotient(*(select(x < 0, 0 - u64(x), u64(x)) for x in (a, b)))
    return a.type(select((a ^ b) < 0, 0 - magnitude, magnitude))


def _unsigned_quotient(a: Value, b: Value) -> Value:
    """The reciprocal is short by 2^-35 to 2^-33 of itself, so an estimate is never too large.

    The first leaves less than 2^32 to find, and the second at most 1.
    """
    reciprocal = _reciprocal(f64(b))
    first = _truncated(f64(a) * reciprocal)
    rest = a - first * b
    second = _truncated(f64(rest) * reciprocal)
    return first + second + u64(rest - second * b >= b)


def _reciprocal(x: Value) -> Value:
    """The card's estimate has about 20 bits, and a Newton step doubles that."""
    rough = Value(trace.intrinsic("llvm.nvvm.rcp.approx.ftz.d", "f64", x.raw), f64) if trace.current().sm else 1.0 / x
    return rough * ((2 - 2.0**-34) - x * rough)


def _truncated(x: Value) -> Value:
    return Value(trace.op("llvm.fptoui", "i64", x.raw), u64)
