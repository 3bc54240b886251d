"""Which extern calls go to the C++ compiler: those of the user's own CUDA C, and those that we do not know."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.ir import ops
from tilelang_cutedsl.support.cpp_names import parse_cpp_name
from tilelang_cutedsl.support.dtypes import BOOL, HANDLE, I32, DType

_TOKEN = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|(\w+)', re.DOTALL)


def identifiers(texts: Iterable[str]) -> frozenset[str]:
    """Those of C source, outside its comments and strings."""
    return frozenset(word for text in texts for word in _TOKEN.findall(text) if word)


def is_ours(function: str, mentioned: Collection[str]) -> bool:
    """Only a C++ compiler can tell what the source defines, so every name that it mentions goes to one."""
    base = parse_cpp_name(function).base
    return base in ops.TABLE and "." not in base and not all(part in mentioned for part in base.split("::"))


def imported_call(dtype: DType, function: str, args: Iterable[ir.Expr], constants: Collection[ir.Var]) -> ir.Call:
    """`constants` are the tensors whose elements C sees as `const`. A vector call is made lane by lane, by value."""
    passed = (_by_reference(arg, constants) if dtype.lanes == 1 else arg for arg in map(_promoted, args))
    return ir.Call(dtype, "own.imported_call", (ir.Text(HANDLE, function), *passed))


def _promoted(argument: ir.Expr) -> ir.Expr:
    """In C, arithmetic on narrow integers gives an int, and the function receives all of it."""
    is_narrow = argument.dtype.is_integer and argument.dtype.lanes == 1 and argument.dtype.bits < 32
    return ir.Cast(I32, argument) if is_narrow and isinstance(argument, (ir.Binary, ir.Not)) else argument


def _by_reference(argument: ir.Expr, constants: Collection[ir.Var]) -> ir.Expr:
    """In C an element is an lvalue, which the function may take as `T&` and write."""
    if not isinstance(argument, ir.Load) or not _has_address(argument):
        return argument
    return replace(ir.Address.of(argument), reference="const" if argument.buffer in constants else "mutable")


def _has_address(element: ir.Load) -> bool:
    dtype = element.dtype
    is_converted = dtype == HANDLE or (dtype.lanes > 1 and dtype.element == BOOL)
    return element.index.dtype.lanes == 1 and dtype.bits * dtype.lanes >= 8 and not is_converted
