"""Launching from a bundle, with torch and the launcher alone."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from tilelang_cutedsl import options, runtime
from tilelang_cutedsl.bundle.file import Bundle


class LoadedBundle(Mapping[str, Any]):
    """A bundle's kernels for this machine's GPU, by the labels that `tilelang-cutedsl bundle list` shows."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._bundle = Bundle(path)
        arch = options.known_arch() or next(iter(self._bundle.archs), options.ARCH_WITHOUT_GPU)
        self._bundle.require_arch(arch)
        self._keys = self._bundle.labels(arch)
        self._functions = self._bundle.tuned_functions(arch)
        self._kernels: dict[str, runtime.Kernel] = {}

    @cached_property
    def tuned(self) -> Mapping[str, Any]:
        """The tuned functions, by label. Each picks its kernel by the call's shapes."""
        from tilelang_cutedsl.bundle.tuned import TunedFunction

        return {
            label: TunedFunction(label, choices, lambda choice: self._kernel(self._bundle.key_of(choice)))
            for label, choices in self._functions.items()
        }

    def __getitem__(self, label: str) -> Any:
        """A kernel, or else a tuned function."""
        if label not in self:
            raise KeyError(f"{label!r} is not in the bundle {self._bundle.path}; it has {self._choices(label)}")
        return self._kernel(self._keys[label]) if label in self._keys else self.tuned[label]

    def __contains__(self, label: object) -> bool:
        return label in self._keys or label in self._functions

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def _kernel(self, key: str) -> runtime.Kernel:
        if key not in self._kernels:
            artifact = self._bundle.artifact(key)
            with self._bundle.refusing(key):  # The launcher checks the plan.
                self._kernels[key] = runtime.Kernel(artifact)
        return self._kernels[key]

    def _choices(self, name: str) -> str:
        listings = {label: self._bundle.kernels[key] for label, key in self._keys.items()}
        variants = [f"{label!r}: {each.signature}" for label, each in listings.items() if each.name == name]
        return "; ".join(variants or map(repr, {**listings, **self._functions})) or "no kernels"
