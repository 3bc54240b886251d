"""Launching from a bundle, with torch and the launcher alone."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping

from tilelang_cutedsl import options, runtime
from tilelang_cutedsl.bundle.file import Bundle


class LoadedBundle(Mapping[str, runtime.Kernel]):
    """A bundle's kernels for this machine's GPU, by the labels that `tilelang-cutedsl bundle list` shows."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._bundle = Bundle(path)
        arch = options.known_arch() or next(iter(self._bundle.archs), options.ARCH_WITHOUT_GPU)
        self._bundle.require_arch(arch)
        self._keys = self._bundle.labels(arch)
        self._kernels: dict[str, runtime.Kernel] = {}

    def __getitem__(self, label: str) -> runtime.Kernel:
        if label not in self._kernels:
            if label not in self._keys:
                raise KeyError(f"{label!r} is not in the bundle {self._bundle.path}; it has {self._choices(label)}")
            artifact = self._bundle.artifact(self._keys[label])
            with self._bundle.refusing(self._keys[label]):  # The launcher checks the plan.
                self._kernels[label] = runtime.Kernel(artifact)
        return self._kernels[label]

    def __contains__(self, label: object) -> bool:
        return label in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def _choices(self, name: str) -> str:
        listings = {label: self._bundle.kernels[key] for label, key in self._keys.items()}
        variants = [f"{label!r}: {each.signature}" for label, each in listings.items() if each.name == name]
        return "; ".join(variants or map(repr, listings)) or "no kernels"
