"""Printing, assertions, clocks, fences, and `any_of` and `all_of`."""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.compat.tilelang.device_asserts import without_folders
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.rules import Rule, extern, rule
from tilelang_cutedsl.support.dtypes import BOOL, I32, I64, U32, DType
from tilelang_cutedsl.support.python_code import Code

_MAX_PRINTF_ARGUMENTS = 32  # the device's printf ignores any more
_FENCE_SCOPES = {"_block": "cta", "_cluster": "cluster", "": "gpu", "_system": "sys"}


def _arguments(emit: Expressions, call: ir.Call, count: int) -> tuple[ir.Expr, ...]:
    if len(call.args) != count:
        raise emit.unsupported(f"it takes {count} arguments, not {len(call.args)}")
    return call.args


@rule("tl.device_assert", "tl.device_assert_with_msg")
@extern("assert", "device_assert", "device_assert_with_msg")
def _assert(emit: Expressions, call: ir.Call) -> Code:
    condition, *message = _arguments(emit, call, 1 + call.op.endswith("msg"))
    if condition.dtype.lanes > 1:
        raise emit.unsupported("its condition must be a scalar")
    return emit.call("device_assert", condition, *map(without_folders, map(emit.text, message)))


@extern("debug_print_msg")
def _print_message(emit: Expressions, call: ir.Call) -> Code:
    return emit.call("print_message", emit.text(*_arguments(emit, call, 1)))


@extern("debug_print_var")
def _print_value(emit: Expressions, call: ir.Call) -> Code:
    message, value = _arguments(emit, call, 2)
    return emit.call("print_value", emit.text(message), value)


@extern("debug_print_buffer_value")
def _print_element(emit: Expressions, call: ir.Call) -> Code:
    message, buffer, index, value = _arguments(emit, call, 4)
    return emit.call("print_element", emit.text(message), emit.text(buffer), index, value)


@extern("printf")
def _printf(emit: Expressions, call: ir.Call) -> Code:
    if not 1 <= len(call.args) <= _MAX_PRINTF_ARGUMENTS + 1 or any(arg.dtype.lanes > 1 for arg in call.args):
        raise emit.unsupported(f"it takes a format and up to {_MAX_PRINTF_ARGUMENTS} scalars")
    return emit.cast(emit.call("printf", emit.text(call.args[0]), *call.args[1:]), I32, call.dtype)


def _builtin(function: str, count: int = 0, result: DType | None = None) -> Rule:
    def emit_builtin(emit: Expressions, call: ir.Call) -> Code:
        code = emit.call(function, *_arguments(emit, call, count))
        return emit.cast(code, result, call.dtype) if result else code

    return emit_builtin


extern("__trap")(_builtin("trap"))
extern("__nanosleep")(_builtin("nanosleep", 1))
extern("clock")(_builtin("clock", result=U32))
extern("clock64", "cute::arch::clock64")(_builtin("clock64", result=I64))


@extern(*(f"__threadfence{suffix}" for suffix in _FENCE_SCOPES))
def _threadfence(emit: Expressions, call: ir.Call) -> Code:
    scope = _FENCE_SCOPES[call.op.removeprefix("__threadfence")]
    if scope == "cluster" and 0 < emit.settings.sm < 90:
        raise emit.unsupported("clusters need sm_90 or later")
    return emit.call("threadfence", *([] if scope == "gpu" else [scope]))


@rule("tl.any_of", "tl.all_of")
@extern("tl::Any", "tl::All")
def _any_or_all(emit: Expressions, call: ir.Call) -> Code:
    function = "any_of" if call.op in ("tl.any_of", "tl::Any") else "all_of"
    elements, count = _arguments(emit, call, 2)
    size = int(count.value) if isinstance(count, ir.Const) else count
    return emit.cast(emit.call(function, elements, size), BOOL, call.dtype)
