"""TileLang's registry of backends, from 0.1.14 on. `early_registry` has the same names for the releases before."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilelang.backend.device_codegen import DeviceCodegen
from tilelang.backend.execution_backend import ExecutionBackendSpec
from tilelang.backend.module import _BACKENDS, BackendContext, BackendModule, create_backend_context
from tilelang.cuda.backend import tilelang_callback_cuda_compile
from tilelang.cuda.pipeline import CUDA_PIPELINE
from tilelang.engine.lower import device_codegen_without_compile, lower_to_host_device_ir

__all__ = ["BackendContext", "BackendModule", "tilelang_callback_cuda_compile"]


def declare(name: str, codegen: Callable[..., Any]) -> BackendModule:
    """A backend that lowers as the CUDA one does, for CUDA targets with `name` among their keys."""
    return BackendModule(
        name=name,
        target_kinds=("cuda",),
        supports_target=lambda target: name in target.keys,
        pipelines={"cuda": CUDA_PIPELINE},
        device_codegens={"cuda": DeviceCodegen(name, codegen, codegen)},
        execution_backends=(ExecutionBackendSpec(name),),
    )


def register(module: BackendModule) -> None:
    _BACKENDS[module.name] = module


def cuda_context(target: Any) -> BackendContext:
    """That of TileLang's own CUDA backend."""
    return create_backend_context(target, None, "tvm_ffi")


def run_passes(func: Any, context: BackendContext) -> Any:
    """The host's IRModule, and then the device's."""
    return lower_to_host_device_ir(func, context)[:2]


def print_kernels(device: Any, context: BackendContext) -> str:
    return str(device_codegen_without_compile(device, context).inspect_source())
