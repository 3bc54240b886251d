"""The CUDA backend's build of a program, to compare ours with."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilelang_cutedsl.compat.tilelang import cuda_backend
from tilelang_cutedsl.driver import ledger
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.integration import targets
from tilelang_cutedsl.lowering import Lowered
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.passes.tile.dead_reducers import without_dead_reducers


def build_with_cuda(lowered: Lowered, options: CompileOptions) -> tuple[str, bytes]:
    """CUDA C and its cubin. Needs nvcc."""
    config = {**dict(options.pass_configs), "tl.device_compile_flags": options.nvcc_flags}
    return cuda_backend.build(lowered.split_device, targets.cuda_target(options.arch), config)


def kernel_with_cuda(program: Program) -> Callable[..., Any]:
    """A kernel that takes every parameter, outputs too. Needs nvcc."""
    options, func = program.options, without_dead_reducers(program.func)
    target = targets.cuda_target(options.arch)
    with targets.standing_aside(), ledger.paused():
        return cuda_backend.kernel(func, target, dict(options.pass_configs), options.nvcc_flags)
