"""A kernel as a `torch.library` operator, which torch.compile can put inside a graph."""

from __future__ import annotations

import keyword
from collections.abc import Sequence
from typing import Any

import torch

from tilelang_cutedsl.runtime import hooks
from tilelang_cutedsl.runtime.kernel import Kernel
from tilelang_cutedsl.runtime.shapes import Shapes
from tilelang_cutedsl.runtime.signature import Parameter

_SCALAR_TYPES = {"int": "SymInt", "uint": "SymInt", "float": "float", "bool": "bool"}


def custom_op(name: str, kernel: Any) -> Any:
    """Register a compiled kernel as the operator `name`, such as "my_project::silu", and return the operator.

    It takes the kernel's arguments and returns None, the only output, or a tuple of outputs. Which arguments it
    mutates, and the shapes of its outputs, come from the program.
    """
    native = _native(kernel)
    launch, plan, parameters = native.launch, native.artifact.plan, native.parameters
    inputs = [index for index, param in enumerate(parameters) if not param.output]
    names = _argument_names([parameters[index] for index in inputs])

    def run(*args: Any) -> Any:
        result = launch(*args)
        return (tuple(result) or None) if isinstance(result, list) else result

    def fake(*args: Any) -> Any:
        shapes = Shapes(plan, dict(zip(inputs, args, strict=True)))
        device = _output_device(args, [plan["params"][index].get("host_mapped", False) for index in inputs])
        dtypes = {index: hooks.torch_dtype(plan["params"][index]["accepts"][0]) for index in plan["outputs"]}
        outputs = tuple(torch.empty(shapes.of_output(i), dtype=dtype, device=device) for i, dtype in dtypes.items())
        return outputs[0] if len(outputs) == 1 else outputs or None

    arguments = ", ".join(f"{_schema_type(parameters[i], i)} {n}" for i, n in zip(inputs, names, strict=True))
    results = ", ".join(["Tensor"] * len(plan["outputs"]))
    mutated = [n for index, n in zip(inputs, names, strict=True) if parameters[index].written]
    op = torch.library.custom_op(name, run, mutates_args=mutated, schema=f"({arguments}) -> ({results})")
    op.register_fake(fake)
    return op


def _native(kernel: Any) -> Kernel:
    """Accepts what `tilelang.compile` returns, too."""
    found = kernel if isinstance(kernel, Kernel) else getattr(getattr(kernel, "adapter", None), "kernel", None)
    if not isinstance(found, Kernel):
        raise TypeError(f"custom_op needs a kernel compiled by tilelang-cutedsl, not a {type(kernel).__name__}")
    return found


def _argument_names(parameters: Sequence[Parameter]) -> list[str]:
    """The program's own names, if a schema and the Python that torch generates can hold them all."""
    names = [param.name for param in parameters]
    usable = all(name.isascii() and name.isidentifier() and not keyword.iskeyword(name) for name in names)
    return names if usable and len({*names, "self"}) > len(names) else [f"arg{i}" for i in range(len(names))]


def _schema_type(param: Parameter, index: int) -> str:
    if param.kind in _SCALAR_TYPES:
        return _SCALAR_TYPES[param.kind]
    return "Tensor" + (f"(a{index}!)" if param.written else "") + ("?" if param.optional else "")


def _output_device(args: Sequence[Any], host_mapped: Sequence[bool]) -> Any:
    tensors = (arg for arg, mapped in zip(args, host_mapped, strict=True) if not mapped and torch.is_tensor(arg))
    return next((tensor.device for tensor in tensors), "cuda")
