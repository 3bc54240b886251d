"""A tuned function, rebuilt from the choices that it made while a bundle was recorded."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from tilelang_cutedsl.bundle.choice import Choice
from tilelang_cutedsl.errors import ArgumentError, BackendWarning
from tilelang_cutedsl.runtime import Kernel, rehearsal
from tilelang_cutedsl.runtime.callee import Call, Callee, Outline, Slot, keywords, positional
from tilelang_cutedsl.support.tuples import picker

_CALLS_KEPT = 16384
_REASONS_SHOWN = 8


class TunedFunction:
    """Launches the kernel that was tuned for the call's shapes and compile-time arguments."""

    def __init__(self, name: str, choices: Sequence[Choice], kernel_of: Callable[[Choice], Kernel]) -> None:
        self.name, self.choices, self.kernel_of = name, choices, kernel_of
        self._forms: dict[Any, tuple[Any, dict[Any, Any]]] = {}
        """For each way of writing a call: what picks the values that count, and the launches by those."""
        self._has_warned = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            from tilelang_cutedsl.runtime import tracing

            return tracing.trace(_TunedCallee, self, TunedFunction.__call__, args, kwargs)
        values, spelling = (*args, *kwargs.values()), (len(args), *kwargs)
        keyed, launches = self._forms.get(spelling) or self._forms.setdefault(spelling, self._form(args, kwargs))
        key = tuple([(v.dtype, v.shape, v.stride()) if isinstance(v, torch.Tensor) else v for v in keyed(values)])
        try:
            found = launches.get(key)
        except TypeError:  # An argument that cannot be hashed.
            found, key, launches = None, (), {}
        if found is None:
            if len(launches) >= _CALLS_KEPT:
                launches.clear()
            found = launches[key] = self._prepare(args, kwargs)
        launch, inputs, preset = found
        return launch(*inputs(values + preset))

    def __repr__(self) -> str:
        return f"<TunedFunction {self.name}, for {len(self.choices)} recorded calls>"

    def kernel(self, *args: Any, **kwargs: Any) -> Kernel:
        """The one that this call would launch."""
        return self.choose(args, kwargs)[1]

    def choose(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Choice, Kernel]:
        fitting, reasons = [], []
        for choice in self.choices:
            try:
                named = choice.name_arguments(args, kwargs)
            except TypeError as error:
                reasons.append(f"{choice.describe()}: {error}")
                continue
            kernel = self.kernel_of(choice)
            try:
                rehearsal.output_shapes(kernel.artifact.plan, _inputs(choice, named))
            except ArgumentError as error:
                reasons.insert(0, f"{choice.describe()}: {error}")
            else:
                fitting.append((choice.distance(named), choice, kernel))
        if not fitting:
            more = [f"and {len(reasons) - _REASONS_SHOWN} more"] * (len(reasons) > _REASONS_SHOWN)
            heading = f"the bundle has no kernel of `{self.name}` for this call; record a run that makes it. It has:"
            raise ArgumentError("\n  ".join([heading, *reasons[:_REASONS_SHOWN], *more]))
        self._require_one_meaning([choice for _, choice, _ in fitting])
        (from_bucket, _), choice, kernel = min(fitting, key=lambda each: each[0])
        if from_bucket and not self._has_warned:
            self._has_warned = True
            message = f"`{self.name}` was not tuned for this call's sizes, and uses the winner for {choice.describe()}"
            warnings.warn(f"{message}. Later calls take the nearest winner too.", BackendWarning, stacklevel=1)
        return choice, kernel

    def _require_one_meaning(self, choices: Sequence[Choice]) -> None:
        for name in dict.fromkeys(name for choice in choices for name in choice.constants):
            if len(values := {choice.constants[name] for choice in choices if name in choice.constants}) > 1:
                raise ArgumentError(
                    f"several kernels of `{self.name}` take these arguments; say which with the keyword {name}, "
                    f"one of {', '.join(sorted(values))}"
                )

    def _form(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, dict[Any, Any]]:
        """An input such as a learning rate has no bearing on the choice, and may change with every call."""

        def counts(slot: Slot, choice: Choice) -> bool:
            name = dict(enumerate(choice.positional)).get(slot) if isinstance(slot, int) else slot
            return name not in choice.inputs or name in (*choice.sizes, *choice.exact, *choice.config)

        call: list[tuple[Slot, Any]] = [*enumerate(args), *kwargs.items()]
        kept = (
            at
            for at, (slot, value) in enumerate(call)
            if not isinstance(value, (int, float)) or any(counts(slot, choice) for choice in self.choices)
        )
        return picker([*kept]), {}

    def _prepare(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Any, tuple[Any, ...]]:
        choice, kernel = self.choose(args, kwargs)
        names = [*choice.positional[: len(args)], *kwargs, *choice.preset]
        return kernel.launch, picker([*map(names.index, choice.inputs)]), (*choice.preset.values(),)


class _TunedCallee(Callee):
    chooses_kernels = True

    @property
    def name(self) -> str:
        return self.target.name

    def operands(self, call: Call) -> Collection[Slot]:
        choice = self.target.choose(positional(call), keywords(call))[0]
        return [slot for slot in call if (choice.positional[slot] if isinstance(slot, int) else slot) in choice.inputs]

    def outline(self, call: Call, may_compile: bool) -> Outline:
        """One graph serves all sizes if every kernel has the same rule for its outputs."""
        outline = self.settle(call)
        plans = (self.target.kernel_of(choice).artifact.plan for choice in self.target.choices)
        return outline if len({_output_rule(plan) for plan in plans}) == 1 else replace(outline, sizes=None)

    def settle(self, call: Call) -> Outline:
        choice, kernel = self.target.choose(positional(call), keywords(call))

        def inputs(call: Call) -> list[Any]:
            return _inputs(choice, {**dict(zip(choice.positional, positional(call), strict=False)), **keywords(call)})

        return Outline.of(kernel.artifact, inputs)


def _inputs(choice: Choice, named: Mapping[str, Any]) -> list[Any]:
    return [named[name] if name in named else choice.preset[name] for name in choice.inputs]


def _output_rule(plan: Mapping[str, Any]) -> str:
    outputs = [plan["params"][index] for index in plan["outputs"]]
    return ascii([plan["symbols"], [(each["shape"], each["accepts"]) for each in outputs]] if outputs else [])
