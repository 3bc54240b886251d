"""Switches tilelang-cutedsl on when TileLang is imported with TILELANG_TARGET=cutedsl.

Every interpreter start runs this, through tilelang_cutedsl.pth, so it imports only what Python has loaded already. The
variable is read at TileLang's import, which lets a script set it.
"""

import os
import sys

_OTHER_TARGETS = ("", "auto", "ascend", "c", "cpu", "cuda", "hip", "llvm", "metal", "rocm", "webgpu")
"""Earlier releases of TileLang read the variable too."""


def _is_requested() -> bool:
    value = os.environ.get("TILELANG_TARGET", "").strip()
    if value.lower() == "cutedsl":
        return True
    if value.lower().partition(" ")[0] not in _OTHER_TARGETS:
        import warnings

        from tilelang_cutedsl.errors import BackendWarning

        message = f"TILELANG_TARGET is {value!r}, not 'cutedsl', so tilelang-cutedsl is off"
        warnings.warn(message, BackendWarning, stacklevel=1)
    return False


class _Finder:
    searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "tilelang" or self.searching or not _is_requested():
            return None
        from importlib.util import find_spec

        self.searching = True
        try:
            spec = None if name in sys.modules else find_spec(name)
        finally:
            self.searching = False
        if spec is not None and spec.origin is not None:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: object) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: object) -> None:
        module.__loader__ = module.__spec__.loader = self._loader  # type: ignore[attr-defined]
        from tilelang_cutedsl.startup import switch

        switch.around_import(lambda: self._loader.exec_module(module))  # type: ignore[attr-defined]


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())  # type: ignore[arg-type]
