"""The CUDA backend's build of a program, to compare ours with."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tilelang_cutedsl import lowering
from tilelang_cutedsl.compat.tilelang import cuda_backend
from tilelang_cutedsl.driver import ledger
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.integration import targets
from tilelang_cutedsl.passes.tile.dead_reducers import without_dead_reducers


class CudaBuild(NamedTuple):
    source: str
    cubin: bytes
    dynamic_shared_bytes: dict[str, Any]
    """By each kernel's name."""


def build_with_cuda(program: Program) -> CudaBuild:
    """Of the program as written, since our mends leave ops in it that only we know. Needs nvcc."""
    options, func = program.options, without_dead_reducers(program.func)
    with lowering.session(func, options) as backend:
        device = lowering.lower(func, backend).split_device
    config = {**dict(options.pass_configs), "tl.device_compile_flags": options.nvcc_flags}
    attributes = [kernel.attrs for kernel in device.functions.values()]
    shared = {str(each["global_symbol"]): each.get("dyn_shared_memory_buf", 0) for each in attributes}
    return CudaBuild(*cuda_backend.build(device, targets.cuda_target(options.arch), config), shared)


def kernel_with_cuda(program: Program) -> Callable[..., Any]:
    """A kernel that takes every parameter, outputs too. Needs nvcc."""
    options, func = program.options, without_dead_reducers(program.func)
    target = targets.cuda_target(options.arch)
    with targets.standing_aside(), ledger.paused():
        return cuda_backend.kernel(func, target, dict(options.pass_configs), options.nvcc_flags)
