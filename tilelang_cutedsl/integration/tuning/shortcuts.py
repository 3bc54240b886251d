"""The call of a `@tilelang.autotune` function that has been tuned for such arguments already."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from tilelang import tvm
from tilelang.autotuner import get_autotune_inputs

from tilelang_cutedsl.integration import targets
from tilelang_cutedsl.integration.calls import _picker

if TYPE_CHECKING:
    from tilelang_cutedsl.integration.tuning.source import Source

RETURN_KERNEL = "__return_kernel"
_CALLS_KEPT = 16384


class _Form:
    """One way of writing a call. Its values are the positional arguments, the keywords, then the defaults used."""

    def __init__(self, source: Source, given: Sequence[str], runtime: Sequence[str] | None) -> None:
        defaults = {name: source.defaults().get(name) for name in runtime or () if name not in given}
        names = [*given, *defaults]
        self.defaults = tuple(defaults.values())
        self.keyed = _picker(
            [at for at, n in enumerate(given) if not is_float_scalar(source.runtime_parameters.get(n))]
        )
        self.runtime = None if runtime is None else _picker([names.index(name) for name in runtime])
        self.kernels: dict[tuple[Any, ...], Any] = {}


def is_float_scalar(parameter: Any) -> bool:
    return isinstance(parameter, tvm.tirx.Var) and "float" in str(parameter.dtype)


def learn(
    calls: dict[Any, Any],
    source: Source,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    kernel: Any,
    runtime: Sequence[str] | None,
) -> None:
    """`runtime` names the arguments that the call launches the kernel with, if it does."""
    from tilelang_cutedsl.integration.tuning.source import quick_key

    if not kwargs.get(RETURN_KERNEL, True):
        return
    spelling = (len(args), *kwargs) if kwargs else len(args)
    form = calls.setdefault(spelling, _Form(source, [*source.name_arguments(args, kwargs)], runtime))
    if len(form.kernels) >= _CALLS_KEPT:
        form.kernels.clear()
    with contextlib.suppress(TypeError):  # An argument that cannot be hashed.
        form.kernels[quick_key(form.keyed((*args, *kwargs.values())))] = kernel


def tuned_call(original: Callable[..., Any]) -> Callable[..., Any]:
    is_tracing, tensor = torch.compiler.is_dynamo_compiling, torch.Tensor

    @functools.wraps(original)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            return torch.compiler.disable(call)(self, *args, **kwargs)
        try:
            form = self._tuner_cache.calls[(len(args), *kwargs) if kwargs else len(args)]
            values = (*args, *kwargs.values(), *form.defaults) if kwargs or form.defaults else args
            # As in `quick_key`, but a call of that would cost a tenth of the whole.
            key = [(v.dtype, v.shape, v.stride()) if isinstance(v, tensor) else v for v in form.keyed(values)]
            kernel = form.kernels[tuple(key)]
        except (AttributeError, KeyError, TypeError):
            pass
        else:
            return kernel if form.runtime is None else kernel(*form.runtime(values))
        if (context := targets.claim(self.jit_impl.target, self.jit_impl.execution_backend)) is None:
            return original(self, *args, **kwargs)
        from tilelang_cutedsl.integration.tuning import decorator

        return decorator.call(self, context, args, kwargs)

    return call


def run_tuner(original: Callable[..., Any], tuner: Any, *args: Any, **kwargs: Any) -> Any:
    if (context := targets.claim(tuner.compile_args.target, tuner.compile_args.execution_backend)) is None:
        return original(tuner, *args, **kwargs)
    from tilelang_cutedsl.integration.tuning import decorator

    options = inspect.signature(original).bind(tuner, *args, **kwargs)
    options.apply_defaults()
    return decorator.run(tuner, context, options.arguments)


def note_declared_inputs(original: Callable[..., Any], tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """TileLang keeps only a function that clones them one by one, which loses their strides and aliasing."""
    tuner._declared_inputs = get_autotune_inputs()
    return original(tuner, *args, **kwargs)
