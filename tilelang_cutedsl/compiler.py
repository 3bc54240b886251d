"""The compiler's stages, in order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilelang_cutedsl import emit, host, ir, lowering, passes, toolchain
from tilelang_cutedsl.artifact import Artifact
from tilelang_cutedsl.options import CompileOptions


def emit_source(lowered: lowering.Lowered, options: CompileOptions) -> str:
    """The CuTeDSL module for a lowered program's kernels."""
    return emit.emit_module(passes.legalize(ir.read_module(lowered.device), options), options)


def compile_program(func: Any, options: CompileOptions, out_idx: Sequence[int] = ()) -> Artifact:
    """Compile a PrimFunc. `out_idx` lists the parameters that a call allocates and returns."""
    lowered = lowering.lower(func, options)
    source = emit_source(lowered, options)
    binary = toolchain.build(source)
    plan = host.build_plan(lowered.func, lowered.host, lowered.device, binary.kernels, out_idx)
    return Artifact(str(func.attrs["global_symbol"]), options.arch, source, binary, plan)
