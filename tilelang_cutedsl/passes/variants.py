"""Joins a kernel that tile passes have rewritten with the kernel as written, for the calls that only that one suits.

A rewrite may ask more of its arguments, as a store by TMA does, or be quicker only for some of the sizes. The host code
then chooses at each launch. If every call suits the rewritten kernel, the other is left out.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.analysis.launches import IS_ALIGNED, argument_usage
from tilelang_cutedsl.ir.op_traits import OPAQUE_WIDTH
from tilelang_cutedsl.support.dtypes import BOOL, I64
from tilelang_cutedsl.target import RESERVED_SHARED_BYTES, Target

ROUNDS = "own.rounds"
"""An attribute of the rewritten PrimFunc: the cost model's `Rounds` for it, and then for the kernel as written."""
_SUFFIX = "_as_written"
_MOST_BLOCKS = 65535
"""Along y and z."""
_BARRIER_BYTES = 1024


def can_have_another(module: ir.Module, facts_of: Callable[[ir.Kernel], Facts], target: Target) -> bool:
    """The tile passes are for Hopper's products, in a program that ends with its only launch."""
    launches = list(module.launches())
    if target.sm != 90 or len(launches) != 1 or module.host.body[-1] is not launches[0]:
        return False
    facts = facts_of(module.kernels[0])
    # One that does not fit the card stays so, as under the CUDA backend: a tuner must not take it for a good config.
    fits = _shared_bytes(facts) <= target.shared_bytes_per_sm - RESERVED_SHARED_BYTES
    return fits and any(ir.traits(call).multiplies for call in facts.calls)


def objection(written: Facts, rewritten: Facts, target: Target) -> str | None:
    """Why a rewrite must be dropped, now that TileLang has lowered it."""
    if _instructions(written) != _instructions(rewritten):
        return "its products would take other instructions"
    if _count(rewritten, ir.Queue.COPY) > _count(written, ir.Queue.COPY) == 0:
        return "a copy would fall off TMA"
    if _static_bytes(rewritten) > max(_static_bytes(written), target.static_shared_bytes - _BARRIER_BYTES):
        return f"it would need {_static_bytes(rewritten)} bytes of static shared memory"
    before, after = map(_shared_bytes, (written, rewritten))
    if after > max(before, target.shared_bytes_per_sm - 2 * RESERVED_SHARED_BYTES):
        return f"it would need {after} bytes of shared memory"
    if any((extent or 0) > _MOST_BLOCKS for extent in rewritten.geometry.grid[1:]):
        return "its grid would be too large"
    return None


def joined(written: ir.Module, rewritten: ir.Module, rounds: Sequence[int], target: Target) -> ir.Module:
    """Each module has one kernel, whose launch is its host's last statement."""
    rewritten = replace(rewritten, host=_with_arguments_of(written.host, rewritten.host))
    (*old_setup, old), (*new_setup, new) = written.host.body, rewritten.host.body
    assert isinstance(old, ir.Launch) and isinstance(new, ir.Launch)
    conditions = [*_alignments(written, rewritten, target), *_whole_units(written, rewritten)]
    if rounds:
        times = _time(new, rounds[:2], target), _time(old, rounds[2:], target)
        conditions.append(ir.Binary(BOOL, "<=", *times))
    if not conditions:
        return rewritten
    fallback = replace(written.kernels[0], name=old.kernel + _SUFFIX)
    condition = functools.reduce(lambda a, b: ir.Binary(BOOL, "and", a, b), conditions)
    choice = ir.If(condition, (new,), (replace(old, kernel=fallback.name),), location=new.location)
    host = replace(written.host, body=(*old_setup, *new_setup, choice))
    return replace(rewritten, host=host, kernels=(*rewritten.kernels, fallback))


def _instructions(facts: Facts) -> set[str]:
    """Two kinds of product need not round alike. Those that only move a matrix do not count."""
    return {call.op for call in facts.calls if ir.traits(call).multiplies}


def _count(facts: Facts, queue: ir.Queue) -> int:
    return sum(ir.traits(call).starts is queue for call in facts.calls)


def _shared_bytes(facts: Facts) -> int:
    return (facts.geometry.shared_bytes or 0) + _static_bytes(facts)


