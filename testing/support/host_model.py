"""The launches that a module's host code makes, for kernels that run on the CPU."""

import operator
from typing import NamedTuple

import numpy as np

from tilelang_cutedsl import ir

_FUNCTIONS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "and": operator.and_,
    ">>": operator.rshift,
    "min": min,
    "max": max,
    "div": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "rem": lambda a, b: a - b * _FUNCTIONS["div"](a, b),
}


class Started(NamedTuple):
    kernel: str
    values: list
    grid: list
    block: list
    shared_bytes: int


def launches(host, arguments):
    """`arguments` are numpy arrays and numbers. A dynamic size must be a whole extent of some tensor."""
    known = {}
    for parameter, given in zip(host.arguments, arguments, strict=True):
        known[parameter.var] = given
        if parameter.tensor and any(isinstance(extent, ir.Var) for extent in parameter.tensor.shape):
            known.update(zip(parameter.tensor.shape, np.shape(given), strict=True))
    return _started(host.body, known)


def _started(block, known):
    started = []
    for stmt in block:
        match stmt:
            case ir.If():
                started += _started(stmt.then if _value(stmt.condition, known) else stmt.otherwise, known)
            case ir.Bind():
                known[stmt.var] = _value(stmt.value, known)
            case ir.Evaluate(ir.Call(op="own.check", args=(condition, message))):
                assert _value(condition, known), message.value
            case ir.Launch():
                parts = ([_value(each, known) for each in part] for part in (stmt.args, stmt.grid, stmt.block))
                started.append(Started(stmt.kernel, *parts, _value(stmt.shared_bytes, known)))
            case _:
                raise NotImplementedError(stmt)
    return started


def _value(expr, known):
    match expr:
        case ir.Var():
            return known[expr]
        case ir.Const():
            return expr.value
        case ir.Cast() if expr.dtype.is_integer:
            return int(np.int64(_value(expr.value, known)).astype(f"{expr.dtype.kind}{expr.dtype.bits}"))
        case ir.Select():
            return _value(expr.then if _value(expr.condition, known) else expr.otherwise, known)
        case ir.Call(op="own.tensor_map"):
            return _value(expr.args[0], known)
        case ir.Call(op="own.is_aligned"):
            return _value(expr.args[0], known).ctypes.data % 16 == 0
        case ir.Binary():
            return _FUNCTIONS[expr.op](_value(expr.a, known), _value(expr.b, known))
    raise NotImplementedError(expr)
