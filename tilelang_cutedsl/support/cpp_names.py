"""The names of C++ functions, as `T.call_extern` spells them."""

from __future__ import annotations

import re
from typing import NamedTuple


class CppName(NamedTuple):
    base: str
    """`tl::AllReduce<tl::SumOp, 32>::run` has the base `tl::AllReduce::run`..."""
    template: tuple[str, ...]
    """...and the template arguments `tl::SumOp` and `32`."""


def parse_cpp_name(name: str) -> CppName:
    base, arguments, depth = "", [], 0
    for token in re.findall(r"[<>,]|[^<>,]+", name):
        depth -= token == ">"
        if depth == 0 and token not in "<>":
            base += token.strip()
        elif (depth, token) in ((0, "<"), (1, ",")):
            arguments.append("")
        elif depth > 0:
            arguments[-1] += token
        depth += token == "<"
    return CppName(base, tuple(argument.strip() for argument in arguments if argument.strip()))
