"""The hook of `register_cuda_postproc`, which TileLang's CUDA backend calls with each program's source."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tilelang import tvm

_NAME = "tilelang_callback_cuda_postproc"
_lock = threading.Lock()


def hook() -> Callable[[str, Any], str] | None:
    with _lock:
        return tvm.get_global_func(_NAME, allow_missing=True)


@contextlib.contextmanager
def bypassed() -> Iterator[None]:
    """Inside, this thread gets source that the hook has not seen. Other threads' compiles still call it."""
    with _lock:
        original, thread = tvm.get_global_func(_NAME), threading.get_ident()

        def for_other_threads(code: str, target: Any) -> str:
            return code if threading.get_ident() == thread else original(code, target)

        tvm.register_global_func(_NAME, for_other_threads, override=True)
        try:
            yield
        finally:
            tvm.register_global_func(_NAME, original, override=True)
