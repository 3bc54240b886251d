"""Explicit loads and stores, asynchronous copies and prefetches."""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.rules import forward, rule
from tilelang_cutedsl.support.dtypes import U32
from tilelang_cutedsl.support.python_code import Code

rule("tirx.ptx_commit_group")(forward("cp_async_commit"))
rule("own.store_pair")(forward("store_pair"))


@rule("own.pick", "own.put")
def _in_registers(emit: Expressions, call: ir.Call) -> Code:
    return emit.call(call.op.removeprefix("own."), *call.args, **call.annotations)


def _is_constant_memory(emit: Expressions, address: ir.Expr) -> bool:
    match address:
        case ir.Address(buffer=buffer):
            return any(param.var is buffer and param.readonly and param.noalias for param in emit.kernel.params)
    return False


def _condition(arguments: tuple[ir.Expr, ...]) -> ir.Expr | None:
    always = not arguments or (isinstance(arguments[0], ir.Const) and arguments[0].value)
    return None if always else arguments[0]


def _check_size(emit: Expressions, call: ir.Call, value: ir.Expr) -> None:
    if value.dtype.bits * value.dtype.lanes != int(call.op[len("tl.ldg") :]):
        raise emit.unsupported(f"{value.dtype} is not the size that it moves")


@rule(*(f"tl.ldg{bits}" for bits in (32, 64, 128, 256)), *(f"tl.lds{bits}" for bits in (32, 64, 128)))
def _load(emit: Expressions, call: ir.Call) -> Code:
    _check_size(emit, call, call)
    source, condition = emit.pointer(call.args[0], call.dtype), _condition(call.args[1:])
    if condition is None:
        return Code(f"{source.atom}.load(0, {call.dtype.lanes})")
    readonly = {"readonly": True} if _is_constant_memory(emit, call.args[0]) else {}
    return emit.call("load_if", condition, source, call.dtype.lanes, **readonly)


@rule(*(f"tl.stg{bits}" for bits in (32, 64, 128, 256)), *(f"tl.sts{bits}" for bits in (32, 64, 128)))
def _store(emit: Expressions, call: ir.Call) -> Code:
    (target, value), condition = call.args[:2], _condition(call.args[2:])
    if call.op.endswith("32") and value.dtype.lanes == 1:  # the C function takes a uint32_t
        value = value if value.dtype.is_integer and value.dtype.bits == 32 else ir.Cast(U32, value)
    _check_size(emit, call, value)
    if condition is None:
        return Code(f"{emit.pointer(target, value.dtype).atom}.store(0, {emit.expr(value)})")
    return emit.call("store_if", condition, target, value)


@rule("tirx.ptx_ldg32")
def _load_word_or_zero(emit: Expressions, call: ir.Call) -> Code:
    to, condition, source, index = call.args
    if not isinstance(source, ir.Address) or emit.pointee(to).bits != 32:
        raise emit.unsupported("it loads an element of a buffer into an array of 32-bit elements")
    word = ir.Call(emit.pointee(to), "tl.ldg32", (source, condition))
    return Code(f"{emit.expr(to).atom}.store({emit.index(index)}, {emit.expr(word)})")


@rule("tl.__ldg")
def _load_readonly(emit: Expressions, call: ir.Call) -> Code:
    if not isinstance(address := call.args[0], ir.Address):
        raise emit.unsupported("it takes an element of a buffer")
    element = address.load
    bits = element.dtype.bits * element.dtype.lanes
    if element.index.dtype.lanes > 1 or bits < 8 or bits & (bits - 1):
        return emit.expr(element)
    return emit.call("load_readonly", address, element.dtype.lanes)


@rule("own.load_now")
def _load_now(emit: Expressions, call: ir.Call) -> Code:
    return emit.call("load_now", emit.pointer(call.args[0], call.dtype), call.dtype.lanes)


@rule("own.store_now")
def _store_now(emit: Expressions, call: ir.Call) -> Code:
    target, value = call.args
    return emit.call("store_now", emit.pointer(target, value.dtype), value)


@rule("tl.ptx_cp_async", "tirx.ptx_cp_async")
def _cp_async(emit: Expressions, call: ir.Call) -> Code:
    target, source, size = call.args[0], call.args[1], emit.integer(call.args[2])
    if call.op.startswith("tl."):  # this one counts elements
        size = size * emit.pointee(target).bits // 8
    if size not in (4, 8, 16):
        raise emit.unsupported(f"it copies 4, 8 or 16 bytes, not {size}")
    return emit.call("cp_async", target, source, size, *call.args[3:])


@rule("tirx.ptx_wait_group")
def _cp_async_wait(emit: Expressions, call: ir.Call) -> Code:
    # A count that is not constant cannot be encoded; waiting for everything is always safe.
    return emit.call("cp_async_wait", call.args[0].value if isinstance(call.args[0], ir.Const) else 0)


@rule("tl.prefetch_l1", "tl.prefetchu_l1", "tl.prefetch_l2")
def _prefetch(emit: Expressions, call: ir.Call) -> Code:
    level = "uniform" if call.op == "tl.prefetchu_l1" else call.op[-2:].upper()
    if level == "L2":
        level += {-1: "", 0: "::evict_normal"}.get(emit.integer(call.args[1]), "::evict_last")
    return emit.call("prefetch", call.args[0], level)
