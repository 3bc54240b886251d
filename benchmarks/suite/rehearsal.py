"""Runs a case's host code without a GPU. CPU tensors say that they are on one, and a launch only checks arguments."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import numbers
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch

_GPU = torch.device("cuda", 0)
_FACTORIES = (
    *("empty", "zeros", "ones", "full", "rand", "randn", "randint"),
    *(f"{name}_like" for name in ("empty", "zeros", "ones", "full", "rand", "randn")),
    *("arange", "as_tensor", "empty_strided", "eye", "linspace", "randperm", "tensor"),
)
_METHODS = ("to", "new_empty", "new_zeros", "new_ones", "new_full", "new_tensor")


def pretend_to_have_a_gpu() -> None:
    """For the rest of the process. `card` answers the questions about the GPU's model."""
    for owner, names in ((torch, _FACTORIES), (torch.Tensor, _METHODS)):
        for name in names:
            setattr(owner, name, _on_the_cpu(getattr(owner, name)))
    torch.Tensor.device, torch.Tensor.is_cuda = property(lambda _: _GPU), property(lambda _: True)
    torch.Tensor.cuda = lambda tensor, *_, **__: tensor
    torch.cuda.synchronize = lambda *_: None
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.current_stream = lambda *_: SimpleNamespace(cuda_stream=0)
    torch.cuda.device.__enter__ = torch.cuda.device.__exit__ = lambda *_: None
    torch.accelerator.current_accelerator = lambda *_, **__: torch.device("cuda")
    torch.accelerator.current_device_index = lambda: 0
    torch.accelerator.device_index = contextlib.nullcontext
    if importlib.util.find_spec("triton"):
        importlib.import_module("triton.runtime.jit").KernelInterface.__getitem__ = lambda *_: lambda *_, **__: None


def _on_the_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    def moved(value: Any) -> Any:
        return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if isinstance(kwargs.get("device"), int):
            kwargs["device"] = "cpu"
        return function(*map(moved, args), **{name: moved(value) for name, value in kwargs.items()})

    return call


def launch(func: Any, outputs: Sequence[int], args: Sequence[Any]) -> Any:
    """Refuses arguments that the PrimFunc's signature does not take. Its outputs come back as zeros."""
    inputs = [param for place, param in enumerate(func.params) if place not in outputs]
    if len(args) != len(inputs):
        raise TypeError(f"the kernel takes {len(inputs)} arguments, not {len(args)}")
    sizes = _Sizes()
    for param, arg in zip(inputs, args, strict=True):
        if param not in func.buffer_map:
            if not isinstance(arg, numbers.Real):
                raise TypeError(f"{param.name} should be a number, not {type(arg).__name__}")
            sizes.expect(param.name, param, arg)
        elif arg is not None:
            _check_tensor(func.buffer_map[param], arg, sizes)
    sizes.check()
    buffers = [func.buffer_map[func.params[place]] for place in outputs]
    results = [torch.zeros([sizes.value(size) for size in each.shape], dtype=_dtype(each)) for each in buffers]
    return results[0] if len(results) == 1 else results


def _check_tensor(buffer: Any, tensor: torch.Tensor, sizes: _Sizes) -> None:
    if (tensor.dtype, tensor.dim()) != (_dtype(buffer), len(buffer.shape)):
        raise TypeError(
            f"{buffer.name} should be {buffer.dtype}{list(buffer.shape)}, not {tensor.dtype}{[*tensor.shape]}"
        )
    for axis, size in enumerate(tensor.shape):
        sizes.expect(f"size {axis} of {buffer.name}", buffer.shape[axis], size)
        if len(buffer.strides) and size > 1 and tensor.numel():
            sizes.expect(f"stride {axis} of {buffer.name}", buffer.strides[axis], tensor.stride(axis))
    if not len(buffer.strides) and not tensor.is_contiguous():
        raise ValueError(f"{buffer.name} should be contiguous")


def _dtype(buffer: Any) -> torch.dtype:
    from tilelang.engine.param import KernelParam

    return KernelParam.from_buffer(buffer).torch_dtype()


class _Sizes:
    """The first size or scalar that is a bare variable gives that variable's value."""

    def __init__(self) -> None:
        from tilelang import tvm

        self._tvm = tvm
        self._values: dict[Any, Any] = {}
        self._expected: list[tuple[str, Any, int]] = []

    def expect(self, what: str, expression: Any, found: Any) -> None:
        if isinstance(expression, self._tvm.tirx.Var) and expression not in self._values:
            self._values[expression] = self._tvm.tirx.const(found, expression.dtype)
        else:
            self._expected.append((what, expression, found))

    def check(self) -> None:
        for what, expression, found in self._expected:
            # A variable that stands only inside expressions, such as `batch + 1`, is left unsolved.
            if self.value(expression) not in (None, found):
                raise ValueError(f"{what} should be {expression}, which is {self.value(expression)}, not {found}")

    def value(self, expression: Any) -> int | None:
        known = self._tvm.tirx.stmt_functor.substitute(expression, self._values)
        return getattr(self._tvm.arith.Analyzer().simplify(known), "value", None)
