"""Send calls of the user's own CUDA C to it, even where we have a rule for a function of the same name."""

from __future__ import annotations

import re

from tilelang_cutedsl import ir
from tilelang_cutedsl.support.dtypes import HANDLE, I32

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)


def mark_imported_calls(kernel: ir.Kernel) -> ir.Kernel:
    """Only a C++ compiler can tell what the source defines, so every name that it mentions goes to one."""
    if not (kernel.imported_source or kernel.included_texts):
        return kernel
    texts = (kernel.imported_source, *kernel.included_texts)
    mentioned = {word for text in texts for word in re.findall(r"\w+", _COMMENT_OR_STRING.sub(" ", text))}

    def mark(node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.Call) or not node.is_extern:
            return node
        if not mentioned.issuperset(re.findall(r"\w+", re.sub(r"<.*>", "", node.op))):
            return node
        return ir.Call(node.dtype, "imported_call", (ir.Text(HANDLE, node.op), *map(_promoted, node.args)))

    return ir.rewrite(kernel, mark)


def _promoted(argument: ir.Expr) -> ir.Expr:
    """In C, arithmetic on narrow integers gives an int, and the function receives all of it."""
    is_narrow = argument.dtype.is_integer and argument.dtype.lanes == 1 and argument.dtype.bits < 32
    return ir.Cast(I32, argument) if is_narrow and isinstance(argument, (ir.Binary, ir.Not)) else argument
