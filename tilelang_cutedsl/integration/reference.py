"""The CUDA backend's build of a program, to compare ours with."""

from __future__ import annotations

from tilelang import tvm
from tilelang.backend.module import create_backend_context
from tilelang.cuda.backend import tilelang_callback_cuda_compile

from tilelang_cutedsl.integration import targets
from tilelang_cutedsl.lowering import Lowered
from tilelang_cutedsl.options import CompileOptions


def build_with_cuda(lowered: Lowered, options: CompileOptions) -> tuple[str, bytes]:
    """CUDA C and its cubin. Needs nvcc."""
    context = create_backend_context(targets.cuda_target(options.arch), None, "tvm_ffi")
    config = {**dict(options.pass_configs), "tl.device_compile_flags": list(options.compile_flags)}
    with tvm.transform.PassContext(opt_level=3, config=config), context.target:
        source = str(context.codegen_device(lowered.device, compile_device=False).inspect_source())
        return source, bytes(tilelang_callback_cuda_compile(source, context.target, config))
