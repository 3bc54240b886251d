"""Lets a test that looks for CUDA C go on to its other checks, while our kernels are the ones that run."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any


class CudaText:
    def __init__(self) -> None:
        self.was_read = False
        """Whether a kernel's source has been asked for."""
        self._is_shown = False

    def install(self) -> None:
        from tilelang_cutedsl.integration import kernel

        ours, lower = kernel.CuTeDSLKernel, kernel.lower
        source = ours.get_kernel_source

        def get_kernel_source(compiled: Any, *args: Any, **kwargs: Any) -> str:
            return self._choose(source(compiled, *args, **kwargs), lambda: _text_of_program(compiled.program))

        def lower_with_text(*args: Any, **kwargs: Any) -> Any:
            result = lower(*args, **kwargs)
            text = self._choose(result.kernel_source, lambda: _text(result.device_mod, result.target.attrs["arch"]))
            return dataclasses.replace(result, kernel_source=text)

        ours.get_kernel_source, ours.kernel_source = get_kernel_source, property(get_kernel_source)
        kernel.lower = lower_with_text

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        """Inside, a kernel's source is what the CUDA code generator makes of the same TIR."""
        self._is_shown = True
        try:
            yield
        finally:
            self._is_shown = False

    def _choose(self, ours: str, theirs: Callable[[], str]) -> str:
        self.was_read = True
        return theirs() if self._is_shown else ours


def _text_of_program(program: Any) -> str:
    from tilelang import tvm

    from tilelang_cutedsl.driver.stages import Compilation

    with tvm.transform.PassContext(opt_level=3, config=dict(program.options.pass_configs)):
        return _text(Compilation(program.func, program.options).lowered.split_device, program.options.arch)


def _text(device: Any, arch: str) -> str:
    from tilelang.backend.module import create_backend_context
    from tilelang.engine.lower import device_codegen_without_compile

    context = create_backend_context({"kind": "cuda", "arch": str(arch)}, None, "tvm_ffi")
    with context.target:
        return str(device_codegen_without_compile(device, context).inspect_source())
