"""A `for` whose body may change its bound becomes a `while`, because CUDA C reads the bound again on every turn."""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.support.dtypes import BOOL, HANDLE, I32


def reread_moving_bounds(kernel: ir.Kernel) -> ir.Kernel:
    return ir.rewrite(kernel, _reread)


def _written(node: ir.Node) -> tuple[ir.Node, ...]:
    match node:
        case ir.Store(buffer=buffer) | ir.Call(op="tirx.address_of", args=(ir.Load(buffer=buffer),)):
            return (buffer,)
        case ir.Call():
            return node.args
    return ()


def _reread(loop: ir.Node) -> ir.Node | ir.Block:
    if not isinstance(loop, ir.For):
        return loop
    read = {node.buffer for node in ir.walk(loop.stop) if isinstance(node, ir.Load)}
    if not read or all(read.isdisjoint(_written(node)) for statement in loop.body for node in ir.walk(statement)):
        return loop
    dtype, zero, at = loop.var.dtype, ir.Const(I32, 0), loop.location
    counter = ir.Var(HANDLE, f"next_{loop.var.name}", dtype, "local.var")
    advance = (
        ir.Bind(loop.var, ir.Load(dtype, counter, zero), location=at),
        ir.Store(counter, zero, ir.Binary(dtype, "+", loop.var, loop.step), location=at),
    )
    goes_on = ir.Binary(BOOL, "<", ir.Load(dtype, counter, zero), loop.stop)
    return ir.Alloc(counter, 1, loop.start, location=at), ir.While(goes_on, advance + loop.body, location=at)
