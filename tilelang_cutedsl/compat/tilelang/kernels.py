"""The settings that TileLang's compile functions take, and the objects that they return."""

from __future__ import annotations

import abc
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tilelang.engine.lower import extrac_params
from tilelang.engine.param import CompiledArtifact
from tilelang.jit.adapter.base import BaseKernelAdapter
from tilelang.jit.kernel import JITKernel
from tilelang.transform.pass_config import normalize_pass_configs

from tilelang_cutedsl.compat.tilelang.backends import BackendContext

__all__ = ["JITKernel", "normalize_pass_configs"]


def merged_settings(func: Any, out_idx: Any, pass_configs: Any, compile_flags: Any) -> tuple[Any, Any, Any]:
    """The same three, joined with those that the PrimFunc carries."""
    if "tilelang_out_idx" in func.attrs:
        if out_idx is not None:
            raise ValueError("Out index conflict: the function returns tensors of its own, and out_idx is given too")
        out_idx = [*func.attrs["tilelang_out_idx"]]
    if "tilelang_pass_configs" in func.attrs:
        pass_configs = {**func.attrs["tilelang_pass_configs"], **(pass_configs or {})}
    if "tilelang_compile_flags" in func.attrs:
        given = [compile_flags] if isinstance(compile_flags, str) else compile_flags or ()
        compile_flags = [*func.attrs["tilelang_compile_flags"], *given]
    return out_idx, pass_configs, compile_flags


def parameters_of(func: Any) -> list[Any]:
    """Each has a `dtype` and a `shape`."""
    return extrac_params(func)


def lowering_result(host: Any, device: Any, parameters: Any, source: str, context: BackendContext) -> Any:
    """What `tilelang.lower` returns."""
    return CompiledArtifact(host, device, parameters, source, target=context.target, target_host=context.target_host)


class AdapterBase(BaseKernelAdapter):
    """What a JITKernel launches through, and asks for its code."""

    __call__ = property(operator.attrgetter("func"))

    def __init__(self, func: Any, out_idx: Sequence[int], launch: Callable[..., Any]) -> None:
        self.prim_func, self.func = func, launch
        super().__init__(None, extrac_params(func), list(out_idx))

    def _convert_torch_func(self) -> Callable[..., Any]:
        return self.func

    @abc.abstractmethod
    def ptx(self) -> str: ...

    @abc.abstractmethod
    def sass(self) -> str: ...


class KernelBase(JITKernel):
    """A JITKernel that is given its adapter, where TileLang's would compile one."""

    def __init__(
        self, adapter: AdapterBase, context: BackendContext, pass_configs: Any, compile_flags: Any, verbose: bool
    ) -> None:
        self.prim_func = adapter.prim_func
        self.pass_configs, self.compile_flags, self.verbose = pass_configs, compile_flags, verbose
        self.backend_context = context
        self.backend, self.target, self.target_host = context.module, context.target, context.target_host
        self.execution_backend_spec = context.execution_backend
        self.execution_backend = context.execution_backend.name
        self.use_adapter(adapter)

    def use_adapter(self, adapter: AdapterBase) -> None:
        self.adapter, self.torch_function = adapter, adapter.func

    def launch_through(self, launch: Callable[..., Any]) -> None:
        """Calls of the kernel and of its adapter go to `launch` from now on."""
        self.torch_function = self.adapter.func = launch

    def _get_ptx(self, verbose: bool | None = None) -> str:
        return self.adapter.ptx()

    def _get_sass(self, verbose: bool | None = None) -> str:
        return self.adapter.sass()
