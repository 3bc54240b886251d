"""Calls into CUDA C.

Each call gets a small C function that spells it out, so the C++ compiler resolves templates, overloads, defaults and
macros. Arguments and the result cross by address, which leaves no calling convention to agree on; the linker inlines
the function and they are back in registers.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilelang_cutedsl.compat.jit_link import Form
from tilelang_cutedsl.device.core import pointers, trace
from tilelang_cutedsl.device.core.pointers import Pointer, Space
from tilelang_cutedsl.device.core.values import Type, Value, as_value, boolean, i8, u8, u16
from tilelang_cutedsl.device.core.vectors import vector
from tilelang_cutedsl.device.foreign import nvcc, nvrtc, preambles
from tilelang_cutedsl.device.foreign.unit import Compiled, RejectedError, Unit
from tilelang_cutedsl.errors import ForeignCallError
from tilelang_cutedsl.support.includes import Preprocessor

__all__ = ["CudaSource", "Reference"]

_SCALARS = {
    "boolean": "bool",
    "i4": "signed char",
    "u4": "uchar",
    "i8": "signed char",
    "u8": "uchar",
    "i16": "short",
    "u16": "ushort",
    "i32": "int",
    "u32": "uint",
    "i64": "int64_t",
    "u64": "uint64_t",
    "f16": "half_t",
    "bf16": "bfloat16_t",
    "tf32": "cutlass::tfloat32_t",
    "f32": "float",
    "f64": "double",
    "e4m3": "fp8_e4_t",
    "e5m2": "fp8_e5_t",
    "e8m0": "fp8_e8_t",
    "e2m1": "fp4_e2_t",
    "e2m3": "__nv_fp6_e2m3",
    "e3m2": "__nv_fp6_e3m2",
}
_INTEGER_VECTORS = {8: "char", 16: "short", 32: "int", 64: "longlong"}
_SYMBOL = re.compile(r"tilelang_cutedsl_call_\d+")
_LOG_LINES_SHOWN = 40


class Reference(NamedTuple):
    """An argument that is the element itself, which the function may take as `T&`."""

    pointer: Pointer
    lanes: int = 1
    const: bool = False
    c_type: str = ""
    """By default, the CUDA backend's name for the elements."""
    by_address: bool = False
    """Pass a pointer to it instead: a `Pointer` cannot say that it points at vectors."""


class _Wrapper(NamedTuple):
    function: str
    parameters: int
    statement: str


