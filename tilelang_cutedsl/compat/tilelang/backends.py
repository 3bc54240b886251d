"""Targets, and TileLang's registry of backends."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from tilelang import env
from tilelang.backend.target import auto_detect_target, register_target_detector, register_target_normalizer
from tvm.target import Target

from tilelang_cutedsl.compat.tilelang import package

HAS_CONTEXTS = not package.is_before("0.1.14")
"""Whether TileLang itself passes a BackendContext around."""

if TYPE_CHECKING or HAS_CONTEXTS:
    from tilelang_cutedsl.compat.tilelang import registry
else:
    from tilelang_cutedsl.compat.tilelang import early_registry as registry

__all__ = ["Target", "auto_detect_target", "registry"]

BackendContext: TypeAlias = registry.BackendContext
BackendModule: TypeAlias = registry.BackendModule
declare = registry.declare


def default_target() -> Any:
    return env.get_default_target()


def context_of(module: BackendModule, target: Target) -> BackendContext:
    host = Target("c")
    return BackendContext(module, Target(target, host), host, module.execution_backends[0])


def replace(module: BackendModule, normalize: Callable[[Any], Target | None]) -> None:
    """After this, no spelling of the target reaches TileLang's own backend of the same name."""
    registry.register(module)
    register_target_normalizer(module.name, normalize, override=True)


def add_detector(name: str, detect: Callable[[], Target | None]) -> None:
    register_target_detector(name, detect, override=True)
