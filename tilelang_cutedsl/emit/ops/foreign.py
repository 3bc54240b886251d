"""Functions that are not ours: CUDA C, which NVRTC compiles, and users' `@cute.jit` functions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.flags import Settings
from tilelang_cutedsl.emit.rules import extern, rule
from tilelang_cutedsl.support.dtypes import HANDLE, I32, U64, DType
from tilelang_cutedsl.support.python_code import Code

_C_INTEGERS = {"i8": "signed char", "u8": "uchar", "i16": "short", "u16": "ushort", "u32": "uint"}


@dataclass
class Imports:
    """What the kernels of one module call. Each kernel's `emit.state` holds it."""

    source: str
    """The program's own CUDA C."""
    cuda: str | None = None
    kernels: dict[str, str] = field(default_factory=dict)
    """The name and source of each that is given wholly as CUDA C."""
    cute: dict[tuple[str, str], int] = field(default_factory=dict)
    """(name, source) -> how many earlier functions have that name."""

    def definitions(self, settings: Settings) -> list[str]:
        lines = []
        if self.cuda is not None or self.kernels:
            text = "\n\n".join(filter(None, dict.fromkeys([self.source, *self.kernels.values()])))
            arguments = [_long_string(text)] * bool(text)
            arguments += [f"flags={settings.preprocessor_flags!r}"] * bool(settings.preprocessor_flags)
            arguments += [f"kernels={tuple(self.kernels)!r}"] * bool(self.kernels)
            lines += ["", f"CUDA = tl.CudaSource({', '.join(arguments)})"]
        if self.cute:
            entries = (
                f"    {self.key(*each)!r}: tl.CuteFunction({each[0]!r}, {_long_string(each[1])})," for each in self.cute
            )
            lines += ["", "CUTE = {", *entries, "}"]
        return lines

    def key(self, name: str, source: str) -> str:
        """Functions from one factory share their name, so those after the first are numbered."""
        number = self.cute.setdefault((name, source), sum(name == other for other, _ in self.cute))
        return f"{name} {number + 1}" if number else name


def whole_source(kernel: ir.Kernel) -> str | None:
    """That of a `T.CUDASourceCodeKernel`. If a pass had added to its body, the call would be refused as unknown."""
    match kernel.body:
        case (ir.Evaluate(value=ir.Call(op="own.cuda_kernel", args=(ir.Text(value=source), *_))),):
            return source
    return None


def _long_string(text: str) -> str:
    if "'''" in text or not text.replace("\n", "").replace("\t", "").isprintable():
        return repr(text)
    return "r'''" + text.rstrip("\n") + "\n'''"


def _is_discarded(emit: Expressions, call: ir.Call) -> bool:
    """Kernels often give a type to a call whose function returns nothing."""
    if _is_discarded not in emit.state:
        emit.state[_is_discarded] = {node.value for node in ir.walk(emit.kernel) if isinstance(node, ir.Evaluate)}
    return call.dtype.kind == "void" or call in emit.state[_is_discarded]


def _invoke(emit: Expressions, callee: str, arguments: Sequence[Any], **keywords: DType | int | None) -> Code:
    parts = [emit.argument(argument).text for argument in arguments]
    parts += [f"{key}={emit.argument(value)}" for key, value in keywords.items() if value is not None]
    return Code(f"{callee}({', '.join(parts)})")


@rule("own.imported_call")
def _imported_call(emit: Expressions, call: ir.Call) -> Code:
    function, args = emit.text(call.args[0]), call.args[1:]
    imports = emit.state[Imports]
    imports.cuda = imports.source
    lanes = call.dtype.lanes if call.dtype.lanes > 1 else None
    returns = None if _is_discarded(emit, call) else U64 if call.dtype == HANDLE else call.dtype
    arguments = [_c_argument(emit, arg) for arg in args]
    code = _invoke(emit, "CUDA.call", [function, *arguments], returns=returns, lanes=lanes)
    return emit.call("pointer_at", code) if returns and call.dtype == HANDLE else code


def _c_argument(emit: Expressions, arg: ir.Expr) -> Code | ir.Expr | str:
    """Constants stay constant expressions, and a buffer's element stays a place that the function may write."""
    match arg:
        case ir.Text():
            escaped = (
                chr(byte) if chr(byte).isalnum() and byte < 128 else f"\\{byte:03o}" for byte in arg.value.encode()
            )
            return f'"{"".join(escaped)}"'
        case ir.Const() if arg.dtype.is_integer and arg.dtype != I32 and arg.dtype.bits >= 8:
            name = _C_INTEGERS.get(arg.dtype.name, "int64_t" if arg.dtype.kind == "int" else "uint64_t")
            return f"({name}){int(arg.value) % 2**64}ull" if abs(arg.value) >= 2**63 else f"({name}){int(arg.value)}"
        case ir.Var(scope="grid_constant"):
            return emit.call("Reference", arg, const=True, c_type="CUtensorMap")
        case ir.Address(reference="") if arg.element.lanes > 1:
            return emit.call("Reference", arg, arg.element.lanes, by_address=True)
        case ir.Address(reference="mutable" | "const"):
            lanes = [arg.element.lanes] * (arg.element.lanes > 1)
            return emit.call("Reference", arg, *lanes, **({"const": True} if arg.reference == "const" else {}))
    return arg


@extern("cute_jit")
def _cute_function(emit: Expressions, call: ir.Call) -> Code:
    name, source, *args = call.args
    key = emit.state[Imports].key(emit.text(name), emit.text(source))
    if call.dtype.lanes > 1 or any(arg.dtype.lanes > 1 for arg in args):
        raise emit.unsupported("it takes scalars and pointers, not vectors")
    return _invoke(emit, f"CUTE[{key!r}]", args, returns=None if _is_discarded(emit, call) else call.dtype)
