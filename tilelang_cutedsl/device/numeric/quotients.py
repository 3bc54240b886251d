"""Several correctly rounded f32 divisions behind one branch.

ptxas gives each `div.rn` a reciprocal, a correction, and a branch to a routine for extreme operands. Here are the same
steps, with one branch for all lanes. So they overlap, and lanes that have one divisor share its reciprocal.

Given the correctly rounded reciprocal, one correction gives the correctly rounded quotient, unless a step overflows or
underflows. ptxas relies on the same, and the tests try the quotients that lie nearest to a tie.
"""

from __future__ import annotations

import functools

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.ptx import ptx_results
from tilelang_cutedsl.device.core.values import Value, boolean, constant, f32, u32
from tilelang_cutedsl.device.core.vectors import lanes_of, reinterpret, select, vector
from tilelang_cutedsl.device.numeric.math import abs, copysign, fma, max, min
from tilelang_cutedsl.device.numeric.unflushed import instruction

__all__ = ["quotients"]

_WIDEST_EXPONENT = 60
"""Between 2^-60 and 2^60, operands give a normal quotient and a normal or zero remainder."""
_BIAS, _FRACTION_BITS = 127, 23


def quotients(a: Value, b: Value) -> Value:
    """`a / b`, with the same bits."""
    target = trace.current().target
    if a.type is not f32 or target.flush_subnormals or not target.precise_division:
        return a / b
    dividends, divisors = lanes_of(a), lanes_of(b)
    results = [*map(_reciprocal, divisors)]
    inverts = a.raw is constant(1.0, f32, a.lanes).raw
    if not inverts:
        results = [*map(_corrected, dividends, divisors, results)]
    is_usual = _are_usual([] if inverts else dividends, divisors)
    if not trace.current().sm:
        return select(is_usual, vector(*results), a / b)
    results = _mended(results, is_usual, *([divisors] if inverts else [dividends, divisors]))
    return vector(*(select(_folds(x, y), x / y, q) for x, y, q in zip(dividends, divisors, results, strict=True)))


def _fma(a: Value, b: Value, c: Value) -> Value:
    """Nothing here is subnormal. `ftz` only keeps these apart from the program's own, for `toolchain.float_mix`."""
    return instruction("fma.rn.ftz", a, b, c) if trace.current().sm else fma(a, b, c)


def _reciprocal(b: Value) -> Value:
    if not trace.current().sm:
        return 1.0 / b
    estimate = instruction("rcp.approx.ftz", b)
    return _fma(estimate, _fma(-b, estimate, f32(1.0)), estimate)


def _corrected(a: Value, b: Value, reciprocal: Value) -> Value:
    estimate = instruction("mul.rn.ftz", a, reciprocal) if trace.current().sm else a * reciprocal
    return copysign(_fma(_fma(-b, estimate, a), reciprocal, estimate), estimate)  # The sum would lose a zero's sign.


def _are_usual(dividends: list[Value], divisors: list[Value]) -> Value:
    """A dividend may also be zero. A NaN may pass, and gives the NaN that `div.rn` would."""
    magnitudes = [*map(abs, divisors)]
    is_usual = functools.reduce(min, magnitudes) >= 2.0**-_WIDEST_EXPONENT
    is_usual &= functools.reduce(max, [*magnitudes, *map(abs, dividends)]) <= 2.0**_WIDEST_EXPONENT
    if dividends:
        # Doubling drops the sign, and one less makes zero the largest.
        least = functools.reduce(min, (reinterpret(each, u32) * 2 - 1 for each in dividends))
        is_usual &= least >= ((_BIAS - _WIDEST_EXPONENT) << _FRACTION_BITS) * 2 - 1
    return is_usual


def _mended(results: list[Value], is_usual: Value, *operands: list[Value]) -> list[Value]:
    """A branch that LLVM could see would part products from their sums."""
    count, name = len(results), "div" if len(operands) == 2 else "rcp"
    lines = [f"@${2 * count} bra usual;"]
    for lane in range(count):
        sources = (f"${(2 + place) * count + 1 + lane}" for place in range(len(operands)))
        lines.append(f"{name}.rn.f32 ${lane}, {', '.join(sources)};")
    code = "\n".join(["{", *lines, "usual:", "}"])
    lanes = (lane for operand in operands for lane in operand)
    return ptx_results(code, [f32] * count, *results, is_usual, *lanes, tied=count, pure=True)


def _folds(a: Value, b: Value) -> Value:
    """Whether LLVM makes a constant of `a / b`, or a product, which may then become an FMA. It knows when compiling."""

    def is_constant(value: Value) -> Value:
        return u32(Value(trace.intrinsic("llvm.is.constant", "i1", value.raw), boolean))

    # In integers, since `select` hides a chain of booleans from LLVM.
    is_power_of_two = u32(reinterpret(b, u32) % (1 << _FRACTION_BITS) == 0)
    return is_constant(b) & (is_constant(a) | is_power_of_two) != 0
