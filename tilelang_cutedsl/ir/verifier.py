"""What passes and the emitter take for granted. A kernel that breaks it is refused here, at the user's line."""

from __future__ import annotations

from tilelang_cutedsl.errors import Location, UnsupportedError
from tilelang_cutedsl.ir import nodes as n
from tilelang_cutedsl.ir.module import Kernel, Module
from tilelang_cutedsl.ir.traverse import operands, walk

MAX_BLOCK_DEPTH = 90
"""Python allows 100 levels of indentation."""


class BrokenModuleError(AssertionError):
    """No program can cause it: it is a pass's fault."""


def verify(module: Module, *, is_legal: bool = True) -> None:
    """Before the required passes have run, the operands of an operator may still differ in type."""
    for kernel in module.kernels:
        _Verifier(kernel, is_legal).block(kernel.body, 0, False)
    for launch in module.launches():
        if all(kernel.name != launch.kernel for kernel in module.kernels):
            raise BrokenModuleError(f"there is no kernel {launch.kernel!r} to launch")
        wanted = [param.var.dtype for param in module.kernel(launch.kernel).params]
        if len(wanted) != len(launch.args) or (len(launch.grid), len(launch.block)) != (3, 3):
            raise BrokenModuleError(f"a launch of {launch.kernel!r} does not fit its {len(wanted)} parameters")


class _Verifier:
    def __init__(self, kernel: Kernel, is_legal: bool) -> None:
        self._is_legal = is_legal
        self._visible = {param.var for param in kernel.params}
        self._defined = set(self._visible)
        self._location: Location | None = kernel.location

    def block(self, block: n.Block, depth: int, in_loop: bool) -> None:
        if depth > MAX_BLOCK_DEPTH:
            raise UnsupportedError(f"loops and branches are nested over {MAX_BLOCK_DEPTH} deep", self._location)
        introduced = []
        for stmt in block:
            self._location = stmt.location or self._location
            for operand in operands(stmt):
                self._expression(operand)
            match stmt:
                case n.Bind() | n.Alloc():
                    introduced.append(self._define(stmt.var))
                case n.If():
                    is_elif = len(stmt.otherwise) == 1 and isinstance(stmt.otherwise[0], n.If)
                    self.block(stmt.then, depth + 1, in_loop)
                    self.block(stmt.otherwise, depth + (not is_elif), in_loop)
                case n.For():
                    self._define(stmt.var)
                    self.block(stmt.body, depth + 1, True)
                    self._visible.remove(stmt.var)
                case n.While():
                    self.block(stmt.body, depth + 1, True)
                case n.Jump(kind="break" | "continue") if not in_loop:
                    message = f"`{stmt.kind}` is outside any loop once the kernel is lowered"
                    raise UnsupportedError(message, self._location)
        self._visible.difference_update(introduced)

    def _define(self, var: n.Var) -> n.Var:
        if var in self._defined:
            raise BrokenModuleError(f"{var.name!r} is defined twice; a copy needs ir.with_fresh_names")
        self._defined.add(var)
        self._visible.add(var)
        return var

    def _expression(self, root: n.Expr) -> None:
        bound = []
        for node in walk(root):
            if isinstance(node, n.Var):
                if node not in self._visible:
                    raise UnsupportedError(f"{node.name!r} is used outside the block that defines it", self._location)
            elif isinstance(node, n.Bind):
                bound.append(self._define(node.var))
            elif isinstance(node, n.Binary) and self._is_legal and node.a.dtype != node.b.dtype:
                message = f"`{node.op}` has operands of types {node.a.dtype} and {node.b.dtype}"
                raise UnsupportedError(message, self._location)
        self._visible.difference_update(bound)
