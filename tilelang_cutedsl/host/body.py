"""Host statements -> the plan's statements."""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.errors import CompileError
from tilelang_cutedsl.host.expressions import Expr, Expressions, narrow, product, to_bits, unsupported
from tilelang_cutedsl.support.dtypes import I32

Block = list[list[Any]]

_DESCRIPTOR_BYTES = 128


class Body:
    def __init__(self, expressions: Expressions, module: ir.Module) -> None:
        self.descriptors: list[dict[str, Any]] = []
        self._expr, self._module = expressions, module
        entries = [self._entry(launch) for launch in sorted(module.launches(), key=lambda launch: launch.kernel)]
        self.kernels = [entry for position, entry in enumerate(entries) if entry not in entries[:position]]
        """One for each kernel and set of launch attributes."""
        self._descriptor_of: dict[ir.Expr, int] = {}

    def block(self, block: ir.Block) -> Block:
        statements: Block = []
        for stmt in block:
            try:
                statements += self._statement(stmt)
            except CompileError as error:
                # Lowering drops the lines of branches and loops; the first line inside one is the nearest left.
                inside = (each.location for each in ir.statements(stmt) if each.location)
                raise type(error)(error.message, error.location or next(inside, None)) from None
        return statements

    def _statement(self, stmt: ir.Stmt) -> Block:
        expr = self._expr
        match stmt:
            case ir.Launch():
                index = self.kernels.index(self._entry(stmt))
                values, grid, block = (
                    [*map(self._argument, stmt.args)],
                    [*map(expr, stmt.grid)],
                    [*map(expr, stmt.block)],
                )
                return [["launch", index, grid, block, expr(stmt.shared_bytes), values]]
            case ir.Bind(value=ir.Call(op="own.tensor_map") as tensor_map):
                self._descriptor_of[stmt.var] = len(self.descriptors)
                self.descriptors.append(self._descriptor(tensor_map))
            case ir.Bind(value=ir.Call(op="own.workspace", args=factors)):
                bits = product([*map(expr, factors)])
                return [["workspace", expr.declare(stmt.var), ["floordiv", ["add", bits, 7], 8]]]
            case ir.Bind():
                value = narrow(expr(stmt.value), stmt.var.dtype)
                return [["let", expr.declare(stmt.var), value]]
            case ir.Alloc():
                expr.declare_host_buffer(stmt.var)
                return self._statement(ir.Store(stmt.var, ir.Const(I32, 0), stmt.initial)) if stmt.initial else []
            case ir.Store():
                return [["let", expr.cell(stmt), narrow(expr(stmt.value), stmt.value.dtype)]]
            case ir.Evaluate(value=ir.Call(op="own.check", args=(condition, ir.Text(value=message)))):
                return [["check", expr(condition), message]]
            case ir.Evaluate(value=ir.Call(op="own.persist", args=window)):
                return [["persist", *map(expr, window)]]
            case ir.Evaluate():
                expr(stmt.value)  # raises unless the call has no effect
            case ir.If():
                return [["if", expr(stmt.condition), self.block(stmt.then), self.block(stmt.otherwise)]]
            case ir.For():
                start, stop, step = map(expr, (stmt.start, stmt.stop, stmt.step))
                extent = ["sub", stop, start] if start else stop
                return [["for", expr.declare(stmt.var), start, extent, step, self.block(stmt.body)]]
            case ir.While():
                return [["while", expr(stmt.condition), self.block(stmt.body)]]
            case ir.Jump():
                return [[stmt.kind]]
            case _:
                raise unsupported(f"a {type(stmt).__name__} statement")
        return []

    def _entry(self, launch: ir.Launch) -> dict[str, Any]:
        kernel = self._module.kernel(launch.kernel)
        return {
            "name": kernel.name,
            "param_sizes": [_size(param.var) for param in kernel.params],
            "cluster": [max(size, 1) for size in kernel.cluster or (1, 1, 1)],
            "cooperative": launch.cooperative,
            "dependent": launch.dependent,
        }

    def _argument(self, arg: ir.Expr) -> Expr:
        if (index := self._descriptor_of.get(arg)) is not None:
            return ["descriptor", index]
        return to_bits(self._expr(arg), arg.dtype)

    def _descriptor(self, tensor_map: ir.Call) -> dict[str, Any]:
        address, *rest = tensor_map.args
        fields, notes = iter(map(self._expr, rest)), tensor_map.annotations

        def take(count: int) -> list[Expr]:
            return [next(fields) for _ in range(count)]

        rank, name = notes["rank"], next(node.name for node in ir.walk(address) if isinstance(node, ir.Var))
        descriptor = {"name": name, "dtype": notes["dtype"], "address": self._expr(address)}
        descriptor |= {"shape": take(rank), "strides": take(rank)[1:]}
        if notes["im2col"]:
            descriptor |= {"element_strides": take(rank), "lower": take(rank - 2), "upper": take(rank - 2)}
            descriptor |= {"box": take(2)[::-1]}  # TIR has pixels first; the driver, channels
        else:
            descriptor |= {"box": take(rank), "element_strides": take(rank)}
        return descriptor | {"im2col": notes["im2col"], "modes": take(4)}


def _size(param: ir.Var) -> int:
    return _DESCRIPTOR_BYTES if param.scope == "grid_constant" else (param.dtype.bits * param.dtype.lanes + 7) // 8
