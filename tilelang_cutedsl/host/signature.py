"""A program's parameters, and how its dynamic sizes are read from the arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilelang import tvm

from tilelang_cutedsl.errors import CompileError, UnsupportedError
from tilelang_cutedsl.host import dtypes
from tilelang_cutedsl.host.access import Access
from tilelang_cutedsl.host.expressions import Expr, Expressions, is_scalar_type, key_of, narrow, product

tirx = tvm.tirx


@dataclass(frozen=True)
class _Extent:
    """A size or a stride of an input tensor, and what the program declares it to be."""

    field: str
    param: int
    dim: int
    declared: Any
    variables: tuple[Any, ...]


@dataclass(frozen=True)
class _Symbol:
    var: Any
    slot: int
    sources: tuple[_Extent, ...]


class Signature:
    """Made before the body is translated, which needs its variables; finished after, when their uses are known."""

    def __init__(self, func: Any, outputs: Sequence[int], expressions: Expressions) -> None:
        self._params = list(func.params)
        self._buffers = {i: func.buffer_map[param] for i, param in enumerate(self._params) if param in func.buffer_map}
        self._host_mapped = {int(index) for index in func.attrs.get("tl.host_mapped_params", ())}
        self._outputs = outputs
        self._expressions = expressions
        self._symbols: list[_Symbol] = []
        self.symbols: list[dict[str, Any]] = []
        """The plan's symbols: number `i` is evaluated into slot `i`."""
        self._check_outputs()
        for index, param in enumerate(self._params):
            self._bind_parameter(index, param)
        self._bind_input_extents()
        for index in outputs:
            self._bind_output(self._buffers[index])
        expressions.used.clear()

    def name(self, index: int) -> str:
        name = str(self._params[index].name)
        return str(self._buffers[index].name) if index in self._buffers and name.endswith("_handle") else name

    def finish(self, accesses: Mapping[int, Access]) -> tuple[list[dict[str, Any]], list[Any]]:
        """The plan's parameters, and the statements that check its symbols."""
        expressions = self._expressions
        for index in self._outputs:
            for size in self._buffers[index].shape:
                expressions(size)
        used = set(expressions.used)
        checks = [
            check for symbol in self._symbols if key_of(symbol.var) in used for check in self._checks(symbol, used)
        ]
        for index, buffer in self._buffers.items():
            checks += self._layout_checks(index, buffer)
        return [self._describe(index, used, accesses) for index in range(len(self._params))], checks

    def _check_outputs(self) -> None:
        for index in self._outputs:
            if index not in self._buffers:
                raise ValueError(f"out_idx names {self.name(index)!r}, which is not a tensor")
            if index in self._host_mapped:
                raise ValueError(f"out_idx names {self.name(index)!r}, but host-mapped buffers must be preallocated")
            if not dtypes.accepted_torch_dtypes(dtype := self._buffers[index].dtype):
                raise UnsupportedError(f"the output {self.name(index)!r} cannot be allocated: torch has no {dtype}")

    def _bind_parameter(self, index: int, param: Any) -> None:
        if (buffer := self._buffers.get(index)) is not None:
            self._expressions.define(buffer.data, ["arg", index])
            if isinstance(buffer.elem_offset, tirx.Var) and not self._expressions.knows(buffer.elem_offset):
                self._expressions.define(buffer.elem_offset, 0)  # a view's offset is already in its address
        elif not is_scalar_type(param.dtype):
            raise UnsupportedError(f"the parameter {param.name!r} has type {param.dtype}, which cannot be passed")
        else:
            value: Expr = ["arg", index]
            self._expressions.define(param, narrow(value, param.dtype) if dtypes.float_format(param.dtype) else value)

    def _add_symbol(self, var: Any, value: Expr, sources: Sequence[_Extent] = ()) -> None:
        self._symbols.append(_Symbol(var, self._expressions.declare(var), tuple(sources)))
        self.symbols.append({"name": str(var.name), "value": value})

    def _bind_input_extents(self) -> None:
        extents = [
            _Extent(field, index, dim, declared, _variables(declared))
            for index, buffer in self._buffers.items()
            if index not in self._outputs
            for field, declarations in (("size", buffer.shape), ("stride", buffer.strides))
            for dim, declared in enumerate(declarations)
            if not isinstance(declared, tirx.IntImm)
        ]
        # Sizes first, since torch gives a dimension of size 1 any stride; plain variables before equations.
        extents.sort(key=lambda extent: (extent.field == "stride", not isinstance(extent.declared, tirx.Var)))
        while extents := [extent for extent in extents if self._unknowns(extent)]:
            solved = [(extent, value) for extent in extents if (value := self._solve(extent)) is not None]
            if not solved:
                extent = extents[0]
                raise CompileError(
                    f"cannot work out {self._unknowns(extent)[0].name!r} from {extent.field} {extent.dim} of "
                    f"{self.name(extent.param)!r} ({extent.declared}): make it a parameter, or a size of another tensor"
                )
            var = self._unknowns(solved[0][0])[0]
            sources = [(extent, value) for extent, value in solved if self._unknowns(extent)[0].same_as(var)]
            self._add_symbol(var, _first_available(sources), [extent for extent, _ in sources])

    def _unknowns(self, extent: _Extent) -> list[Any]:
        return [var for var in extent.variables if not self._expressions.knows(var)]

    def _solve(self, extent: _Extent) -> Expr | None:
        """The value of an extent's only unknown. The launcher checks the whole extent afterwards."""
        actual: Expr = [extent.field, extent.param, extent.dim]
        if isinstance(extent.declared, tirx.Var):
            return actual
        unknowns = self._unknowns(extent)
        line = tvm.arith.detect_linear_equation(extent.declared, unknowns) if len(unknowns) == 1 else ()
        if not line:
            return None
        slope, offset = map(self._expressions, line)
        return ["select", slope, ["floordiv", ["sub", actual, offset], slope], 0]

    def _bind_output(self, buffer: Any) -> None:
        shape = [self._expressions(size) for size in buffer.shape]
        for dim, stride in enumerate(buffer.strides):
            if isinstance(stride, tirx.Var) and not self._expressions.knows(stride):
                self._add_symbol(stride, product(shape[dim + 1 :]))

    def _checks(self, symbol: _Symbol, used: set[int]) -> list[Any]:
        value: Expr = ["var", symbol.slot]
        name, dtype = symbol.var.name, symbol.var.dtype
        carriers = sorted({source.param for source in symbol.sources})
        names = ", ".join(repr(self.name(index)) for index in carriers) or "an output"
        checks: list[Any] = []
        if dtype.bits < 64:
            message = f"{name!r}, a size or stride of {names}, does not fit in {dtype}; declare it as int64"
            checks.append(["check", ["eq", narrow(value, dtype), value], message])
        if carriers and not any(key_of(self._buffers[index].data) in used for index in carriers):
            given: Expr = 0
            for index in carriers:
                given = ["select", ["given", index], 1, given]
            checks.append(["warn_unless", given, f"{name!r} is taken as 0, because None was passed for {names}"])
        return checks

    def _layout_checks(self, index: int, buffer: Any) -> list[Any]:
        if isinstance(buffer.elem_offset, tirx.Var) or (offset := self._expressions(buffer.elem_offset)) == 0:
            return []
        message = f"argument {self.name(index)!r} declares an elem_offset, which a torch tensor cannot have"
        return [["check", ["select", ["given", index], ["eq", offset, 0], 1], message]]

    def _describe(self, index: int, used: set[int], accesses: Mapping[int, Access]) -> dict[str, Any]:
        param, access = self._params[index], accesses.get(index, Access())
        common = {"name": self.name(index), "alignment": access.alignment, "written": access.written}
        if index in self._buffers:
            return {**common, **self._describe_tensor(index, self._buffers[index], used)}
        dtype = str(param.dtype)
        if dtypes.is_integer(param.dtype):
            kind = "uint" if dtypes.is_unsigned(param.dtype) else "int"
            return {**common, "kind": kind, "dtype": dtype, "bits": int(param.dtype.bits)}
        return {**common, "kind": {"handle": "pointer", "bool": "bool"}.get(dtype, "float"), "dtype": dtype}

    def _describe_tensor(self, index: int, buffer: Any, used: set[int]) -> dict[str, Any]:
        shape = [self._expressions(size) for size in buffer.shape]
        strides = [self._expressions(stride) for stride in buffer.strides]
        gives_sizes = any(source.param == index for symbol in self._symbols for source in symbol.sources)
        declared_as_pointer = not self._params[index].name.endswith("_handle")
        return {
            "kind": "tensor",
            "dtype": str(buffer.dtype),
            "accepts": dtypes.accepted_torch_dtypes(buffer.dtype),
            "pack": dtypes.elements_per_byte(buffer.dtype) if shape and str(buffer.dtype) != "bool" else 1,
            "shape": shape,
            "labels": [_label(size) for size in buffer.shape],
            "strides": strides or [product(shape[dim + 1 :]) for dim in range(len(shape))],
            "optional": key_of(buffer.data) not in used and index not in self._outputs,
            "host_mapped": index in self._host_mapped,
            "takes_address": declared_as_pointer and not gives_sizes,
        }


def _label(size: Any) -> str:
    if isinstance(size, tirx.IntImm):
        return str(size.value)
    return str(size.name if isinstance(size, tirx.Var) else size)


def _variables(expr: Any) -> tuple[Any, ...]:
    if isinstance(expr, tirx.Var):
        return (expr,)
    found: list[Any] = []
    tirx.stmt_functor.post_order_visit(expr, lambda node: found.append(node) if isinstance(node, tirx.Var) else None)
    return tuple(found)


def _first_available(sources: Sequence[tuple[_Extent, Expr]]) -> Expr:
    """The value from the first tensor that is not None, or 0."""
    result: Expr = 0
    for extent, value in reversed(sources):
        result = ["select", ["given", extent.param], value, result]
    if len(sources) > 1 and sources[0][0].field == "stride":
        for extent, value in reversed(sources):
            result = ["select", ["lt", 1, ["size", extent.param, extent.dim]], value, result]
    return result
