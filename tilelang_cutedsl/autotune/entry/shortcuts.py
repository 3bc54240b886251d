"""The call of a `@tilelang.autotune` function that has been tuned for such arguments already."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from tilelang_cutedsl.compat.tilelang.tuner import RETURN_KERNEL, winners
from tilelang_cutedsl.support.tuples import picker

if TYPE_CHECKING:
    from tilelang_cutedsl.autotune.entry.source import Source

_CALLS_KEPT = 16384


class _Form:
    """One way of writing a call. Its values are the positional arguments, the keywords, then the defaults used."""

    def __init__(self, source: Source, given: Sequence[str], runtime: Sequence[str] | None) -> None:
        defaults = {name: source.defaults().get(name) for name in runtime or () if name not in given}
        names = [*given, *defaults]
        self.defaults = tuple(defaults.values())
        self.keyed = picker([at for at, name in enumerate(given) if not source.is_float_scalar(name)])
        self.runtime = None if runtime is None else picker([names.index(name) for name in runtime])
        self.kernels: dict[tuple[Any, ...], Any] = {}


def quick_key(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple([(v.dtype, v.shape, v.stride()) if isinstance(v, torch.Tensor) else v for v in values])


def learn(
    calls: dict[Any, Any],
    source: Source,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    kernel: Any,
    runtime: Sequence[str] | None,
) -> None:
    """`runtime` names the arguments that the call launches the kernel with, if it does."""
    if not kwargs.get(RETURN_KERNEL, True):
        return
    spelling = (len(args), *kwargs) if kwargs else len(args)
    form = calls.setdefault(spelling, _Form(source, [*source.name_arguments(args, kwargs)], runtime))
    if len(form.kernels) >= _CALLS_KEPT:
        form.kernels.clear()
    with contextlib.suppress(TypeError):  # An argument that cannot be hashed.
        form.kernels[quick_key(form.keyed((*args, *kwargs.values())))] = kernel


def tuned_call(
    original: Callable[..., Any], on_miss: Callable[..., Any], trace: Callable[..., Any]
) -> Callable[..., Any]:
    """`on_miss` gets the original, the tuned function, and the call's arguments and keywords.

    torch.compile sees `trace(tuned, call, args, kwargs)` in place of `call(tuned, *args, **kwargs)`.
    """
    is_tracing, tensor = torch.compiler.is_dynamo_compiling, torch.Tensor

    @functools.wraps(original)
    def call(tuned: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            return trace(tuned, call, args, kwargs)
        try:
            form = winners(tuned).calls[(len(args), *kwargs) if kwargs else len(args)]
            values = (*args, *kwargs.values(), *form.defaults) if kwargs or form.defaults else args
            # As in `quick_key`, but a call of that would cost a tenth of the whole.
            key = [(v.dtype, v.shape, v.stride()) if isinstance(v, tensor) else v for v in form.keyed(values)]
            kernel = form.kernels[tuple(key)]
        except (AttributeError, KeyError, TypeError):
            pass
        else:
            return kernel if form.runtime is None else kernel(*form.runtime(values))
        return on_miss(original, tuned, args, kwargs)

    return call
