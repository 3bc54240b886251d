"""The CUDA backend's build of a program, to compare ours with."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

from tilelang import tvm
from tilelang.backend.module import create_backend_context
from tilelang.cuda.backend import tilelang_callback_cuda_compile
from tilelang.engine.lower import device_codegen_without_compile

from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.integration import targets
from tilelang_cutedsl.lowering import Lowered
from tilelang_cutedsl.lowering.dead_reducers import drop_dead_reducers
from tilelang_cutedsl.options import CompileOptions


def build_with_cuda(lowered: Lowered, options: CompileOptions) -> tuple[str, bytes]:
    """CUDA C and its cubin. Needs nvcc."""
    context = create_backend_context(targets.cuda_target(options.arch), None, "tvm_ffi")
    config = {**dict(options.pass_configs), "tl.device_compile_flags": options.nvcc_flags}
    with tvm.transform.PassContext(opt_level=3, config=config), context.target:
        source = str(device_codegen_without_compile(lowered.split_device, context).inspect_source())
        return source, bytes(tilelang_callback_cuda_compile(source, context.target, config))


def kernel_with_cuda(program: Program) -> Callable[..., Any]:
    """A kernel that takes every parameter, outputs too. Needs nvcc, and is kept in the CUDA backend's own cache."""
    # TileLang's own dispatch: ours would claim the compile under TILELANG_CUTEDSL_FORCE.
    dispatch = inspect.unwrap(sys.modules["tilelang.cache"]._resolve_cache_dispatch)
    cache, context, verbose = dispatch(targets.cuda_target(program.options.arch), None, "tvm_ffi", None)
    func = drop_dead_reducers(program.func)
    for name in ("tilelang_out_idx", "tilelang_callee_allocated_outputs"):
        func = func.without_attr(name)
    configs, flags = dict(program.options.pass_configs), program.options.nvcc_flags or None
    return cache.cached(func, None, backend_context=context, verbose=verbose, pass_configs=configs, compile_flags=flags)
