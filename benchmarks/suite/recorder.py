"""Watches TileLang compile: which backend built each kernel, in how long, and which cases launch it."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import importlib
import json
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.backends import backend_of
from benchmarks.ops import ops_in

Note = dict[str, Any]


@dataclass
class _Compile:
    note: Note
    lowered: Any = None


_current: contextvars.ContextVar[_Compile | None] = contextvars.ContextVar("compile", default=None)
"""It follows a compile into the thread that some lowerings run in."""


@contextlib.contextmanager
def _inside(current: _Compile) -> Iterator[_Compile]:
    token = _current.set(current)
    try:
        yield current
    finally:
        _current.reset(token)


def key_of(func: Any) -> str:
    """The same in every process and under every backend."""
    from tilelang import tvm

    return f"{tvm.ir.structural_hash(func, map_free_vars=True) % 2**64:016x}"


class Recorder:
    """Passes a note to `report` when a compile starts, when it ends, and at a kernel's first launch in each case."""

    def __init__(self, report: Callable[[Note], None], keep_in: Path | None = None) -> None:
        self._report = report
        self._keep_in = keep_in
        self._launched: list[tuple[weakref.ref[Any], Note]] = []

    def install(self, backend: str) -> None:
        import tilelang

        jit: Any = sys.modules["tilelang.jit"]
        jit.cached = self._compiling(jit.cached, is_method=False)
        tilelang.JITKernel.__init__ = self._compiling(tilelang.JITKernel.__init__, is_method=True)
        if context := getattr(sys.modules.get("tilelang.backend.module"), "BackendContext", None):
            context.lower = self._lowering(context.lower)
        else:  # an older release
            engine: Any = sys.modules["tilelang.engine.lower"]
            engine.lower_to_host_device_ir = self._lowering(engine.lower_to_host_device_ir)
        if backend == "ours":
            lowering: Any = importlib.import_module("tilelang_cutedsl.lowering")
            lowering.lower = self._lowering(lowering.lower)

    def paused(self) -> contextlib.AbstractContextManager[object]:
        """Inside, this thread's compiles leave no notes."""
        return _inside(_Compile({}))

    def start_case(self) -> None:
        """Watch again for the kernels that earlier cases left in memory."""
        launched, self._launched = self._launched, []
        for reference, note in launched:
            if (kernel := reference()) is not None:
                self._watch_launch(kernel, {name: note[name] for name in ("name", "key", "backend")})

    def _compiling(self, original: Callable[..., Any], is_method: bool) -> Callable[..., Any]:
        @functools.wraps(original)
        def compile_kernel(*args: Any, **kwargs: Any) -> Any:
            given = {**dict(zip(("func", "out_idx"), args[is_method:], strict=False)), **kwargs}
            if _current.get() is not None or not hasattr(given.get("func"), "buffer_map"):
                return original(*args, **kwargs)
            note = self._describe(given)
            self._report(note)  # in case the compile takes the process down
            start = time.perf_counter()
            with _inside(_Compile(note)) as current:
                result = original(*args, **kwargs)
            seconds = time.perf_counter() - start
            kernel = args[0] if is_method else result
            if getattr(kernel, "adapter", None) is not None:
                note.update({"backend": backend_of(kernel), "compile_s" if "lowering_s" in note else "load_s": seconds})
                if self._keep_in is not None and note["backend"] == "ours" and (lowered := current.lowered):
                    note["ops"] = sorted(ops_in(lowered.func, *lowered.device.functions.values()))
                self._report(note)
                self._watch_launch(kernel, note)
            return result

        return compile_kernel

    def _lowering(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def lower(*args: Any, **kwargs: Any) -> Any:
            if (current := _current.get()) is None:
                return original(*args, **kwargs)
            note = current.note
            before, start = note.get("lowering_s", 0.0), time.perf_counter()
            try:
                current.lowered = original(*args, **kwargs)
                return current.lowered
            finally:
                note["lowering_s"] = before + time.perf_counter() - start  # replaces what nested calls added

        return lower

    def _watch_launch(self, kernel: Any, note: Note) -> None:
        launch, reference = kernel.torch_function, weakref.ref(kernel)
        pending = [True]

        def first_launch(*args: Any, **kwargs: Any) -> Any:
            if not pending:
                return launch(*args, **kwargs)
            pending.clear()
            if (owner := reference()) is not None and owner.torch_function is first_launch:
                owner.torch_function = launch
            self._launched.append((reference, note))
            self._report({**note, "launched": True})
            start = time.perf_counter()
            result = launch(*args, **kwargs)
            if "compile_s" in note:  # the built-in backend does most of its compiling here
                self._report({**note, "first_launch_s": time.perf_counter() - start})
            return result

        kernel.torch_function = first_launch

    def _describe(self, given: dict[str, Any]) -> Note:
        from tilelang import tvm

        func = given["func"]
        name = str((func.attrs or {}).get("global_symbol", "main"))
        key = key_of(func)
        if self._keep_in is not None and not (path := self._keep_in / key).exists():
            configs = {getattr(key, "value", key): value for key, value in (given.get("pass_configs") or {}).items()}
            options = {"out_idx": given.get("out_idx"), "compile_flags": given.get("compile_flags")}
            with contextlib.suppress(Exception):  # a function that cannot be saved must not fail its test
                content = {"name": name, **options, "pass_configs": configs, "func": tvm.ir.save_json(func)}
                partial = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
                partial.write_text(json.dumps(content, default=str))
                partial.replace(path)
        return {"name": name, "key": key, "backend": None}
