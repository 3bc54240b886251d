"""PrimFunc -> host and device TIR, through the passes of TileLang's CUDA backend."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tilelang import tvm
from tilelang.backend.module import create_backend_context
from tilelang.engine.lower import _prepare_device_codegen_mod, lower_to_host_device_ir

from tilelang_cutedsl.options import CompileOptions


@dataclass(frozen=True)
class Lowered:
    func: Any
    """The PrimFunc that was lowered."""
    host: Any
    """IRModule: argument checks and launches."""
    device: Any
    """IRModule: one function per kernel, as the CUDA code generator would receive it."""


def lower(func: Any, options: CompileOptions) -> Lowered:
    context = create_backend_context({"kind": "cuda", "arch": options.arch}, None, "tvm_ffi")
    with tvm.transform.PassContext(opt_level=3, config=dict(options.pass_configs)), context.target:
        host, device, *_ = lower_to_host_device_ir(func, context)
        return Lowered(func, host, _prepare_device_codegen_mod(device))
