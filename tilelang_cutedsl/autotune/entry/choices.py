"""Tells the bundle being recorded which kernel served a call, so that `load` can choose as the tuner did."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tilelang_cutedsl import bundle
from tilelang_cutedsl.autotune import keys, store
from tilelang_cutedsl.autotune.entry.source import Source, input_names
from tilelang_cutedsl.autotune.space import Config, SearchSpace
from tilelang_cutedsl.bundle.choice import Choice, sizes_of, spell
from tilelang_cutedsl.driver.program import Program

_LARGEST = 1 << 62


@dataclass(frozen=True)
class Served:
    source: Source
    program: Program
    config: Mapping[str, Any]
    constants: Mapping[str, Any]
    """The function's arguments that the call gave. Those that go to the kernel are ignored."""
    values: Mapping[str, Any]
    """The kernel's arguments, as far as they are known."""
    buckets: keys.Buckets | None
    inspected: Collection[str]
    """The arguments on which it depends whether the config is allowed."""
    ignored: Collection[str] = ()
    """Those that have no bearing on the winner."""
    fills_inputs: bool = False
    """Whether the config also supplies the inputs of a lazy function's kernel."""


def note(served: Served) -> None:
    source, program, config = served.source, served.program, served.config
    runtime, defaults = source.runtime_parameters, source.defaults()
    if runtime:
        inputs = {name: name for name in source.parameters if name in runtime}
        preset = {name: value for name, value in {**defaults, **config}.items() if name in runtime}
        positional = [name for name, each in source.parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    else:
        inputs = {name: f"#{at}" for at, name in enumerate(input_names(program))}
        preset = {inputs[name]: config[name] for name in inputs if name in config and served.fills_inputs}
        positional = [name for name in inputs.values() if name not in preset]
    constants = {**{name: defaults[name] for name in defaults.keys() - config.keys()}, **served.constants}
    constants = {name: value for name, value in sorted(constants.items()) if name not in runtime}
    values = {name: value for name, value in served.values.items() if name in inputs and name not in config}
    sized = (name for name in values if name not in served.ignored and not source.is_float_scalar(name))
    sizes = {inputs[name]: each for name in sized if (each := _buckets(name, values[name], served.buckets or {}))}

    def spelt(named: Mapping[str, Any]) -> dict[str, str]:
        """A value that cannot be spelt equals no other."""
        return {name: spell(value) or f"<{type(value).__name__} {program.key[:12]}>" for name, value in named.items()}

    choice = Choice(
        function=store.name_of(source.function),
        code=keys.digest(source.identity(), 12),
        arch=program.options.arch,
        kernel=[program.key, *(former.key for former in program.identity.former_keys())],
        positional=positional,
        inputs=[*inputs.values()],
        preset={name: value for name, value in preset.items() if value is None or type(value) in (bool, int, float)},
        constants=spelt(constants),
        optional=[name for name, value in constants.items() if _may_be_left_out(served, name, value)],
        config=spelt(config),
        sizes=sizes,
        exact=spelt({inputs[name]: value for name, value in values.items() if name in served.inspected}),
    )
    bundle.note_choice(choice)


def read_by_predicate(space: SearchSpace, named: Mapping[str, Any], config: Mapping[str, Any]) -> Collection[str]:
    watched = _Watched(named)
    try:
        if space.predicate_fn is not None:
            space.predicate_fn(watched, Config(config))  # type: ignore[arg-type]
    except Exception:  # It needs a real dict.
        return named.keys()
    return watched.read


class _Watched(Mapping[str, Any]):
    def __init__(self, named: Mapping[str, Any]) -> None:
        self._named, self.read = named, set[str]()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return self._named[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._named)

    def __len__(self) -> int:
        return len(self._named)


def _may_be_left_out(served: Served, name: str, value: Any) -> bool:
    """A call that leaves out a parameter means its default. The tensors stand in for a lazy function's sizes."""
    source, defaults = served.source, served.source.defaults()
    if name not in defaults:
        return not source.runtime_parameters or name not in source.parameters
    if value is defaults[name] or (spell(value) is not None and spell(value) == spell(defaults[name])):
        return True
    shapes = (buffer.shape for buffer in served.program.func.buffer_map.values())
    sizes = (getattr(size, "value", None) for shape in shapes for size in shape)
    return not source.runtime_parameters and type(value) is int and value in sizes


def _buckets(name: str, value: Any, rules: keys.Buckets) -> list[list[int]]:
    sizes = sizes_of(value)
    chosen: list[keys.Bucket | None] = [None] * len(sizes)
    for target, rule in rules.items():
        owner, dimension = (target, 0) if isinstance(target, str) else target
        if owner == name and sizes:
            chosen[dimension] = rule
    return [*map(_bucket, sizes, chosen)]


def _bucket(size: int, rule: keys.Bucket | None) -> list[int]:
    """Its ends are searched for, since a rule may be a function."""
    if rule is None:
        return [size, size, size]

    def is_inside(other: int) -> bool:
        try:
            return keys.bucket_of(other, rule) == keys.bucket_of(size, rule)
        except Exception:  # The user's function need not know of every size.
            return False

    return [_last(is_inside, size, -1), size, _last(is_inside, size, _LARGEST)]


def _last(holds: Callable[[int], bool], inside: int, outside: int) -> int:
    while abs(outside - inside) > 1:
        middle = (inside + outside) // 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return inside
