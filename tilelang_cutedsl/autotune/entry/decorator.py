"""`@tilelang.autotune` and `AutoTuner.run`, with our tuner behind them."""

from __future__ import annotations

import functools
import inspect
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from tilelang_cutedsl import options as environment
from tilelang_cutedsl.autotune import keys, store, tuner
from tilelang_cutedsl.autotune.entry import choices, excluded, shortcuts
from tilelang_cutedsl.autotune.entry.source import Source, Supply
from tilelang_cutedsl.autotune.measure import card as cards
from tilelang_cutedsl.autotune.space import Config, SearchSpace, as_space
from tilelang_cutedsl.autotune.task import Candidate, Settings, Task
from tilelang_cutedsl.autotune.trial import Trial
from tilelang_cutedsl.compat.tilelang import tuner as tilelang_tuner
from tilelang_cutedsl.compat.tilelang.backends import BackendContext
from tilelang_cutedsl.compat.tilelang.jit import JITImpl, kernel_key
from tilelang_cutedsl.compat.tilelang.tuner import (
    PASS_CONFIGS,
    RETURN_KERNEL,
    AutoTuneImpl,
    AutoTuner,
    winners,
)
from tilelang_cutedsl.errors import UnsupportedError

_Tuned = TypeVar("_Tuned")
_log = logging.getLogger("tilelang.cutedsl")
_SHARED_OPTIONS = ("ref_prog", "manual_check_prog", "rtol", "atol", "max_mismatched_ratio", "skip_check")
_REPORTED_AS = {"ok": "ok", "timeout": "timeout", "rejected": "compile_error", "compile": "compile_error"}


def configure(**options: Any) -> Callable[[_Tuned], _Tuned]:
    """Give a `@tilelang.autotune` function, or an `AutoTuner`, the options of `tune` that TileLang's tuner lacks."""
    Settings(**options)

    def apply(tuned: _Tuned) -> _Tuned:
        if not isinstance(tuned, (AutoTuneImpl, AutoTuner)):
            raise TypeError("configure goes above @tilelang.autotune, or is applied to an AutoTuner")
        vars(tuned)["_cutedsl_options"] = {**vars(tuned).get("_cutedsl_options", {}), **options}
        if isinstance(tuned, AutoTuneImpl):
            winners(tuned).clear()
        return tuned

    return apply


