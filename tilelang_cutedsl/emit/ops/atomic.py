"""TileLang's atomic ops, the C++ templates behind them, and CUDA's own atomic functions."""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.rules import Rule, extern, rule
from tilelang_cutedsl.support.dtypes import U8, U32, DType
from tilelang_cutedsl.support.python_code import Code

_ORDERS = ("relaxed", "consume", "acquire", "release", "acq_rel", "seq_cst")
_FORBIDDEN_ORDERS = {"load": ("release", "acq_rel"), "store": ("consume", "acquire", "acq_rel")}
_SCOPES = {"": {}, "_block": {"scope": "cta"}, "_system": {"scope": "sys"}}
_BITWISE = ("and", "or", "xor")


def _is_untyped(pointer: ir.Expr) -> bool:
    """Such a pointer is emitted as one to bytes."""
    match pointer:
        case ir.Let():
            return _is_untyped(pointer.body)
        case ir.Var():
            return pointer.pointee is None
    return not isinstance(pointer, ir.Address)


def _target(emit: Expressions, call: ir.Call, operation: str, operands: int) -> DType:
    """The type of the element that the first argument points at."""
    if len(call.args) <= operands or call.args[0].dtype.kind != "handle":
        raise emit.unsupported(f"it takes a pointer and {operands} more argument{'s' * (operands != 1)}")
    dtype = emit.pointee(call.args[0])
    if dtype == U8 and _is_untyped(call.args[0]):
        raise emit.unsupported("the pointer has no element type; pass the address of a buffer's element")
    is_supported = dtype.bits >= (16 if operation == "cas" else 8) and not (dtype.is_float and operation in _BITWISE)
    if not is_supported or (operation in ("inc", "dec") and dtype != U32):
        raise emit.unsupported(f"there is no atomic {operation} of {dtype}")
    return dtype


def _order(emit: Expressions, operation: str, arguments: tuple[ir.Expr, ...]) -> dict[str, Any]:
    number = emit.integer(arguments[0]) if arguments else 0
    if not 0 <= number < len(_ORDERS) or _ORDERS[number] in _FORBIDDEN_ORDERS.get(operation, ()):
        raise emit.unsupported(f"an atomic {operation} cannot have the memory order {number}")
    return {"order": _ORDERS[number]} if number else {}


def _operand(emit: Expressions, value: ir.Expr, dtype: DType, lanes: int) -> Code:
    """The vector forms take a vector, or a pointer to its elements."""
    if value.dtype.kind == "handle" and lanes > 1:
        source, pointer = emit.pointee(value), emit.expr(value).atom
        if source == dtype and dtype.bits == 32:
            return Code(f"{pointer}.load(0, {lanes})")
        if source == dtype and dtype.bits == 16 and dtype.is_float:  # the CUDA backend asks for a pair's alignment
            pairs = [Code(f"{pointer}.load({lane}, 2)") for lane in range(0, lanes, 2)]
            return pairs[0] if lanes == 2 else emit.call("vector", *pairs)
        return Code(f"{pointer}[{emit.call('ramp', 0, 1, lanes)}]")  # these need not be aligned as a whole
    if value.dtype.lanes == 1 and lanes > 1:
        return emit.call("broadcast", emit.value(value), lanes)
    if value.dtype.lanes & value.dtype.lanes - 1 or (lanes > 1 and value.dtype.lanes != lanes):
        raise emit.unsupported(f"it cannot take {value.dtype.lanes} elements at once")
    return emit.expr(value)


def _returns_previous(call: ir.Call) -> bool:
    """Vectorising gives TileLang's plain updates a type, though they have no value."""
    is_plain = call.op.startswith(("tl.", "Atomic")) and not call.op.endswith(("_ret_elem_op", "Ret"))
    return not is_plain and call.dtype.kind not in ("void", "handle")


def _update(
    emit: Expressions, call: ir.Call, operation: str, dtype: DType, operand: Code, options: dict[str, Any]
) -> Code:
    function = "atomic_or" if (operation, dtype.kind) == ("add", "bool") else f"atomic_{operation}"
    if not _returns_previous(call):
        return emit.call(function, call.args[0], operand, **options)
    return emit.cast(emit.call(function, call.args[0], operand, **options, fetch=True), dtype, call.dtype)


def _tilelang_update(operation: str, lanes: int) -> Rule:
    def emit_update(emit: Expressions, call: ir.Call) -> Code:
        dtype = _target(emit, call, operation, 1)
        operand = _operand(emit, call.args[1], dtype, lanes)
        return _update(emit, call, operation, dtype, operand, _order(emit, operation, call.args[2:]))

    return emit_update


def _cuda_update(operation: str, scope: dict[str, str]) -> Rule:
    def emit_update(emit: Expressions, call: ir.Call) -> Code:
        dtype = _target(emit, call, operation, 1)
        if operation == "sub":
            return _update(emit, call, "add", dtype, Code(f"-{emit.value(call.args[1], dtype).atom}"), scope)
        return _update(emit, call, operation, dtype, _operand(emit, call.args[1], dtype, 1), scope)

    return emit_update


def _compare_and_swap(scope: dict[str, str]) -> Rule:
    def emit_swap(emit: Expressions, call: ir.Call) -> Code:
        dtype = _target(emit, call, "cas", 2)
        return emit.cast(emit.call("atomic_cas", *call.args[:3], **scope), dtype, call.dtype)

    return emit_swap


@rule("tl.atomic_load_elem_op")
@extern("AtomicLoad")
def _load(emit: Expressions, call: ir.Call) -> Code:
    dtype = _target(emit, call, "load", 0)
    return emit.cast(emit.call("atomic_load", call.args[0], **_order(emit, "load", call.args[1:])), dtype, call.dtype)


@rule("tl.atomic_store_elem_op")
@extern("AtomicStore")
def _store(emit: Expressions, call: ir.Call) -> Code:
    _target(emit, call, "store", 1)
    if call.args[1].dtype.lanes > 1:
        raise emit.unsupported("it stores one element")
    return emit.call("atomic_store", *call.args[:2], **_order(emit, "store", call.args[2:]))


def _register() -> None:
    for name in ("add", "addx2", "addx4", "max", "min", "or"):
        operation, lanes = (name[:-2], int(name[-1])) if name[-1].isdigit() else (name, 1)
        update = _tilelang_update(operation, lanes)
        rule(f"tl.atomic_{name}_elem_op", *[f"tl.atomic_{name}_ret_elem_op"] * (name != "or"))(update)
        extern(f"Atomic{name.capitalize()}", f"Atomic{name.capitalize()}Ret")(update)
    for suffix, scope in _SCOPES.items():
        extern(f"atomicCAS{suffix}")(_compare_and_swap(scope))
        for name in ("add", "sub", "exch", "max", "min", "inc", "dec", *_BITWISE):
            extern(f"atomic{name.capitalize()}{suffix}")(_cuda_update(name, scope))


_register()
