"""What the emitter takes for granted. A kernel that breaks it is refused here, at the user's line."""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.errors import Location, UnsupportedError

MAX_BLOCK_DEPTH = 90
"""Python allows 100 levels of indentation."""


def verify(kernel: ir.Kernel) -> ir.Kernel:
    _block(kernel.body, {param.var for param in kernel.params}, 0, False, kernel.location)
    return kernel


def _block(block: ir.Block, defined: set[ir.Var], depth: int, in_loop: bool, location: Location | None) -> None:
    if depth > MAX_BLOCK_DEPTH:
        raise UnsupportedError(f"loops and branches are nested over {MAX_BLOCK_DEPTH} deep", location)
    introduced = []
    for stmt in block:
        location = stmt.location or location
        for child in ir.children(stmt):
            if isinstance(child, ir.Expr):
                _expression(child, defined, location)
        if isinstance(stmt, (ir.Bind, ir.Alloc, ir.For)) and stmt.var not in defined:
            defined.add(stmt.var)
            introduced.append(stmt.var)
        match stmt:
            case ir.If():
                is_elif = len(stmt.otherwise) == 1 and isinstance(stmt.otherwise[0], ir.If)
                _block(stmt.then, defined, depth + 1, in_loop, location)
                _block(stmt.otherwise, defined, depth + (not is_elif), in_loop, location)
            case ir.For() | ir.While():
                _block(stmt.body, defined, depth + 1, True, location)
            case ir.Jump(kind="break" | "continue") if not in_loop:
                raise UnsupportedError(f"`{stmt.kind}` is outside any loop once the kernel is lowered", location)
    defined.difference_update(introduced)


def _expression(root: ir.Expr, defined: set[ir.Var], location: Location | None) -> None:
    bound = set()
    for node in ir.walk(root):
        match node:
            case ir.Bind():
                bound.add(node.var)
            case ir.Var() if node not in defined and node not in bound:
                raise UnsupportedError(f"{node.name!r} is used outside the block that defines it", location)
            case ir.Binary() if node.a.dtype != node.b.dtype:
                raise UnsupportedError(f"`{node.op}` has operands of types {node.a.dtype} and {node.b.dtype}", location)
