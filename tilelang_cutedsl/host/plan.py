"""Puts a launch plan together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilelang_cutedsl.artifact import KernelInfo
from tilelang_cutedsl.errors import CompileError, UnsupportedError
from tilelang_cutedsl.host.body import Body
from tilelang_cutedsl.host.expressions import Expressions, location_of
from tilelang_cutedsl.host.kernels import read_kernels
from tilelang_cutedsl.host.signature import Signature

PLAN_VERSION = 1


def build_plan(
    func: Any, host_mod: Any, device_mod: Any, kernels: Sequence[KernelInfo], out_idx: Sequence[int] | int | None = ()
) -> dict[str, Any]:
    """The launch plan of a lowered program, as JSON data."""
    name = str(func.attrs["global_symbol"])
    host = host_mod[name]
    outputs = _output_indices(func, out_idx)
    device_kernels = read_kernels(device_mod, kernels)
    expressions = Expressions()
    body = Body(expressions, device_kernels)
    try:
        signature = Signature(host, outputs, expressions)
        statements = body(host.body)
        params, checks = signature.finish(body.accesses)
    except CompileError as error:
        raise type(error)(error.message, error.location or location_of(func.body)) from None
    except RecursionError:
        raise UnsupportedError(f"the code of {name!r} outside T.Kernel is nested too deeply") from None
    return {
        "version": PLAN_VERSION,
        "name": name,
        "params": params,
        "outputs": outputs,
        "symbols": signature.symbols,
        "slots": expressions.slots,
        "kernels": [kernel.entry for kernel in device_kernels],
        "descriptors": body.descriptors,
        "body": checks + statements,
    }


def _output_indices(func: Any, out_idx: Sequence[int] | int | None) -> list[int]:
    requested = [out_idx] if isinstance(out_idx, int) else out_idx or func.attrs.get("tilelang_out_idx", ())
    indices, count = [int(index) for index in requested], len(func.params)
    if not all(-count <= index < count for index in indices):
        raise ValueError(f"out_idx {indices} is out of range for a function with {count} parameters")
    outputs = [index % count for index in indices]
    if len(set(outputs)) != len(outputs):
        raise ValueError(f"out_idx {indices} has a duplicate")
    return outputs
