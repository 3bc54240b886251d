"""TileLang's own CUDA backend, whatever the plugin has claimed. It needs nvcc."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

from tilelang import tvm
from tilelang.backend.module import create_backend_context
from tilelang.cuda.backend import tilelang_callback_cuda_compile
from tilelang.engine.lower import device_codegen_without_compile


def build(device: Any, target: Any, config: Mapping[str, Any]) -> tuple[str, bytes]:
    """The CUDA C of lowered kernels, and its cubin."""
    context = create_backend_context(target, None, "tvm_ffi")
    with tvm.transform.PassContext(opt_level=3, config=config), context.target:
        source = str(device_codegen_without_compile(device, context).inspect_source())
        return source, bytes(tilelang_callback_cuda_compile(source, context.target, config))


def kernel(func: Any, target: Any, configs: Mapping[str, Any], flags: list[str]) -> Callable[..., Any]:
    """It takes every parameter, outputs too, and is kept in the CUDA backend's own cache."""
    # TileLang's own dispatch: ours would claim the compile under TILELANG_CUTEDSL_FORCE.
    dispatch = inspect.unwrap(sys.modules["tilelang.cache"]._resolve_cache_dispatch)
    cache, context, verbose = dispatch(target, None, "tvm_ffi", None)
    for name in ("tilelang_out_idx", "tilelang_callee_allocated_outputs"):
        func = func.without_attr(name)
    return cache.cached(
        func, None, backend_context=context, verbose=verbose, pass_configs=configs, compile_flags=flags or None
    )
