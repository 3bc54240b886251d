"""Compile TileLang kernels through CuTeDSL.

Importing this package loads nothing heavy and switches nothing on.
"""

from __future__ import annotations

import sys
from functools import partial as _partial
from typing import TYPE_CHECKING, Any

from tilelang_cutedsl import autotune
from tilelang_cutedsl import options as _options
from tilelang_cutedsl.errors import (
    ArgumentError,
    BackendWarning,
    CompileError,
    Error,
    LaunchError,
    MismatchError,
    SetupError,
    ToolchainError,
    UnsupportedError,
)

if TYPE_CHECKING:
    import os
    from collections.abc import Iterable, Mapping, Sequence

    from tilelang_cutedsl.bundle.loading import LoadedBundle
    from tilelang_cutedsl.runtime import Kernel

__all__ = [
    "ArgumentError",
    "BackendWarning",
    "CompileError",
    "Error",
    "LaunchError",
    "MismatchError",
    "SetupError",
    "ToolchainError",
    "UnsupportedError",
    "autotune",
    "compile",
    "custom_op",
    "device_function",
    "enable",
    "load",
]

_options.anchor_paths()


def enable() -> None:
    """Do what TILELANG_TARGET=cutedsl does, for this process and those it starts. TileLang may be imported already."""
    from tilelang_cutedsl.startup import switch

    switch.enable()


def compile(
    func: Any,
    *,
    arch: str | None = None,
    out_idx: Sequence[int] | int | None = None,
    pass_configs: Mapping[Any, Any] | None = None,
    compile_flags: Iterable[str] | str | None = None,
) -> Kernel:
    """Compile a PrimFunc to a callable kernel with `.source`, `.ptx` and `.cubin`. Compiling needs no GPU.

    `arch` is a name such as "sm_90a", by default that of the current GPU. The other arguments are those of
    `tilelang.compile`. This works whether or not the backend is switched on, and leaves that as it is.
    """
    from tilelang_cutedsl.compat import contract

    contract.admit_tilelang()
    from tilelang_cutedsl.integration.kernel import compile_func

    return compile_func(func, arch, out_idx, pass_configs, compile_flags)


def custom_op(name: str, kernel: Any) -> Any:
    """Register the `torch.library` operator `name`, such as "my_project::silu", and return it.

    `kernel` is a compiled kernel, a `@tilelang.jit` or `@tilelang.autotune` function, or a `functools.partial` of such
    a function that binds keywords.
    """
    from tilelang_cutedsl.runtime import library

    function, bound = (
        (kernel.func, kernel.keywords) if isinstance(kernel, _partial) and not kernel.args else (kernel, {})
    )
    if type(function).__module__.startswith("tilelang."):
        from tilelang_cutedsl.autotune.entry import callee

        kernel = callee.of(function, bound) or kernel
    return library.custom_op(name, kernel)


def device_function(function: Any) -> Any:
    """Make a `@cute.jit` function callable inside TileLang kernels. Its return annotation gives the call's type."""
    from tilelang_cutedsl.integration.device_function import DeviceFunction

    caller = sys._getframe(1)
    return DeviceFunction(function, {} if caller.f_locals is caller.f_globals else dict(caller.f_locals))


def load(path: str | os.PathLike[str]) -> LoadedBundle:
    """The kernels of a bundle by name, with its tuned functions in `.tuned`. Imports neither TileLang nor CuTeDSL."""
    from tilelang_cutedsl.bundle.loading import LoadedBundle

    return LoadedBundle(path)