class CudaSource:
    """CUDA C that a module's kernels call. With no text, it still has CUDA's intrinsics and TileLang's headers."""

    def __init__(self, text: str = "", flags: Sequence[str] = (), kernels: Sequence[str] = ()) -> None:
        """`kernels` names the `__global__` functions in it that the program launches."""
        self.kernels = tuple(kernels)
        # Python keeps a file's byte-order mark in the text that it reads.
        self.text, self.flags = re.sub("(?m)^\ufeff", "", text), tuple(flags)
        self._symbols: dict[_Wrapper, str] = {}

    def call(self, function: str, *arguments: Any, returns: Type | None = None, lanes: int = 1) -> Value | None:
        """`function(arguments...)`, converted to `returns`. A string among the arguments is C text.

        With several `lanes`, the function is called for each lane of the arguments.
        """
        if lanes > 1:
            results = [self.call(function, *(_lane(a, i) for a in arguments), returns=returns) for i in range(lanes)]
            return vector(*(result for result in results if result is not None)) if returns else None
        addresses: list[Pointer] = []
        statement = f"{function}({', '.join(_spell(argument, addresses) for argument in arguments)})"
        if returns is not None:
            addresses.append(pointers.local(returns))
            statement = f"*({c_type(returns)}*){_parameter(len(addresses) - 1)} = ({c_type(returns)})({statement})"
        wrapper = _Wrapper(function, len(addresses), statement)
        symbol = self._symbols.setdefault(wrapper, f"tilelang_cutedsl_call_{len(self._symbols)}")
        raws = [address.to_space(Space.GENERIC).raw for address in addresses]
        trace.call(symbol, None, *raws, convergent="unit", always_inline="unit")
        return addresses[-1][0] if returns is not None else None

    def compile(self, target: trace.Target, lto: bool) -> bytes:
        """LTO IR, or a relocatable cubin. Edited modules may call this."""
        return self.compile_as(target, "ltoir" if lto else "cubin").code

    def compile_as(self, target: trace.Target, form: Form, is_whole: bool = False) -> Compiled:
        """Code to link with the calls that have been traced. If `is_whole`, a finished cubin.

        The files read leave out TileLang's and the CUDA wheels' headers, which are known by their versions.
        """
        lines = ['#line 1 "imported source"', self.text, ""]
        for wrapper, symbol in self._symbols.items():
            parameters = ", ".join(f"void* {_parameter(index)}" for index in range(wrapper.parameters))
            lines += [f'#line 1 "{symbol}"', f'extern "C" __device__ void {symbol}({parameters}) {{']
            lines += [f"  {wrapper.statement};", "}"]
        unit = Unit("\n".join(lines) + "\n", Preprocessor.from_words(self.flags), target, form, is_whole)
        code, read = self._compile(unit)
        known = tuple(f"{folder.resolve()}/" for folder in (*preambles.tilelang_folders(), *preambles.cuda_folders()))
        files = (path for path in dict.fromkeys(read) if os.path.isabs(path))
        return Compiled(code, [path for path in files if not os.path.realpath(path).startswith(known)])

    def kernels_in(self, cubin: bytes) -> tuple[str, ...]:
        for name in self.kernels:
            if f".text.{name}\0".encode() not in cubin:
                raise ForeignCallError.of(name, f'its source has no `extern "C" __global__ void {name}(...)`')
        return self.kernels

    def _compile(self, unit: Unit) -> Compiled:
        try:
            return nvrtc.compile_unit(unit)
        except RejectedError as error:
            if (tool := nvcc.find()) is None:
                advice = f"If nvcc takes this code, install one of CUDA {nvcc.RELEASES}: it is used where NVRTC fails."
                raise self.blame("NVRTC", str(error), advice) from None
            refusal = str(error)
        try:
            return nvcc.compile_unit(unit, tool)
        except RejectedError as error:
            # Of a mistake in the code both complain. Otherwise either may be the one that fails for its own reasons.
            raise self.blame("NVRTC", refusal, f"{tool} says:\n{self._shown(str(error))}") from None

    def blame(self, tool: str, log: str, addition: str = "") -> ForeignCallError:
        """The error for the call that `log` is most likely about."""
        functions = {symbol: wrapper.function for wrapper, symbol in self._symbols.items()}
        if call := _SYMBOL.search(log):
            function = functions[call[0]]
        else:
            # The function defined last before the faulty line, or the one whose symbol the linker misses.
            line = re.search(r"imported source\((\d+)\)", log)
            text = "\n".join(self.text.split("\n")[: int(line[1])]) if line else log
            names = [*functions.values(), *self.kernels]
            function = max(names, key=lambda name: text.rfind(name.split("<")[0].split("::")[-1]))
        return ForeignCallError.of(function, f"{tool} says:\n{self._shown(log)}\n{addition}".rstrip())

    def _shown(self, log: str) -> str:
        functions = {symbol: wrapper.function for wrapper, symbol in self._symbols.items()}
        log = _SYMBOL.sub(lambda symbol: f"call of {functions[symbol[0]]}", log)
        return "\n".join(f"  {line}" for line in log.splitlines()[:_LOG_LINES_SHOWN] if line.strip())


def c_type(type: Type, lanes: int = 1) -> str:
    """The type that the CUDA backend gives the same value."""
    if lanes == 1:
        return _SCALARS[type.name]
    bits = type.bits * lanes
    if type.kind == "float" and type.bits <= 8:
        return re.sub("_t$", f"_{lanes}_t", _SCALARS[type.name]).replace("fp6_", f"fp6x{lanes}_")
    if type.kind == "float" and type.bits > 16 and lanes <= 4:
        return f"{'float' if type.bits == 32 else 'double'}{lanes}"
    sign = "" if type.kind == "int" else "u"
    if type.is_integer and lanes <= (3 if type.bits == 8 else 4) and type.bits >= 8:
        return f"{sign}{_INTEGER_VECTORS[type.bits]}{lanes}"
    if bits <= 32 and type.is_integer:
        return f"{sign}int{bits}_t"
    return f"{sign}int{bits // 32}" if bits <= 128 else f"{sign}longlong{bits // 64}"


def _parameter(index: int) -> str:
    return f"tl_argument_{index}"


def _lane(argument: Any, lane: int) -> Any:
    return argument[lane] if isinstance(argument, Value) and argument.lanes > 1 else argument


def _spell(argument: Any, addresses: list[Pointer]) -> str:
    """The argument as C. What it needs at run time joins `addresses`."""
    match argument:
        case str():
            return argument
        case int():
            return "(-2147483647 - 1)" if argument == -(2**31) else str(argument).lower()
        case float() if math.isfinite(argument):
            return f"{argument.hex()}f"
        case Pointer():
            addresses.append(argument)
            return f"(({c_type(argument.type)}*){_parameter(len(addresses) - 1)})"
        case Reference(pointer, lanes, const, name, by_address):
            addresses.append(pointer)
            pointee = "const " * const + (name or c_type(pointer.type, lanes))
            return f"({'' if by_address else '*'}({pointee}*){_parameter(len(addresses) - 1)})"
    value = as_value(argument)
    if value.type is boolean and value.lanes > 1:
        value = u16(value)
    if value.type.bits == 4 and value.type.is_integer and value.lanes == 1:
        value = {"i4": i8, "u4": u8}[value.type.name](value)
    # It is const, so that a function which would change this copy fails to compile.
    return _spell(Reference(pointers.variable(value), value.lanes, const=True), addresses)
