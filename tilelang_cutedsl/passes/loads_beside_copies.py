"""Keep a global load in flight beside the `cp.async` copies that follow it.

Two things would make them take turns. ptxas moves a read-only load down to its use, past any wait for copies. And a
thread stalls at a load's first use, which may be only a cast that nothing needs yet.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.load_mover import escaped_buffers, pinned


def overlap_loads_with_copies(kernel: ir.Kernel) -> ir.Kernel:
    if not _waits(kernel.body):
        return kernel
    tensors = (param for param in kernel.params if param.var.scope == "global")
    read_only = {param.var: param for param in tensors if param.readonly and param.noalias}
    escaped = escaped_buffers(kernel)

    def visit(node: ir.Node) -> ir.Node:
        if not isinstance(node, (ir.Kernel, ir.For, ir.While)) or not _waits(node.body):
            return node
        body = _with_late_casts(node.body, escaped)
        for position, stmt in enumerate(body):
            match stmt:
                case ir.Bind(var=target) | ir.Store(buffer=ir.Var(scope="local" | "local.var") as target):
                    value = pinned(stmt.value, read_only)
                    if value is not stmt.value and _waits(_until_use(body, position, {target})):
                        body[position] = replace(stmt, value=value)
        return replace(node, body=tuple(body))

    return ir.rewrite(kernel, visit)


def _with_late_casts(block: ir.Block, escaped: set[ir.Node]) -> list[ir.Stmt]:
    body, loaded = list(block), set()
    for stmt in block:
        match stmt:
            case ir.Store(value=ir.Load(buffer=ir.Var(scope="global"))):
                loaded.add(stmt.buffer)
            case ir.Store(index=ir.Const(), value=ir.Cast(value=ir.Load(index=ir.Const()) as load, random_bits=None)):
                arrays = {load.buffer, stmt.buffer}
                if load.buffer in loaded and all(each.scope == "local" and each not in escaped for each in arrays):
                    position = body.index(stmt)
                    passed = _until_use(body, position, arrays)
                    jumps = any(isinstance(node, ir.Jump) for each in passed for node in ir.walk(each))
                    if _waits(passed) and not jumps:
                        body.insert(position + len(passed), body.pop(position))
    return body


def _until_use(body: list[ir.Stmt], position: int, names: set[ir.Var]) -> list[ir.Stmt]:
    """The statements after `position`, up to the first that mentions one of `names`."""
    rest = body[position + 1 :]
    return rest[: next((i for i, stmt in enumerate(rest) if not names.isdisjoint(ir.walk(stmt))), len(rest))]


def _waits(block: Iterable[ir.Stmt]) -> bool:
    nodes = (node for stmt in block for node in ir.walk(stmt))
    return any(isinstance(node, ir.Call) and node.op == "tirx.ptx_wait_group" for node in nodes)