def _static_bytes(facts: Facts) -> int:
    arrays = (each for each in facts.definitions.values() if isinstance(each, ir.Alloc) and each.var.scope == "shared")
    return sum((each.size or 0) * each.var.pointee.bits // 8 for each in arrays if each.var.pointee)


def _with_arguments_of(model: ir.Host, host: ir.Host) -> ir.Host:
    """Both were read from functions with the same parameters, each with variables of its own."""
    same: dict[ir.Node, ir.Node] = {}
    for own, other in zip(host.arguments, model.arguments, strict=True):
        same |= zip(_variables(own), _variables(other), strict=True)
    return replace(model, body=ir.rewrite(host.body, lambda node: same.get(node, node)))


def _variables(argument: ir.Argument) -> list[ir.Node]:
    tensor = argument.tensor or ir.Tensor(0)
    values = (argument.var, *tensor.shape, *tensor.strides, *filter(None, [tensor.offset]))
    return [node for node in ir.walk(values) if isinstance(node, ir.Var)]  # type: ignore[arg-type]


def _alignments(written: ir.Module, rewritten: ir.Module, target: Target) -> Iterator[ir.Expr]:
    before, after = (
        argument_usage(each, target, functools.partial(Facts, module=each)) for each in (written, rewritten)
    )
    for position, argument in enumerate(written.host.arguments):
        if position not in written.host.outputs and after[argument.var].alignment > before[argument.var].alignment:
            yield ir.Call(BOOL, IS_ALIGNED, (argument.var,))


def _whole_units(written: ir.Module, rewritten: ir.Module) -> Iterator[ir.Expr]:
    """TMA needs strides in units of 16 bytes, and its stores end at a whole unit.

    A map as written vouches only for its own tensor's strides, and not for its rows: one row may have any length.
    """
    mapped, stored = {address for address, _ in _dynamic_strides(written.host)}, dict(_stored_rows(written))
    strides = (stride for address, stride in _dynamic_strides(rewritten.host) if address not in mapped)
    rows = (row for address, row in _stored_rows(rewritten) if address not in stored)
    known: list[ir.Expr] = []
    for size in (*strides, *rows):
        if not any(ir.is_same(size, other) for other in known):
            known.append(size)
            remainder = ir.Binary(size.dtype, "%", size, ir.Const(size.dtype, OPAQUE_WIDTH))
            yield ir.Binary(BOOL, "==", remainder, ir.Const(size.dtype, 0))


def _stored_rows(module: ir.Module) -> Iterator[tuple[ir.Expr, ir.Expr]]:
    """The bytes in a row of each tensor that TMA stores to, where they are dynamic, each after its tensor."""
    (kernel,), (launch,) = module.kernels, module.launches()
    stores = {call.args[0] for call in ir.calls(kernel) if ir.traits(call).starts is ir.Queue.BULK_STORE}
    maps = {arg for param, arg in zip(kernel.params, launch.args, strict=True) if param.var in stores}
    for stmt in module.host.body:
        match stmt:
            case ir.Bind(value=ir.Call(op="own.tensor_map", args=(address, length, *_)) as call) if stmt.var in maps:
                element = call.args[call.annotations["rank"] + 1]
                if isinstance(element, ir.Const) and not isinstance(length, ir.Const):
                    wide = length if length.dtype == I64 else ir.Cast(I64, length)
                    yield address, ir.Binary(I64, "*", wide, ir.Const(I64, element.value))


def _dynamic_strides(host: ir.Host) -> Iterator[tuple[ir.Expr, ir.Expr]]:
    """Of its tensor maps, in bytes, each after its tensor."""
    for call in ir.calls(host):
        if call.op == "own.tensor_map":
            rank = call.annotations["rank"]
            strides = call.args[rank + 2 : 2 * rank + 1]
            yield from ((call.args[0], each) for each in strides if not isinstance(each, ir.Const))


def _time(launch: ir.Launch, rounds: Sequence[int], target: Target) -> ir.Expr:
    """As `Rounds.time`."""

    def apply(a: ir.Expr, op: str, b: ir.Expr | int) -> ir.Expr:
        return ir.Binary(I64, op, a, ir.Const(I64, b) if isinstance(b, int) else b)

    x, y, z = (ir.Cast(I64, extent) for extent in launch.grid)
    each = apply(apply(apply(apply(x, "*", y), "*", z), "+", target.sms - 1), "//", target.sms)
    return apply(apply(apply(each, "%", 2), "*", rounds[0]), "+", apply(apply(each, "//", 2), "*", rounds[1]))
