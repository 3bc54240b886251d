"""Which compiles are ours, and the backend that TileLang sees for them."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from tilelang_cutedsl import options
from tilelang_cutedsl.compat.tilelang import backends
from tilelang_cutedsl.compat.tilelang.backends import BackendContext, Target
from tilelang_cutedsl.errors import UnsupportedError

NAME = "cutedsl"
_EXECUTION_BACKENDS = ("auto", "tvm_ffi", "cython", "nvrtc", "torch", NAME)
"""Accepted, and all served by the one launcher."""
_thread = threading.local()


def _no_runtime_module(*_: Any) -> NoReturn:
    raise UnsupportedError("tilelang-cutedsl builds no TVM runtime module; use tilelang.compile or tilelang.lower")


MODULE = backends.declare(NAME, _no_runtime_module)


def claim(target: Any, execution_backend: str | None = None) -> BackendContext | None:
    """Our context if a compile with these arguments is ours. As in TileLang, a target of None is the default one."""
    if getattr(_thread, "stands_aside", False):
        return None
    backend = "auto" if execution_backend is None else str(execution_backend).lower()
    chosen_by_kernel = target is not None
    target = target if chosen_by_kernel else backends.default_target()
    if isinstance(target, str) and target.strip() == "auto":
        chosen_by_kernel = False
        target = Target.current(allow_none=True) or _detect()
    kind, arch = _read(target)
    if kind != NAME and (kind != "cuda" or (chosen_by_kernel and backend != NAME and not options.force())):
        return None
    if backend not in _EXECUTION_BACKENDS:
        raise ValueError(f"Invalid execution backend {execution_backend!r}. Allowed: {', '.join(_EXECUTION_BACKENDS)}.")
    return _context(_resolve(arch))


@contextlib.contextmanager
def standing_aside() -> Iterator[None]:
    """Inside, no compile of this thread is ours."""
    before, _thread.stands_aside = getattr(_thread, "stands_aside", False), True
    try:
        yield
    finally:
        _thread.stands_aside = before


def for_cuda_backend(target: Any, execution_backend: str | None) -> dict[str, Any]:
    """These two arguments of a compile that is ours, as the CUDA backend takes them."""
    context = claim(target, execution_backend)
    assert context is not None
    is_usable = not isinstance(target, str) and _read(target)[0] == "cuda"
    is_ours = str(execution_backend or options.default_execution_backend()).lower() == NAME
    return {
        "target": target if is_usable else cuda_target(arch_of(context)),
        "execution_backend": "auto" if is_ours else execution_backend,
    }


def arch_of(context: BackendContext) -> str:
    return _resolve(_read(context.target)[1])


@functools.cache
def cuda_target(arch: str) -> Target:
    """The target that frontend code sees under the CUDA backend."""
    return Target({"kind": "cuda", "arch": arch})


def normalize(target: Any) -> Target | None:
    """TileLang's normaliser for the ways of writing our target."""
    kind, arch = _read(target)
    if kind != NAME:
        return None
    return target if isinstance(target, Target) else _our_target(_resolve(arch))


def detect_without_toolkit() -> Target | None:
    """TileLang's own detector takes a machine with no nvcc for one with no CUDA."""
    arch = options.known_arch()
    return cuda_target(arch) if arch else None


def _detect() -> Any:
    if options.known_arch() is None:
        with contextlib.suppress(ValueError):
            return backends.auto_detect_target()
    return NAME


def _read(target: Any) -> tuple[str, str | None]:
    """The kind, which is NAME for every spelling of ours, and the architecture if one is given."""
    if isinstance(target, str):
        return target.strip().lower(), None
    if isinstance(target, Target):
        kind, keys, arch = target.kind.name, target.keys, target.attrs.get("arch")
    elif isinstance(target, Mapping):
        kind, keys, arch = str(target.get("kind")), target.get("keys", ()), target.get("arch")
    else:
        return "", None
    return NAME if kind == "cuda" and NAME in keys else kind, arch and str(arch)


def _resolve(arch: str | None) -> str:
    # TVM writes sm_50, which CuTeDSL does not support, into a target that names no architecture.
    return options.default_arch() if arch in (None, "sm_50") else options.normalize_arch(str(arch))


def _our_target(arch: str) -> Target:
    return Target({"kind": "cuda", "arch": arch, "keys": [*cuda_target(arch).keys, NAME]})


@functools.cache
def _context(arch: str) -> BackendContext:
    return backends.context_of(MODULE, _our_target(arch))
