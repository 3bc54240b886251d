"""A compiled program that can be called."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any

from tilelang_cutedsl.artifact import Artifact
from tilelang_cutedsl.runtime import _launcher, hooks
from tilelang_cutedsl.runtime.signature import Parameter, read_parameters

calling_directly = _launcher.calling_directly
watcher: Callable[[Kernel, Callable[..., Any]], Callable[..., Any]] | None = None
"""In a profiled run: given each new kernel and its launcher, it returns what to call instead."""


def traceable_call(self: Any, *args: Any, **kwargs: Any) -> Any:
    """A kernel's `__call__`, as torch.compile reads it. Python's own calls go straight to `torch_function`."""
    import torch

    if torch.compiler.is_dynamo_compiling():
        from tilelang_cutedsl.runtime import tracing

        return tracing.trace(tracing.Callee, self, traceable_call, args, kwargs)
    return self.torch_function(*args, **kwargs)


@calling_directly
class Kernel:
    """Call it with every parameter that is not an output. It returns the only output, or a list of them.

    Creating one needs no GPU: the code is loaded on each device when it is first launched there.
    """

    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact
        launcher = _launcher.Launcher(dict(artifact.plan), artifact.binary.cubin, artifact.arch, hooks.connect)
        self.launch: Callable[..., Any] = watcher(self, launcher) if watcher else launcher
        """The native callable behind `__call__`."""

    torch_function = property(operator.attrgetter("launch"))
    """TileLang's name for it."""
    __call__ = traceable_call

    @property
    def source(self) -> str:
        """The emitted CuTeDSL module."""
        return self.artifact.source

    @property
    def ptx(self) -> str:
        return self.artifact.binary.ptx

    @property
    def cubin(self) -> bytes:
        return self.artifact.binary.cubin

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """All of the program's parameters, outputs included."""
        return read_parameters(self.artifact.plan)

    def __reduce__(self) -> tuple[type[Kernel], tuple[Artifact]]:
        return type(self), (self.artifact,)

    def __repr__(self) -> str:
        inputs = ", ".join(param.name for param in self.parameters if not param.output)
        return f"<Kernel {self.artifact.name}({inputs}) for {self.artifact.arch}>"
