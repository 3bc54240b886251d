"""TileLang's own CUDA backend, whatever the plugin has claimed. It needs nvcc."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tilelang import tvm
from tilelang.cache import cached

from tilelang_cutedsl.compat.tilelang import patching
from tilelang_cutedsl.compat.tilelang.backends import registry


def build(device: Any, target: Any, config: Mapping[str, Any]) -> tuple[str, bytes]:
    """The CUDA C of lowered kernels, and its cubin."""
    context = registry.cuda_context(target)
    with tvm.transform.PassContext(opt_level=3, config=config), context.target:
        source = registry.print_kernels(device, context)
        return source, bytes(registry.tilelang_callback_cuda_compile(source, context.target, config))


def kernel(func: Any, target: Any, configs: Mapping[str, Any], flags: list[str]) -> Callable[..., Any]:
    """It takes every parameter, outputs too, and is kept in the CUDA backend's own cache."""
    for name in ("tilelang_out_idx", "tilelang_callee_allocated_outputs"):
        func = func.without_attr(name)
    with patching.originals():  # We would claim the compile under TILELANG_CUTEDSL_FORCE.
        return cached(
            func, None, target=target, execution_backend="tvm_ffi", pass_configs=configs, compile_flags=flags or None
        )
