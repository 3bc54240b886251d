"""TileLang's own lowering."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tilelang_cutedsl.compat import prover
from tilelang_cutedsl.compat.tilelang import lowering
from tilelang_cutedsl.lowering.floor_division import keep_floor_divisions
from tilelang_cutedsl.options import Z3_SHORTCUTS, CompileOptions


@dataclass(frozen=True)
class Lowered:
    func: Any
    """The PrimFunc that was lowered."""
    host: Any
    """IRModule: the launches, in a function that still has the program's parameters and buffers."""
    device: Any
    """IRModule: one function per kernel, ready to be read."""
    split_device: Any
    """The kernels as TileLang's passes left them, which is the form that `tilelang.lower` returns."""


@contextlib.contextmanager
def session(func: Any, options: CompileOptions) -> Iterator[Any]:
    """TVM's passes and analysers need this around them. It gives the backend that `lower` takes."""
    shortcuts = prover.shortcuts() if options.allows(Z3_SHORTCUTS) else contextlib.nullcontext()
    with (
        lowering.session(str(func.attrs["global_symbol"]), options.arch, dict(options.pass_configs)) as backend,
        shortcuts,
    ):
        yield backend


def lower(func: Any, backend: Any) -> Lowered:
    host, split_device = lowering.lower_and_split(func, backend)
    device = split_device.clone()
    for name, kernel in split_device.functions.items():
        device[name] = keep_floor_divisions(kernel)
    return Lowered(func, host, lowering.prepare_for_codegen(device), split_device)
