"""A `@tilelang.autotune` function, as torch's operators see it. It is tuned when the operator first runs."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from tilelang_cutedsl.autotune.entry import decorator
from tilelang_cutedsl.autotune.entry.source import Source
from tilelang_cutedsl.autotune.space import Config
from tilelang_cutedsl.compat.tilelang.jit import JITImpl
from tilelang_cutedsl.compat.tilelang.tuner import PASS_CONFIGS, RETURN_KERNEL, AutoTuneImpl
from tilelang_cutedsl.errors import UnsupportedError
from tilelang_cutedsl.integration import targets
from tilelang_cutedsl.integration.callee import JitCallee
from tilelang_cutedsl.runtime.callee import Call, Outline, Slot

_CONFIGS_LOWERED = 8


class TunedCallee(JitCallee):
    def operands(self, call: Call) -> Collection[Slot] | None:
        return None if RETURN_KERNEL in call else super().operands(call)

    @property
    def jit(self) -> JITImpl:
        return self.target.jit_impl

    def kernel(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return self.target.compile(*args, **kwargs)

    def known_kernel(self, args: list[Any], kwargs: dict[str, Any]) -> Any | None:
        return decorator.kernel_for(self.target, self._source, tuple(args), kwargs, may_search=False)

    def config_of(self, kernel: Any) -> Mapping[str, Any]:
        return _for_the_function(getattr(kernel, "config", None) or {})

    def tuned_names(self, constants: Mapping[str, Any]) -> Collection[str]:
        if callable(self.target.configs):  # It needs a real call, so whatever has a default may be its to choose.
            return self._source.defaults().keys() - self._source.runtime_parameters.keys()
        return decorator.space_for(self.target, self._source, (), {}).names

    def size_names(self, constants: Mapping[str, Any]) -> Collection[str]:
        return super().size_names({**_for_the_function(next(self._configs([], dict(constants)))), **constants})

    def draft(self, args: list[Any], kwargs: dict[str, Any], arch: str) -> tuple[Outline, Mapping[str, Any]]:
        """The first config that lowers stands for the winner, less what it alone may ask of the arguments."""
        errors, lowered = [], 0
        for config in self._configs(args, kwargs):
            try:
                program, lowered = self._source.program(args, kwargs, config), lowered + 1
                outline = self.lowered(program, _for_the_function(config))
            except Exception as error:
                errors.append(error)
                if lowered < _CONFIGS_LOWERED:
                    continue
                break
            params = [{**param, "alignment": 1} for param in outline.plan["params"]]
            return replace(outline, plan={**outline.plan, "params": params, "body": []}), _for_the_function(config)
        raise ValueError(
            f"no config of `{self.name}` suits this call: {errors[0] if errors else 'predicate_fn says so'}"
        )

    @property
    def _source(self) -> Source:
        if (context := targets.claim(self.jit.target, self.jit.execution_backend)) is None:
            raise UnsupportedError(f"`{self.name}` is not compiled by tilelang-cutedsl, so it cannot be an operator")
        return Source.of_jit(self.jit, context)

    def _configs(self, args: list[Any], kwargs: dict[str, Any]) -> Iterator[Config]:
        """When `custom_op` asks there are no tensors, and the user's callbacks may need them."""
        source = self._source
        named = {**source.defaults(), **source.name_arguments(args, kwargs)}
        if not source.runtime_parameters.keys() <= named.keys() and callable(self.target.configs):
            yield Config()
            return
        space = decorator.space_for(self.target, source, args, kwargs)
        if space.names & source.name_arguments(args, kwargs).keys():
            yield Config()
            return
        for config in itertools.chain(space.pinned, space):
            with contextlib.suppress(KeyError):
                if not space.accepts(named, config):
                    continue
            yield config


def of(function: Any, bound: Mapping[str, Any]) -> JitCallee | None:
    """For `custom_op`, if it is a jitted or a tuned function."""
    if isinstance(function, AutoTuneImpl):
        return TunedCallee(function, bound)
    return JitCallee(function, bound) if isinstance(function, JITImpl) else None


def _for_the_function(config: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in config.items() if name != PASS_CONFIGS}
