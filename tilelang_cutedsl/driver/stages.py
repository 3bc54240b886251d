"""The compiler's stages, from a PrimFunc to an artifact."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilelang_cutedsl import emit, host, ir, lowering, passes, toolchain
from tilelang_cutedsl import options as settings
from tilelang_cutedsl.artifact import Artifact, Binary
from tilelang_cutedsl.errors import CompileError, ForeignCallError, UnsupportedError
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.passes import two_blocks
from tilelang_cutedsl.support import deep_stack, includes, nvcc_flags

_OLDEST_SM = 80


def emit_source(lowered: lowering.Lowered, options: CompileOptions) -> str:
    """The CuTeDSL module for a lowered program's kernels."""
    preprocessor = includes.Preprocessor.of(nvcc_flags.of(options))

    def emit_module() -> str:
        alignments = host.checked_alignments(lowered.func, lowered.host, lowered.device)
        kernels = ir.read_module(lowered.device, lowered.func, alignments, preprocessor)
        return emit.emit_module(passes.legalize(kernels, options), options)

    try:
        return deep_stack.retry_if_deep(emit_module)
    except emit.UnsupportedCall as error:
        # Lowering keeps the lines of most statements, but the program as written has them all.
        raise UnsupportedError(error.message, ir.find_call(lowered.func, error.op) or error.location) from None


def compile_program(
    func: Any,
    options: CompileOptions,
    out_idx: Sequence[int] = (),
    source: str | None = None,
) -> Artifact:
    """Compile a PrimFunc, with no cache. `out_idx` lists the parameters that a call allocates and returns.

    `source` stands in for the emitted module.
    """
    if options.sm < _OLDEST_SM:
        raise UnsupportedError(f'CuTeDSL needs sm_{_OLDEST_SM} or later; for {options.arch}, keep target="cuda"')
    toolchain.start()
    return deep_stack.run_if_deep(func, lambda: _run_stages(func, options, out_idx, source))


def _run_stages(func: Any, options: CompileOptions, out_idx: Sequence[int], source: str | None) -> Artifact:
    lowered = lowering.lower(func, options)
    try:
        if source is None:
            source, binary = _emit_and_build(lowered, options)
        else:
            binary = toolchain.build(source)
    except ForeignCallError as error:
        raise CompileError(error.message, ir.find_call(func, error.function)) from None
    plan = host.build_plan(lowered.func, lowered.host, lowered.device, binary.kernels, out_idx)
    return Artifact(str(func.attrs["global_symbol"]), options.arch, source, binary, plan)


def _emit_and_build(lowered: lowering.Lowered, options: CompileOptions) -> tuple[str, Binary]:
    source = emit_source(lowered, options)
    binary = toolchain.build(source)
    # Only ptxas knows whether a kernel does with the registers that a second block leaves it.
    if two_blocks.TRACE in source and any(kernel.local_bytes for kernel in binary.kernels):
        flags = (*options.compile_flags, settings.flag_without("two-blocks"))
        if (roomy := emit_source(lowered, replace(options, compile_flags=flags))) != source:
            return roomy, toolchain.build(roomy)
    return source, binary
