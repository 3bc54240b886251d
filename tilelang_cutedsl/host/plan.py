"""Puts a launch plan together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.launches import Usage
from tilelang_cutedsl.artifact import KernelInfo
from tilelang_cutedsl.errors import CompileError, ToolchainError, UnsupportedError
from tilelang_cutedsl.host.body import Body
from tilelang_cutedsl.host.expressions import Expressions
from tilelang_cutedsl.host.signature import Signature

PLAN_VERSION = 1


def build_plan(module: ir.Module, usage: Mapping[ir.Var, Usage]) -> dict[str, Any]:
    """As JSON data. It lacks only the kernels' names in the cubin."""
    host, expressions = module.host, Expressions()
    body = Body(expressions, module)
    try:
        signature = Signature(host, expressions)
        statements = body.block(host.body)
        params, checks = signature.finish(usage)
    except CompileError as error:
        raise type(error)(error.message, error.location or host.location) from None
    except RecursionError:
        raise UnsupportedError(f"the code of {host.name!r} outside T.Kernel is nested too deeply") from None
    return {
        "version": PLAN_VERSION,
        "name": host.name,
        "params": params,
        "outputs": list(host.outputs),
        "symbols": signature.symbols,
        "slots": expressions.slots,
        "kernels": body.kernels,
        "descriptors": body.descriptors,
        "body": checks + statements,
    }


def with_symbols(
    plan: Mapping[str, Any], compiled: Sequence[KernelInfo], waits_first: Mapping[str, bool] | None = None
) -> dict[str, Any]:
    """The plan for this cubin, which must take the parameters that the launches pass, or the first of them.

    `waits_first` says, of each kernel that should begin with a wait, whether it does. If not, it may not start early.
    """
    infos, entries = {info.name: info for info in compiled}, []
    for entry in plan["kernels"]:
        if (info := infos.get(entry["name"])) is None:
            raise ToolchainError(f"the compiled code has no kernel {entry['name']!r}")
        if list(info.param_sizes) != entry["param_sizes"][: len(info.param_sizes)]:
            raise ToolchainError(
                f"the compiled kernel {info.name!r} takes parameters of {list(info.param_sizes)} bytes, "
                f"but its launch passes {entry['param_sizes']}"
            )
        waits = (waits_first or {}).get(info.name)
        early = {"dependent": entry["dependent"] and waits is not False, "waits_first": bool(waits)}
        entries.append({"name": info.name, "symbol": info.symbol, **entry, **early})
    return {**plan, "kernels": entries}
