"""Shortcuts for calling a `@tilelang.jit` function whose kernel is compiled already.

TileLang binds the arguments by name on every call, which costs more than the launch. Here the same keys are built by
position and looked up in TileLang's own tables, so nothing can go stale. Any miss or oddity takes TileLang's path.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from tilelang.jit import JITImpl
from tilelang.language.eager import JITFunc

from tilelang_cutedsl.support.tuples import picker

_Values = tuple[Any, ...]


def add_shortcuts(trace: Callable[..., Any]) -> None:
    """torch.compile sees `trace(jit, call, args, kwargs)` in place of `call(jit, *args, **kwargs)`."""
    JITImpl.__call__ = _with_shortcuts(JITImpl.__call__, trace)


def _with_shortcuts(original: Callable[..., Any], trace: Callable[..., Any]) -> Callable[..., Any]:
    is_tracing = torch.compiler.is_dynamo_compiling

    @functools.wraps(original)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            return trace(self, call, args, kwargs)
        try:
            if self.mode == "lazy":
                return self._call_form_cache.entries[args, tuple(kwargs.items())]
            form = self.cutedsl_forms[(len(args), *kwargs) if kwargs else len(args)]
            values = (*args, *kwargs.values(), *form.defaults)
            constants = form.constants(values)
            kernel = self._kernel_cache[constants, form.readers[constants](values)]
        except (AttributeError, LookupError, TypeError):
            pass
        else:
            return kernel(*form.runtime(values))
        result = original(self, *args, **kwargs)
        if self.mode == "eager":
            _learn(self, args, kwargs)
        return result

    return call


class _EagerForm:
    """One way of writing a call. Its values are the positional arguments, the keywords, then the defaults used."""

    def __init__(self, func: JITFunc, positional: int, keywords: Sequence[str]) -> None:
        parameters = func.signature.parameters
        given = [*list(parameters)[:positional], *keywords]
        defaults = {n: p.default for n, p in parameters.items() if n not in given and p.default is not p.empty}
        self.defaults = tuple(defaults.values())
        self.position = {name: index for index, name in enumerate([*given, *defaults])}
        present = [name for name in parameters if name in self.position]
        self.constants = picker([self.position[name] for name in present if name not in func.tensor_args])
        self.runtime = picker([self.position[name] for name in present if name in func.tensor_args])
        self.readers: dict[_Values, Callable[[_Values], _Values]] = {}
        """For each set of compile-time arguments, how to read the `T.const` sizes from a call's values."""


def _learn(jit: Any, args: _Values, kwargs: dict[str, Any]) -> None:
    func = jit.func
    if not (isinstance(func, JITFunc) and func.tensor_args and kwargs.keys() <= func.signature.parameters.keys()):
        return
    kinds = {parameter.kind for parameter in func.signature.parameters.values()}
    if kinds & {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD}:
        return
    forms = vars(jit).setdefault("cutedsl_forms", {})
    form = forms.setdefault((len(args), *kwargs) if kwargs else len(args), _EagerForm(func, len(args), list(kwargs)))
    constants = form.constants((*args, *kwargs.values(), *form.defaults))
    if template := func.p1_cache.get(constants):
        form.readers[constants] = _size_reader(template, form.position)


def _size_reader(template: Any, position: dict[str, int]) -> Callable[[_Values], _Values]:
    sources = list((template.matcher or {}).values())
    packed = {param.name for param, buffer in template.prim_func.buffer_map.items() if buffer.dtype.bits < 8}
    if any(name in position or tensor in packed for tensor, _, _, name in sources):
        return lambda values: template._parse_phase2_key(**dict(zip(position, values, strict=True)))
    probes = [(position[tensor], axis, kind == "shape") for tensor, kind, axis, _ in sources]
    return lambda values: tuple([values[i].shape[a] if is_shape else values[i].stride(a) for i, a, is_shape in probes])
