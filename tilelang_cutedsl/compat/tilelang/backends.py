"""Targets, and TileLang's registry of backends."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilelang import env
from tilelang.backend.device_codegen import DeviceCodegen
from tilelang.backend.execution_backend import ExecutionBackendSpec
from tilelang.backend.module import _BACKENDS, BackendContext, BackendModule
from tilelang.backend.target import auto_detect_target, register_target_detector, register_target_normalizer
from tilelang.cuda.pipeline import CUDA_PIPELINE
from tvm.target import Target

__all__ = ["BackendContext", "BackendModule", "Target", "auto_detect_target"]


def default_target() -> Any:
    return env.get_default_target()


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


def context_of(module: BackendModule, target: Target) -> BackendContext:
    host = Target("c")
    return BackendContext(module, Target(target, host), host, module.execution_backends[0])


def replace(module: BackendModule, normalize: Callable[[Any], Target | None]) -> None:
    """After this, no spelling of the target reaches TileLang's own backend of the same name."""
    _BACKENDS[module.name] = module
    register_target_normalizer(module.name, normalize, override=True)


def add_detector(name: str, detect: Callable[[], Target | None]) -> None:
    register_target_detector(name, detect, override=True)
