"""A `@tilelang.jit` function, as torch's operators see it."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import torch

from tilelang_cutedsl import host, ir, options
from tilelang_cutedsl.analysis.launches import Usage
from tilelang_cutedsl.analysis.summary import summarize
from tilelang_cutedsl.compat.tilelang import jit as jitted
from tilelang_cutedsl.compat.tilelang.jit import JITImpl
from tilelang_cutedsl.compat.tvm import tirx
from tilelang_cutedsl.driver import naming, stages
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.errors import ArgumentError, CompileError, Error, UnsupportedError
from tilelang_cutedsl.integration import exclusion, targets
from tilelang_cutedsl.integration.kernel import make_program
from tilelang_cutedsl.lowering.read_host import HostReader
from tilelang_cutedsl.runtime import rehearsal
from tilelang_cutedsl.runtime.callee import Call, Callee, Outline, Plan, Slot, artifact_of, keywords, positional

_SAMPLES = {"bool": False, "float": 1.0, "str": "float32", "dtype": torch.float32, "torch.dtype": torch.float32}
"""For a compile-time parameter with no default, by its annotation."""


class JitCallee(Callee):
    chooses_kernels = True

    def __init__(self, target: Any, bound: Mapping[str, Any] | None = None) -> None:
        """`bound` is for `custom_op`. There a lazy function takes its kernel's arguments, then its own by keyword."""
        super().__init__(target)
        self._is_registered, self._bound = bound is not None, dict(bound or {})

    @property
    def jit(self) -> JITImpl:
        return self.target

    @property
    def name(self) -> str:
        return naming.of_function(self.target)[0].rpartition(".")[2]

    def operands(self, call: Call) -> Collection[Slot] | None:
        self.jit.initialize_jit_mode(*positional(call), **keywords(call))
        if self._is_lazy:
            return None
        return [slot for slot, name in self._names(call).items() if name in jitted.launch_parameters(self.jit)]

    def outline(self, call: Call, may_compile: bool) -> Outline:
        args, kwargs = self._own_arguments(call)
        context = options.backend_requested() and targets.claim(self.jit.target, self.jit.execution_backend)
        if not context or exclusion.applies(naming.of_function(self.target)):
            raise UnsupportedError(f"`{self.name}` is not compiled by tilelang-cutedsl, so it cannot be an operator")
        if may_compile and (kernel := self.known_kernel(args, kwargs)) is not None:
            outline, config = self._outline_of(kernel), self.config_of(kernel)
        else:
            outline, config = self.draft(args, kwargs, targets.arch_of(context))
        if self._is_lazy or (template := jitted.template(self.jit, args, {**kwargs, **config})) is None:
            return outline
        return replace(outline, sizes=_plan_for_all_sizes(template, outline, call))

    def settle(self, call: Call) -> Outline:
        args, kwargs = self._own_arguments(call)
        return self._outline_of(self.kernel(args, kwargs))

    def sample(self) -> tuple[Outline, Call, Call]:
        runtime, given, defaults = jitted.launch_parameters(self.jit), {}, {}
        for name, parameter in self.jit.signature.parameters.items():
            if name in self._bound or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            if parameter.default is not parameter.empty:
                defaults[name] = parameter.default
            given[name] = defaults.get(name, None if name in runtime else _sample_for(parameter))
        constants = {name: value for name, value in given.items() if name not in runtime}
        try:
            self.jit.initialize_jit_mode(**{**given, **self._bound})
            for name in self.tuned_names({**constants, **self._bound}):
                constants.pop(name, None), given.pop(name, None)
            sizes = {} if self._is_lazy else self.size_names({**constants, **self._bound})
            trial = {**dict.fromkeys(sizes, rehearsal.ANY_SIZE), **self._bound, **constants}
            outline = self.outline(trial, may_compile=False)
        except Error:
            raise
        except Exception as error:
            raise TypeError(
                f"to see what `{self.name}` writes and returns, custom_op defined it with {constants} and sizes of "
                f"{rehearsal.ANY_SIZE}, and it raised {error!r}. Bind values that it takes with functools.partial"
            ) from error
        inputs = len(outline.plan["params"]) - len(outline.plan["outputs"]) if self._is_lazy else 0
        return outline, {**dict.fromkeys(range(inputs)), **given}, defaults

    def __call__(self, call: Call) -> Any:
        args, kwargs = self._own_arguments(call)
        result = self.target(*args, **kwargs)
        return result(*positional(call)) if self._is_registered and self._is_lazy else result

    # The tuner overrides these.

    def kernel(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return self.target(*args, **kwargs) if self._is_lazy else jitted.kernel(self.jit, args, kwargs)

    def known_kernel(self, args: list[Any], kwargs: dict[str, Any]) -> Any | None:
        """Without running anything."""
        return self.kernel(args, kwargs)

    def config_of(self, kernel: Any) -> Mapping[str, Any]:
        """The arguments that the call has left to the tuner."""
        return {}

    def tuned_names(self, constants: Mapping[str, Any]) -> Collection[str]:
        return ()

    def size_names(self, constants: Mapping[str, Any]) -> Collection[str]:
        return jitted.size_names(self.jit, constants)

    def draft(self, args: list[Any], kwargs: dict[str, Any], arch: str) -> tuple[Outline, Mapping[str, Any]]:
        """From lowering alone, with the config that it is for."""
        jit = self.jit
        program = make_program(jit.get_tir(*args, **kwargs), arch, jit.out_idx, jit.pass_configs, jit.compile_flags)
        return self.lowered(program, {}), {}

    def lowered(self, program: Program, config: Mapping[str, Any]) -> Outline:
        plan, follows_addresses = _lowered(_ByKey(program))
        return Outline(plan, functools.partial(self._inputs, config), plan, follows_addresses)

    @property
    def _is_lazy(self) -> bool:
        return self.jit.mode == "lazy"

    def _own_arguments(self, call: Call) -> tuple[list[Any], dict[str, Any]]:
        return [] if self._is_registered else positional(call), {**self._bound, **keywords(call)}

    def _names(self, call: Call) -> dict[Slot, str]:
        names = dict(enumerate(self.jit.signature.parameters))
        return {slot: names.get(slot, "") if isinstance(slot, int) else slot for slot in call}

    def _outline_of(self, kernel: Any) -> Outline:
        return Outline.of(artifact_of(kernel), functools.partial(self._inputs, self.config_of(kernel)))

    def _inputs(self, config: Mapping[str, Any], call: Call) -> list[Any]:
        if self._is_lazy:
            return positional(call)
        parameters, runtime = self.jit.signature.parameters, jitted.launch_parameters(self.jit)
        named = {name: each.default for name, each in parameters.items() if each.default is not each.empty}
        named |= {**self._bound, **{name: call[slot] for slot, name in self._names(call).items()}, **config}
        return [named[name] for name in parameters if name in runtime and name in named]


class _ByKey:
    def __init__(self, program: Program) -> None:
        self.program = program

    def __hash__(self) -> int:
        return hash(self.program.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByKey) and other.program.key == self.program.key


@functools.lru_cache(maxsize=64)
def _lowered(keyed: _ByKey) -> tuple[Plan, bool]:
    """One compile asks for the same outline several times."""
    compilation = stages.Compilation(keyed.program.func, keyed.program.options, keyed.program.out_idx)
    return compilation.plan, summarize(compilation.facts, ()).follows_addresses


def _sample_for(parameter: inspect.Parameter) -> Any:
    annotation = getattr(parameter.annotation, "__name__", str(parameter.annotation))
    return _SAMPLES.get(annotation, torch.float32 if parameter.name.endswith("dtype") else 128)


def _plan_for_all_sizes(template: Any, outline: Outline, call: Call) -> Plan | None:
    """In `template`, the `T.const` sizes are still variables. It counts if it agrees with the kernel for this call."""
    with contextlib.suppress(ArgumentError, CompileError, LookupError, ValueError):
        signature = HostReader(template.with_body(tirx.Evaluate(0)), {}).read(outline.plan["outputs"], None)
        plan = host.build_plan(ir.Module(signature, ()), collections.defaultdict(Usage))
        plan["params"] = [
            {**param, "optional": index not in plan["outputs"]} for index, param in enumerate(plan["params"])
        ]
        inputs = outline.inputs(call)
        if rehearsal.output_shapes(plan, inputs) == rehearsal.output_shapes({**outline.plan, "body": []}, inputs):
            return plan
    return None
