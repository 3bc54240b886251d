"""`tilelang_cutedsl.autotune.tune`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tilelang_cutedsl.autotune import store, tuner
from tilelang_cutedsl.autotune.entry import choices
from tilelang_cutedsl.autotune.entry.shortcuts import quick_key
from tilelang_cutedsl.autotune.entry.source import Source, input_names
from tilelang_cutedsl.autotune.measure import card as cards
from tilelang_cutedsl.autotune.report import Result
from tilelang_cutedsl.autotune.space import Config, SearchSpace, as_space
from tilelang_cutedsl.autotune.task import Candidate, Settings, Task
from tilelang_cutedsl.autotune.trial import CandidateError
from tilelang_cutedsl.compat import contract
from tilelang_cutedsl.compat.tilelang.jit import JITImpl
from tilelang_cutedsl.compat.tilelang.tuner import PASS_CONFIGS, AutoTuneImpl
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.integration import targets
from tilelang_cutedsl.options import record_folder

_Arguments = Sequence[Any] | Mapping[str, Any]
_GRID = "grid"
_CALLS_KEPT = 4096


def tune(
    kernel: Callable[..., Any],
    space: SearchSpace | Iterable[Mapping[str, Any]] | Mapping[str, Iterable[Any]],
    args_fn: Callable[[Config], _Arguments] | _Arguments,
    *,
    constants: Mapping[str, Any] | None = None,
    grid_fn: Callable[[dict[str, Any], Config], Any] | None = None,
    transforms: Mapping[str, Callable[[Any], Any]] | None = None,
    out_idx: Sequence[int] | int | None = None,
    launch: bool = True,
    **options: Any,
) -> Result:
    """Find the fastest config of `kernel` for these arguments, and launch it once on them.

    `kernel` is a `@tilelang.jit` function, lazy or eager, or a plain function that returns a PrimFunc. `args_fn(cfg)`
    gives what to launch with, by position or by name, and `constants` the function's other arguments. `grid_fn` gives
    the parameter `grid`, or a dict of parameters. `transforms` replace named arguments for the trials only. The other
    options are in docs/autotuning.md. This works whether or not the backend is switched on.
    """
    contract.admit_tilelang()
    function = kernel.jit_impl if isinstance(kernel, AutoTuneImpl) else kernel
    settings, table, searched = Settings(**options), _table_of(function), as_space(space)
    calls = _Calls(_source(function, out_idx), searched, args_fn, constants or {}, grid_fn, transforms or {})
    example = calls.named_args(searched.at(0))
    # The space's identity stands for it, so the entry keeps it alive.
    quick = (id(searched), out_idx and str(out_idx), *example, *quick_key(example.values()), *_option_key(options))
    result = None if settings.force_retune else _remembered(table, quick, calls)
    if result is None:
        result = _search(calls, settings, table, example)
        if len(table.calls) >= _CALLS_KEPT:
            table.calls.clear()
        with contextlib.suppress(TypeError):  # An argument that cannot be hashed.
            if searched is space:
                table.calls[quick] = searched, calls.build_key(result.config), replace(result, cached=True)
    # A copy, since the kernel keeps its result, and would keep the output's memory with it.
    output = result.kernel(*calls.inputs(result.kernel.program, result.config)) if launch else None
    return replace(result, output=output)


def _source(function: Any, out_idx: Any) -> Source:
    is_jit = isinstance(function, JITImpl)
    context = targets.claim(function.target if is_jit and function.target else targets.NAME, targets.NAME)
    if context is None:
        raise ValueError(f"only CUDA kernels can be tuned, and this one's target is {function.target!r}")
    source = Source.of_jit(function, context) if is_jit else Source(function, context)
    return source if out_idx is None else replace(source, out_idx=out_idx)


def _table_of(function: Any) -> store.Table:
    attributes = getattr(function, "__dict__", {}) if not hasattr(function, "__self__") else {}
    owner, table = attributes.get("_cutedsl_table", (None, None))
    if owner != id(function):  # functools.wraps copies attributes.
        table = store.Table(store.name_of(function))
        attributes["_cutedsl_table"] = id(function), table
    return table


def _option_key(options: Mapping[str, Any]) -> list[Any]:
    """A lambda is a new object at every call."""
    return [(name, getattr(value, "__code__", None) or repr(value)) for name, value in options.items()]


def _remembered(table: store.Table, quick: Any, calls: _Calls) -> Result | None:
    try:
        _, built_for, result = table.calls[quick]
    except (KeyError, TypeError):
        return None
    return result if built_for is not None and calls.build_key(result.config) == built_for else None


def _search(calls: _Calls, settings: Settings, table: store.Table, example: dict[str, Any]) -> Result:
    source = calls.source
    if unknown := calls.transforms.keys() - example.keys():
        raise ValueError(f"transforms names {sorted(unknown)}, but the arguments are {', '.join(example)}")
    code = source.identity(calls.grid_fn)
    card = cards.holding(example.values())
    task = Task(table.name, source.arch, card, calls.space, settings, code, settings.key_of(example), calls.prepare)
    winner = tuner.find_winner(replace(task, memory=table.documents, empty=settings.empty_among(example)))
    source.kernel(winner)
    if record_folder():
        calls.note_choice(winner.program, winner.result.config, settings)
    return winner.result


class _Calls:
    """How the kernel is defined and launched for each config."""

    def __init__(
        self,
        source: Source,
        space: SearchSpace,
        args_fn: Any,
        constants: Mapping[str, Any],
        grid_fn: Any,
        transforms: Mapping[str, Callable[[Any], Any]],
    ) -> None:
        self.source, self.space, self.grid_fn, self.transforms = source, space, grid_fn, transforms
        self._args_fn, self._constants = args_fn, constants
        self._parameters = source.parameters
        self._positional: list[str] | None = None
        self._transformed: dict[str, tuple[Any, Any]] = {}

    def named_args(self, config: Config) -> dict[str, Any]:
        given = self._args_fn(config) if callable(self._args_fn) else self._args_fn
        if isinstance(given, Mapping):
            return {**self._constants, **given}
        if not isinstance(given, (list, tuple)):
            raise TypeError(f"the arguments must be a tuple, a list or a dict, not {type(given).__name__}")
        if self._positional is None:
            self._positional = self._positional_names(len(given))
        if len(given) > len(self._positional):
            raise TypeError(f"got {len(given)} arguments for a kernel that takes ({', '.join(self._positional)})")
        return {**self._constants, **dict(zip(self._positional, given, strict=False))}

    def prepare(self, config: Config) -> Candidate | None:
        named = self.named_args(config)
        if not self.space.accepts(named, config):
            return None
        program = self.source.program((), {}, self._for_function(self._with_grid(named, config), config))
        return Candidate(program, lambda: self.inputs(program, config, for_trial=True))

    def inputs(self, program: Program, config: Config, for_trial: bool = False) -> list[Any]:
        named = self._with_grid(self.named_args(config), config)
        if for_trial:
            named.update({name: self._transform(name, named[name]) for name in self.transforms if name in named})
        values = {**self.source.defaults(), **config, **named}
        names = [name for name in self._parameters if name in self.source.runtime_parameters] or input_names(program)
        if missing := [name for name in names if name not in values]:
            raise TypeError(f"`{program.name}` takes ({', '.join(names)}), and got no value for {', '.join(missing)}")
        return [values[name] for name in names]

    def note_choice(self, program: Program, config: Config, settings: Settings) -> None:
        """Unless the arguments depend on the config, which a caller of the loaded function does not know."""
        if self.grid_fn is not None or self._reads_config():
            return
        named = self.named_args(config)
        constants = {name: value for name, value in self._for_function(named, config).items() if name not in config}
        inspected = choices.read_by_predicate(self.space, named, config)
        served = choices.Served(self.source, program, config, constants, named, settings.buckets, inspected)
        choices.note(replace(served, fills_inputs=True))

    def _reads_config(self) -> bool:
        try:
            self.named_args(None)  # type: ignore[arg-type]
        except Exception:
            return True
        return False

    def build_key(self, config: Config) -> Any:
        """Equal for two calls only if one kernel serves both."""
        if not isinstance(self.source.function, JITImpl):
            # It may read something that has changed. A jitted function is defined once for its arguments, as ever.
            try:
                return (candidate := self.prepare(config)) and candidate.program.key
            except CandidateError:
                return None
        named = self.named_args(config)
        values = self._for_function(self._with_grid(named, config), config).values()
        return quick_key(values) if self.space.accepts(named, config) else None

    def _with_grid(self, named: dict[str, Any], config: Config) -> dict[str, Any]:
        if self.grid_fn is None:
            return named
        grid = self.grid_fn(dict(named), config)
        return {**named, **(grid if isinstance(grid, Mapping) else {_GRID: grid})}

    def _for_function(self, named: Mapping[str, Any], config: Config) -> dict[str, Any]:
        """The rest is for the launch or the callbacks."""
        wanted = {*self._parameters, *self._constants, PASS_CONFIGS}
        if any(each.kind is each.VAR_KEYWORD for each in self._parameters.values()):
            wanted |= {*config}
        return {name: value for name, value in {**config, **named}.items() if name in wanted}

    def _transform(self, name: str, value: Any) -> Any:
        if name not in self._transformed or self._transformed[name][0] is not value:
            self._transformed[name] = value, self.transforms[name](value)
        return self._transformed[name][1]

    def _positional_names(self, count: int) -> list[str]:
        """A lazy function's launch arguments are named in its PrimFunc, so the first config that has one is asked."""
        if self.source.runtime_parameters:
            names = [name for name in self._parameters if name not in self._constants]
            supplied = {*self.space.names, *([_GRID] if self.grid_fn else [])}
            return names if len(names) <= count else [name for name in names if name not in supplied]
        grid = {_GRID: 1} if self.grid_fn and _GRID not in self.source.defaults() else {}
        first_error = None
        for config in map(self.space.at, range(len(self.space) + len(self.space.pinned))):
            try:
                program = self.source.program((), {}, self._for_function({**grid, **self._constants}, config))
            except CandidateError as error:
                first_error = first_error or error
            else:
                names = input_names(program)
                supplied = {*config, *([_GRID] if self.grid_fn else [])}
                return names if len(names) <= count else [name for name in names if name not in supplied]
        raise TypeError(
            f"no config gives a kernel whose parameters would name the arguments ({first_error}). "
            "If the kernel depends on grid_fn or args_fn, give the arguments as a dict."
        )
