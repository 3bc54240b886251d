"""Minimum, maximum and the arithmetic that has no Python operator."""

from __future__ import annotations

from tilelang_cutedsl.device import trace
from tilelang_cutedsl.device.values import Operand, Value, boolean, f32, f64, i32, select, tf32, unify
from tilelang_cutedsl.device.vectors import map_lanes

__all__ = ["fmod", "max", "max_nan", "min", "min_nan"]


def _extremum(which: str, float_suffix: str, a: Value, b: Value) -> Value:
    kind = a.type
    if kind is boolean:
        return a & b if which == "min" else a | b
    if kind.is_packed or kind is tf32 or (kind.kind == "float" and kind.bits == 16 and not trace.current().sm):
        wide = f32 if kind.kind == "float" else i32
        return kind(_extremum(which, float_suffix, wide(a), wide(b)))
    if kind is f64 and float_suffix == "imum":  # PTX has no such instruction
        return select((a != a) | (b != b), a + b, _extremum(which, "num", a, b))
    name = which + float_suffix if kind.kind == "float" else ("s" if kind.kind == "int" else "u") + which
    return Value(trace.op(f"llvm.intr.{name}", a.mlir, a.raw, b.raw), kind, a.lanes)


def min(a: Operand, b: Operand) -> Value:
    """As C's `fmin`: if one operand is a NaN, the other."""
    return _extremum("min", "num", *unify(a, b))


def max(a: Operand, b: Operand) -> Value:
    """As C's `fmax`: if one operand is a NaN, the other."""
    return _extremum("max", "num", *unify(a, b))


def min_nan(a: Operand, b: Operand) -> Value:
    """A NaN if either operand is one."""
    return _extremum("min", "imum", *unify(a, b))


def max_nan(a: Operand, b: Operand) -> Value:
    """A NaN if either operand is one."""
    return _extremum("max", "imum", *unify(a, b))


def fmod(a: Operand, b: Operand) -> Value:
    """The exact remainder of a truncating division; it has the sign of `a`."""
    x, y = unify(a, b)
    wide = f64 if x.type is f64 else f32
    name = ("__nv_" if trace.current().sm else "") + ("fmod" if wide is f64 else "fmodf")
    return x.type(map_lanes(lambda p, q: Value(trace.call(name, wide.name, p.raw, q.raw), wide), wide(x), wide(y)))