def call(tuned: AutoTuneImpl, context: BackendContext, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """A call that `shortcuts` has not seen before."""
    jit, source = tuned.jit_impl, Source.of_jit(tuned.jit_impl, context)
    kwargs = {name: value for name, value in keywords.items() if name != RETURN_KERNEL}
    kernel = kernel_for(tuned, source, args, kwargs)
    if environment.record_folder() and hasattr(kernel, "program"):  # An excluded kernel has none.
        _note_choice(tuned, source, kernel, args, kwargs)
    launches = jit.mode == "eager" and not keywords.get(RETURN_KERNEL)
    config = getattr(kernel, "config", None) or {}
    runtime = _runtime_arguments(source, {**source.name_arguments(args, kwargs), **config}) if launches else None
    if runtime and runtime.keys() & config.keys():
        kernel = functools.partial(_launch, kernel, [*runtime], config)
    shortcuts.learn(winners(tuned).calls, source, args, keywords, kernel, None if runtime is None else [*runtime])
    return kernel if runtime is None else kernel(*runtime.values())


def _note_choice(tuned: AutoTuneImpl, source: Source, kernel: Any, args: Any, kwargs: Mapping[str, Any]) -> None:
    given, config = source.name_arguments(args, kwargs), getattr(kernel, "config", None) or {}
    values, named = _runtime_arguments(source, given), {**source.defaults(), **given}
    ignored = {*(tuned.do_not_specialize or ())}
    inspected: Collection[str] = ()
    if config and callable(tuned.configs):
        inspected = named.keys() - ignored
    elif config:
        inspected = choices.read_by_predicate(as_space(tuned.configs), named, config)
    buckets = vars(tuned).get("_cutedsl_options", {}).get("buckets")
    choices.note(choices.Served(source, kernel.program, config, given, values, buckets, inspected, ignored))


def _launch(kernel: Any, names: Sequence[str], config: Mapping[str, Any], *values: Any) -> Any:
    return kernel(*_with_config(names, config, values))


def _with_config(names: Sequence[str], config: Mapping[str, Any], values: Sequence[Any]) -> Sequence[Any]:
    """A config may set a scalar that the kernel takes at its launch. `values` may have a place for it or not."""
    given = names if len(values) == len(names) else [name for name in names if name not in config]
    if len(given) != len(values):
        return values  # The launcher reports a wrong count.
    named = {**dict(zip(given, values, strict=True)), **config}
    return [named[name] for name in names]


def kernel_for(
    tuned: AutoTuneImpl, source: Source, args: tuple[Any, ...], kwargs: dict[str, Any], may_search: bool = True
) -> Any:
    """Unless it `may_search`, the tensors need no memory, and the answer is None where no winner is known."""
    if not isinstance(winners(tuned), store.Table):
        tilelang_tuner.keep_winners_in(tuned, store.Table(store.name_of(tuned)))
    table, jit = winners(tuned), tuned.jit_impl
    settings = _settings(tuned, tuned, tuned.rep, tuned.timeout, *tilelang_tuner.early_stopping(tuned))
    given = source.name_arguments(args, kwargs)
    named = {**source.defaults(), **given}
    declared = tilelang_tuner.get_autotune_inputs()
    if declared is not None and source.runtime_parameters and given.keys() & source.runtime_parameters.keys():
        declared = declared if len(declared) == len(_runtime_arguments(source, given)) else None  # Another kernel's.
    with_inputs = {**named, **{f"inputs[{index}]": value for index, value in enumerate(declared or ())}}
    # The names count, since a tunable parameter that is given its default value skips tuning too.
    problem = _key(tuned, source, _without_input_buckets(settings), named)
    key = keys.digest([problem, sorted(given), settings.empty_among(named)], 64)
    config = table[key][1] if key in table else None
    # TileLang's own key says whether a kernel that is already built serves this call; ours only chooses the config.
    kernel = table.calls.get((key, _jit_key(jit, args, kwargs, config))) if key in table else None
    if kernel and (config is None or isinstance(tuned.configs, (list, tuple, Mapping))):
        return kernel
    space = space_for(tuned, source, args, kwargs)
    fixed = {name: value for name, value in named.items() if name not in space.names}
    # A predicate or a config function may rule the winner out for another size in its bucket.
    if kernel and config and (not callable(tuned.configs) or config in space) and space.accepts(fixed, Config(config)):
        return kernel
    if space.names & given.keys():
        kernel, config = jit.compile(*args, **kwargs), None
    elif excluded.applies(jit, space, lambda config: source.program(args, kwargs, config)):
        if not may_search:
            raise UnsupportedError(f"`{table.name}` is left to the CUDA backend, so it cannot be an operator")
        kernel = excluded.call(tuned, excluded.configs_of(space, fixed), args, kwargs)
        config = kernel.config
    else:
        card = cards.holding(with_inputs.values())
        supply = Supply(declared, tuned.supply_prog, tuned.supply_type, card)
        uses_own = declared is None and tuned.supply_prog is None

        def prepare(config: Config) -> Candidate | None:
            if not space.accepts(fixed, config):
                return None
            program = source.program(args, kwargs, config)
            own = _runtime_arguments(source, {**given, **config})
            if uses_own and own and own.keys() == source.runtime_parameters.keys():
                return Candidate(program, lambda: [*own.values()])
            names = [*source.runtime_parameters]
            return Candidate(
                program, lambda: _with_config(names, config, supply.inputs(program)), supply.family(program)
            )

        keyed = {name: value for name, value in with_inputs.items() if name not in space.names}
        settings = settings if declared else _without_input_buckets(settings)
        arguments = {**_key(tuned, source, settings, keyed), **supply.identity()}
        task = Task(table.name, source.arch, card, space, settings, source.identity(), arguments, prepare)
        task = replace(task, memory=table.documents, empty=settings.empty_among(keyed))
        if not may_search:  # Nothing is kept, since the real call may have ranks to meet or be told to tune again.
            return (winner := tuner.recall(task)) and source.kernel(winner)
        kernel = source.kernel(tuner.find_winner(task))
        config = kernel.config
    table.setdefault(key, (kernel, config))
    if (built := _jit_key(jit, args, kwargs, config)) is None:
        return kernel
    return table.calls.setdefault((key, built), kernel)


def space_for(tuned: AutoTuneImpl, source: Source, args: Sequence[Any], kwargs: Mapping[str, Any]) -> SearchSpace:
    named = {**source.defaults(), **source.name_arguments(args, kwargs)}
    return _space(tuned.configs, source, *_as_tilelang_shows(tuned, args, kwargs, named))


def _without_input_buckets(settings: Settings) -> Settings:
    buckets = {name: rule for name, rule in (settings.buckets or {}).items() if "inputs[" not in str(name)}
    return replace(settings, buckets=buckets) if settings.buckets else settings


def _key(tuned: AutoTuneImpl, source: Source, settings: Settings, named: Mapping[str, Any]) -> Any:
    """A scalar such as a learning rate has no bearing on speed, and may change with every call."""
    kept = {name: value for name, value in named.items() if name not in (tuned.do_not_specialize or ())}
    if settings.key_fn is not None:
        return settings.key_of(dict(named))
    scalars = {name for name in kept if source.is_float_scalar(name)}
    scalars |= {name for name, value in kept.items() if name.startswith("inputs[") and isinstance(value, float)}
    return settings.key_of({name: "float" if name in scalars else value for name, value in kept.items()})


def _jit_key(jit: JITImpl, args: tuple[Any, ...], kwargs: dict[str, Any], config: Mapping[str, Any] | None) -> Any:
    tunables = {name: value for name, value in (config or {}).items() if name != PASS_CONFIGS}
    try:
        return kernel_key(jit, args, {**kwargs, **tunables}), repr(config)
    except Exception:  # The config rejects these arguments, or has a value that cannot be hashed.
        return None


def _runtime_arguments(source: Source, given: Mapping[str, Any]) -> dict[str, Any]:
    named = {**source.defaults(), **given}
    return {name: named[name] for name in source.parameters if name in source.runtime_parameters and name in named}


def run(autotuner: AutoTuner, context: BackendContext, options: Mapping[str, Any]) -> Any:
    """`options` are the arguments of `AutoTuner.run`."""
    compiling, profile = autotuner.compile_args, autotuner.profile_args
    timing = (options[name] for name in ("rep", "timeout", "early_stop", "early_stop_factor"))
    settings = _settings(autotuner, profile, *timing)
    flags = tilelang_tuner.compile_flags(autotuner)
    source = Source(autotuner.fn, context, compiling.out_idx, compiling.pass_configs, flags)
    args, kwargs = tilelang_tuner.call_arguments(autotuner)
    space = _space(autotuner.configs, source, args, kwargs)
    declared = tilelang_tuner.declared_inputs(autotuner)
    devices = options["benchmark_devices"] if options["benchmark_multi_gpu"] else None
    defining = replace(source, function=autotuner.jit_elaborate or autotuner.fn)
    reporter = tilelang_tuner.reporter(options["on_trial"], _log)
    named = {**source.name_arguments(args, kwargs), **{f"inputs[{i}]": v for i, v in enumerate(declared or ())}}
    if excluded.applies(autotuner.fn, space, lambda config: defining.program((), {}, config)):
        return excluded.run(autotuner, excluded.configs_of(space, named), options)
    card = cards.find(devices[0]) if devices else cards.holding(declared or ())
    supply = Supply(declared, profile.supply_prog, profile.supply_type, card)

    def prepare(config: Config) -> Candidate | None:
        if not space.accepts(named, config):
            return None
        program = defining.program((), {}, config)
        return Candidate(program, lambda: supply.inputs(program), supply.family(program))

    name, arguments = store.name_of(autotuner.fn), {**settings.key_of(named), **supply.identity()}
    on_trial = functools.partial(_report, reporter, settings)
    task = Task(name, source.arch, card, space, settings, source.identity(), arguments, prepare, on_trial)
    winner = tuner.find_winner(replace(task, empty=settings.empty_among(named)))
    if winner.result.cached:
        reporter("cache_hit")
    return tilelang_tuner.result_of(source.kernel(winner))


def _report(reporter: Callable[..., None], settings: Settings, trial: Trial) -> None:
    status = _REPORTED_AS.get(trial.status, "benchmark_error")
    validation = "passed" if settings.ref_prog is not None and not settings.skip_check else "not_run"
    if status in ("timeout", "benchmark_error"):
        validation = "unknown"
    validation = "not_run" if status == "compile_error" else validation
    reporter(status, trial.index, keys.normalize(trial.config), trial.latency_ms, validation, trial.reason)


def _settings(owner: Any, profile: Any, rep: int, timeout: float, early_stop: bool, factor: float) -> Settings:
    """Racing takes the place of `warmup`, of a small `rep` and of stopping early."""
    if early_stop and factor < 1:
        raise ValueError(f"early_stop_factor must be at least 1, not {factor}")
    shared = {name: getattr(profile, name) for name in _SHARED_OPTIONS}
    timing = {"rep": max(rep, Settings.rep), "timeout": timeout if timeout > 0 else None}
    return Settings(**{**shared, **timing, **vars(owner).get("_cutedsl_options", {})})


def _space(configs: Any, source: Source, args: Sequence[Any], kwargs: Mapping[str, Any]) -> SearchSpace:
    space = as_space(configs(*args, **kwargs) if callable(configs) else configs)
    takes_any = any(each.kind is inspect.Parameter.VAR_KEYWORD for each in source.parameters.values())
    if not takes_any and (unused := space.names - source.parameters.keys() - {PASS_CONFIGS}):
        raise ValueError(f"Unused keys in config: {unused}")
    return space


class _TensorSummary(tuple[Any, ...]):
    """TileLang shows a config function this tuple for a tensor. Here it also answers as the tensor would."""

    tensor: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self.tensor, name)


def _as_tilelang_shows(
    tuned: AutoTuneImpl, args: Sequence[Any], kwargs: Mapping[str, Any], named: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    def show(value: Any) -> Any:
        shown = tilelang_tuner.as_config_functions_see(value)
        if keys.is_tensor(value):
            shown = _TensorSummary(shown)
            shown.tensor = value
        return shown

    if tuned.do_not_specialize:
        args, kwargs = (), {name: value for name, value in named.items() if name not in tuned.do_not_specialize}
    return [*map(show, args)], {name: show(value) for name, value in kwargs.items()}
