"""A program's parameters, and how its dynamic sizes are read from the arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.launches import Usage
from tilelang_cutedsl.errors import CompileError, UnsupportedError
from tilelang_cutedsl.host import dtypes
from tilelang_cutedsl.host.expressions import Expr, Expressions, narrow, product


@dataclass(frozen=True)
class _Extent:
    """A size or a stride of an input tensor, and what the program declares it to be."""

    field: str
    param: int
    dim: int
    declared: ir.Expr
    label: str


@dataclass(frozen=True)
class _Symbol:
    var: ir.Var
    slot: int
    sources: tuple[_Extent, ...]


class Signature:
    """Made before the body is translated, which needs its variables; finished after, when their uses are known."""

    def __init__(self, host: ir.Host, expressions: Expressions) -> None:
        self._params = host.arguments
        self._tensors = {index: param.tensor for index, param in enumerate(self._params) if param.tensor}
        self._outputs = host.outputs
        self._expressions = expressions
        self._symbols: list[_Symbol] = []
        self.symbols: list[dict[str, Any]] = []
        """The plan's symbols: number `i` is evaluated into slot `i`."""
        self._check_outputs()
        for index, param in enumerate(self._params):
            self._bind_parameter(index, param)
        self._bind_input_extents()
        for index in self._outputs:
            self._bind_output(self._tensors[index])
        expressions.used.clear()

    def finish(self, usage: Mapping[ir.Var, Usage]) -> tuple[list[dict[str, Any]], list[Any]]:
        """The plan's parameters, and the statements that check its symbols."""
        for index in self._outputs:
            for size in self._tensors[index].shape:
                self._expressions(size)
        used = set(self._expressions.used)
        checks = [check for symbol in self._symbols if symbol.var in used for check in self._checks(symbol, used)]
        for index, tensor in self._tensors.items():
            checks += self._layout_checks(index, tensor)
        return [self._describe(index, used, usage[param.var]) for index, param in enumerate(self._params)], checks

    def _check_outputs(self) -> None:
        for param in (self._params[index] for index in self._outputs):
            if param.tensor is None:
                raise ValueError(f"out_idx names {param.name!r}, which is not a tensor")
            if param.tensor.is_host_mapped:
                raise ValueError(f"out_idx names {param.name!r}, but host-mapped buffers must be preallocated")
            if not dtypes.accepted_torch_dtypes(param.type_name, param.tensor.element_bits):
                raise UnsupportedError(f"the output {param.name!r} cannot be allocated: torch has no {param.type_name}")

    def _bind_parameter(self, index: int, param: ir.Argument) -> None:
        value: Expr = ["arg", index]
        if param.tensor is None and not dtypes.is_scalar_type(param.var.dtype):
            raise UnsupportedError(f"the parameter {param.name!r} has type {param.type_name}, which cannot be passed")
        self._expressions.define(param.var, narrow(value, param.var.dtype) if param.var.dtype.is_float else value)
        if param.tensor and isinstance(offset := param.tensor.offset, ir.Var) and not self._expressions.knows(offset):
            self._expressions.define(offset, 0)  # a view's offset is already in its address

    def _add_symbol(self, var: ir.Var, value: Expr, sources: Sequence[_Extent] = ()) -> None:
        self._symbols.append(_Symbol(var, self._expressions.declare(var), tuple(sources)))
        self.symbols.append({"name": var.name, "value": value})

    def _bind_input_extents(self) -> None:
        extents = [
            _Extent(field, index, dim, declared, tensor.labels[first + dim])
            for index, tensor in self._tensors.items()
            if index not in self._outputs
            for field, declarations, first in (("size", tensor.shape, 0), ("stride", tensor.strides, len(tensor.shape)))
            for dim, declared in enumerate(declarations)
            if not isinstance(declared, ir.Const)
        ]
        # Sizes first, since torch gives a dimension of size 1 any stride; plain variables before equations.
        extents.sort(key=lambda extent: (extent.field == "stride", not isinstance(extent.declared, ir.Var)))
        while extents := [extent for extent in extents if self._unknowns(extent)]:
            solved = [(extent, value) for extent in extents if (value := self._solve(extent)) is not None]
            if not solved:
                extent = extents[0]
                raise CompileError(
                    f"cannot work out {self._unknowns(extent)[0].name!r} from {extent.field} {extent.dim} of "
                    f"{self._params[extent.param].name!r} ({extent.label}): "
                    "make it a parameter, or a size of another tensor"
                )
            var = self._unknowns(solved[0][0])[0]
            sources = [(extent, value) for extent, value in solved if self._unknowns(extent)[0] is var]
            self._add_symbol(var, _first_available(sources), [extent for extent, _ in sources])

    def _unknowns(self, extent: _Extent) -> list[ir.Var]:
        variables = dict.fromkeys(node for node in ir.walk(extent.declared) if isinstance(node, ir.Var))
        return [var for var in variables if not self._expressions.knows(var)]

    def _solve(self, extent: _Extent) -> Expr | None:
        """The value of an extent's only unknown. The launcher checks the whole extent afterwards."""
        actual: Expr = [extent.field, extent.param, extent.dim]
        if isinstance(extent.declared, ir.Var):
            return actual
        unknown, *others = self._unknowns(extent)
        if others or (line := self._as_line(extent.declared, unknown)) is None:
            return None
        slope, offset = line
        return ["select", slope, ["floordiv", ["sub", actual, offset], slope], 0]

    def _as_line(self, value: ir.Expr, unknown: ir.Var) -> tuple[Expr, Expr] | None:
        """The a and b for which it is `a * unknown + b`."""
        if value is unknown:
            return 1, 0
        if unknown not in ir.walk(value):
            return 0, self._expressions(value)
        if not isinstance(value, ir.Binary) or value.op not in ("+", "-", "*"):
            return None
        left, right = self._as_line(value.a, unknown), self._as_line(value.b, unknown)
        if left is None or right is None:
            return None
        if value.op != "*":
            sign = 1 if value.op == "+" else -1
            return _sum(left[0], product([sign, right[0]])), _sum(left[1], product([sign, right[1]]))
        (slope, offset), (other_slope, factor) = (left, right) if right[0] == 0 else (right, left)
        return None if other_slope else (product([slope, factor]), product([offset, factor]) if offset else 0)

    def _bind_output(self, tensor: ir.Tensor) -> None:
        shape = [*map(self._expressions, tensor.shape)]
        for dim, stride in enumerate(tensor.strides):
            if isinstance(stride, ir.Var) and not self._expressions.knows(stride):
                self._add_symbol(stride, product(shape[dim + 1 :]))

    def _checks(self, symbol: _Symbol, used: set[ir.Var]) -> list[Any]:
        value: Expr = ["var", symbol.slot]
        name, dtype = symbol.var.name, symbol.var.dtype
        carriers = sorted({source.param for source in symbol.sources})
        names = ", ".join(repr(self._params[index].name) for index in carriers) or "an output"
        checks: list[Any] = []
        if dtype.bits < 64:
            message = (
                f"{name!r}, a size or stride of {names}, does not fit in {dtype.kind}{dtype.bits}; declare it as int64"
            )
            checks.append(["check", ["eq", narrow(value, dtype), value], message])
        if carriers and not any(self._params[index].var in used for index in carriers):
            given: Expr = 0
            for index in carriers:
                given = ["select", ["given", index], 1, given]
            checks.append(["warn_unless", given, f"{name!r} is taken as 0, because None was passed for {names}"])
        return checks

    def _layout_checks(self, index: int, tensor: ir.Tensor) -> list[Any]:
        if tensor.offset is None or isinstance(tensor.offset, ir.Var):
            return []
        message = f"argument {self._params[index].name!r} declares an elem_offset, which a torch tensor cannot have"
        return [["check", ["select", ["given", index], ["eq", self._expressions(tensor.offset), 0], 1], message]]

    def _describe(self, index: int, used: set[ir.Var], usage: Usage) -> dict[str, Any]:
        param = self._params[index]
        common = {"name": param.name, "alignment": usage.alignment, "written": usage.written}
        if param.tensor:
            return {**common, **self._describe_tensor(index, param.tensor, used)}
        dtype = param.var.dtype
        described = {**common, "kind": "pointer" if dtype.kind == "handle" else dtype.kind, "dtype": param.type_name}
        return {**described, "bits": dtype.bits} if dtype.is_integer else described

    def _describe_tensor(self, index: int, tensor: ir.Tensor, used: set[ir.Var]) -> dict[str, Any]:
        param = self._params[index]
        shape, strides = [*map(self._expressions, tensor.shape)], [*map(self._expressions, tensor.strides)]
        gives_sizes = any(source.param == index for symbol in self._symbols for source in symbol.sources)
        return {
            "kind": "tensor",
            "dtype": param.type_name,
            "accepts": dtypes.accepted_torch_dtypes(param.type_name, tensor.element_bits),
            "pack": max(1, 8 // tensor.element_bits) if shape and param.type_name != "bool" else 1,
            "shape": shape,
            "labels": list(tensor.labels[: len(shape)]),
            "strides": strides or [product(shape[dim + 1 :]) for dim in range(len(shape))],
            "optional": param.var not in used and index not in self._outputs,
            "host_mapped": tensor.is_host_mapped,
            "takes_address": tensor.is_pointer and not gives_sizes,
        }


def _sum(a: Expr, b: Expr) -> Expr:
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    return ["add", a, b] if a and b else a or b


def _first_available(sources: Sequence[tuple[_Extent, Expr]]) -> Expr:
    """The value from the first tensor that is not None, or 0."""
    result: Expr = 0
    for extent, value in reversed(sources):
        result = ["select", ["given", extent.param], value, result]
    if len(sources) > 1 and sources[0][0].field == "stride":
        for extent, value in reversed(sources):
            result = ["select", ["lt", 1, ["size", extent.param, extent.dim]], value, result]
    return result
