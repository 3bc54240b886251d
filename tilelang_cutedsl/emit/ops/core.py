"""Allocations, addresses and bit casts."""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.rules import allocation, forward, rule
from tilelang_cutedsl.support.dtypes import U8
from tilelang_cutedsl.support.python_code import Code

rule("own.predicated")(forward("predicated"))
rule("own.pointer_at")(forward("pointer_at"))
rule("own.generic_address", "own.compared_address")(forward("generic_address"))
rule("own.wrapped")(forward("wrapped"))


@allocation("local")
def _local(emit: Expressions, alloc: ir.Alloc) -> Code:
    return emit.call("local", alloc.var.pointee, alloc.size)


@allocation("local.var")
def _variable(emit: Expressions, alloc: ir.Alloc) -> Code:
    assert alloc.initial is not None
    return emit.call("variable", emit.value(alloc.initial))


@allocation("shared", "shared.barrier", "shared.cluster_barrier")
def _shared(emit: Expressions, alloc: ir.Alloc) -> Code:
    return emit.call("shared", alloc.var.pointee, alloc.size)


@allocation("shared.dyn")
def _dynamic_shared(emit: Expressions, alloc: ir.Alloc) -> Code:
    return emit.call("dynamic_shared", alloc.var.pointee)


@rule("tirx.address_of")
def _address_of(emit: Expressions, call: ir.Call) -> Code:
    """That of an element is an `ir.Address`."""
    raise emit.unsupported("only an element of a buffer has an address")


@rule("tirx.handle_add_byte_offset")
def _add_bytes(emit: Expressions, call: ir.Call) -> Code:
    return emit.offset(emit.pointer(call.args[0], U8), call.args[1])


@rule("tirx.reinterpret")
def _reinterpret(emit: Expressions, call: ir.Call) -> Code:
    source, to = call.args[0].dtype, call.dtype
    if source.bits * source.lanes != to.bits * to.lanes and (source.lanes, source.bits + to.bits) != (to.lanes, 12):
        raise emit.unsupported(f"{source} and {to} differ in size")
    return emit.call("reinterpret", emit.value(call.args[0]), to, *([to.lanes] if to.lanes > 1 or to.bits < 8 else []))
