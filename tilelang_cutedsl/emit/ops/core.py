"""Allocations, addresses, bit casts and launch indices."""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.code import Code
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.rules import allocation, forward, rule
from tilelang_cutedsl.support.dtypes import U8

rule("predicated")(forward("predicated"))
rule("pointer_at")(forward("pointer_at"))
rule("generic_address")(forward("generic_address"))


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


@rule("launch_index")
def _launch_index(emit: Expressions, call: ir.Call) -> Code:
    (family, _, axis), extent = emit.text(call.args[0]).partition("."), call.args[1]
    function = {"threadIdx": "thread_idx", "blockIdx": "block_idx"}.get(family)
    if function is None:
        raise emit.unsupported(f"threads cannot be bound to {emit.text(call.args[0])}")
    if family == "threadIdx" and emit.kernel.threads:
        return emit.call(function, axis, emit.kernel.threads["xyz".index(axis)])
    return emit.call(function, axis, *([extent.value] if isinstance(extent, ir.Const) and family == "blockIdx" else []))


@rule("tirx.address_of")
def _address_of(emit: Expressions, call: ir.Call) -> Code:
    element = call.args[0]
    if not isinstance(element, ir.Load) or element.index.dtype.lanes > 1:
        raise emit.unsupported("only an element of a buffer has an address")
    return emit.offset(emit.pointer(element.buffer, element.dtype), element.index)


@rule("tirx.handle_add_byte_offset")
def _add_bytes(emit: Expressions, call: ir.Call) -> Code:
    return emit.offset(emit.pointer(call.args[0], U8), call.args[1])


@rule("tirx.reinterpret")
def _reinterpret(emit: Expressions, call: ir.Call) -> Code:
    source, to = call.args[0].dtype, call.dtype
    if source.bits * source.lanes != to.bits * to.lanes and (source.lanes, source.bits + to.bits) != (to.lanes, 12):
        raise emit.unsupported(f"{source} and {to} differ in size")
    return emit.call("reinterpret", emit.value(call.args[0]), to, *([to.lanes] if to.lanes > 1 or to.bits < 8 else []))
