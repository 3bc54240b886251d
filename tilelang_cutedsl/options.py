"""Frozen options. This is the only module that reads the environment."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class CompileOptions:
    """Everything besides the program that shapes what a compile produces."""

    arch: str
    pass_configs: tuple[tuple[str, Any], ...] = ()
    compile_flags: tuple[str, ...] = ()

    @classmethod
    def create(
        cls,
        arch: str,
        pass_configs: Mapping[Any, Any] | None = None,
        compile_flags: Iterable[str] | str | None = None,
    ) -> CompileOptions:
        """Normalise the arguments that TileLang's `compile` takes."""
        configs = {getattr(key, "value", key): value for key, value in (pass_configs or {}).items()}
        flags = (compile_flags,) if isinstance(compile_flags, str) else tuple(compile_flags or ())
        return cls(arch, tuple(sorted(configs.items())), flags)
