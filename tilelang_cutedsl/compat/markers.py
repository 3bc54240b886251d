"""Ops of ours, registered with TVM. They carry an expression through TileLang's passes, which cannot see into them."""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl.compat.tvm import tirx, tvm

AS_WRITTEN = "own.as_written"
NAMED = "own.named"
READABLE = "own.readable"
WRAPPED = "own.wrapped"

for _op in (AS_WRITTEN, NAMED, READABLE, WRAPPED):
    _effect = tirx.CallEffectKind.ReadState if _op == NAMED else tirx.CallEffectKind.Pure
    tvm.ir.register_op_attr(_op, "TCallEffectKind", _effect)
    tvm.ir.register_op_attr(_op, "TVectorizable", _op != READABLE)
    tvm.ir.register_op_attr(_op, "TScriptPrinterName", _op.partition(".")[2])


def as_written(value: Any) -> Any:
    """The value, in a form that matches none of the simplifier's rules."""
    return _call(value.dtype, AS_WRITTEN, value)


def named(value: Any) -> Any:
    """The value. It seems to read memory, so a variable that is bound to it is never replaced with it."""
    return _call(value.dtype, NAMED, value)


def wrapped(value: Any) -> Any:
    """The integer, of which nothing is known but its type. Our own code must not take it to be exact either."""
    return _call(value.dtype, WRAPPED, value)


def readable(count: Any) -> Any:
    """True. In the condition of a `cp.async`, it says how many of the source's bytes exist."""
    return _call("bool", READABLE, count)


def _call(dtype: Any, op: str, value: Any) -> Any:
    return tirx.call_intrin(dtype, tvm.ir.Op.get(op), value)
