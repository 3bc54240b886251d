"""`registry` for TileLang 0.1.12 and 0.1.13, which register a backend part by part and pass bare targets around."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tilelang.backend.device_codegen import DeviceCodegen, register_device_codegen
from tilelang.backend.execution_backend import ExecutionBackendSpec, register_execution_backend
from tilelang.engine.lower import (
    canon_target_host,
    device_codegen_without_compile,
    lower_to_host_device_ir,
    tilelang_callback_cuda_compile,
)
from tvm.target import Target

__all__ = ["BackendContext", "BackendModule", "tilelang_callback_cuda_compile"]


class BackendModule(NamedTuple):
    name: str
    device_codegen: DeviceCodegen
    execution_backends: tuple[ExecutionBackendSpec]


class BackendContext(NamedTuple):
    module: BackendModule | None
    """None for TileLang's own."""
    target: Target
    target_host: Target
    execution_backend: ExecutionBackendSpec


def declare(name: str, codegen: Callable[..., Any]) -> BackendModule:
    def supports(target: Target) -> bool:
        return name in target.keys

    execution = ExecutionBackendSpec(name, supports_target=supports)
    return BackendModule(name, DeviceCodegen(name, codegen, codegen, supports), (execution,))


def register(module: BackendModule) -> None:
    register_device_codegen("cuda", module.device_codegen, override=True)
    register_execution_backend("cuda", *module.execution_backends, override=True)


def cuda_context(target: Any) -> BackendContext:
    host = Target(canon_target_host(target, None))
    return BackendContext(None, Target(Target(target), host), host, ExecutionBackendSpec("tvm_ffi"))


def run_passes(func: Any, context: BackendContext) -> Any:
    return lower_to_host_device_ir(func, context.target, context.target_host)[:2]


def print_kernels(device: Any, context: BackendContext) -> str:
    return str(device_codegen_without_compile(device, context.target).inspect_source())
