"""Configs, and the spaces that hold them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from tilelang_cutedsl.autotune import keys


class Config(Mapping[str, Any]):
    """Values for a kernel's tunable parameters: `cfg.block` or `cfg["block"]`. It equals a dict of the same."""

    __slots__ = ("_values",)
    _values: dict[str, Any]

    def __init__(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        object.__setattr__(self, "_values", {**(values or {}), **named})

    def __getattr__(self, name: str) -> Any:
        if name not in self._values:
            raise AttributeError(f"{self!r} has no {name!r}")
        return self._values[name]

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a Config cannot be changed; make another with Config(old, name=value)")

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(frozenset((name, value) for name, value in self.items() if isinstance(value, (int, float, str))))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._values,)

    def __str__(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._values.items())

    def __repr__(self) -> str:
        return f"Config({self})"


Predicate = Callable[[dict[str, Any], Config], bool]


class SearchSpace:
    """A list of configs, or the product of a mapping from each parameter to its values.

    `predicate_fn(named_args, cfg)` says whether a config suits a call. `pinned` configs are tried in place of the
    others, as long as one of them works.
    """

    def __init__(
        self,
        configs: Iterable[Mapping[str, Any]] | Mapping[str, Iterable[Any]],
        predicate_fn: Predicate | None = None,
        *,
        pinned: Iterable[Mapping[str, Any]] = (),
    ) -> None:
        self.predicate_fn = predicate_fn
        self.pinned = [_config(each) for each in pinned]
        self._listed: list[Config] | None = None
        self.axes: dict[str, list[Any]] = {}
        """Each parameter's values."""
        if isinstance(configs, Mapping):
            self.axes = {name: _axis(name, values) for name, values in configs.items()}
        else:
            self._listed = [_config(each) for each in configs]
            for config in self._listed:
                for name, value in config.items():
                    if value not in self.axes.setdefault(name, []):
                        self.axes[name].append(value)
        if not len(self) + len(self.pinned):
            raise ValueError("No configurations to tune: the search space is empty")

    @property
    def is_product(self) -> bool:
        return self._listed is None

    @property
    def names(self) -> set[str]:
        return {*self.axes, *(name for config in self.pinned for name in config)}

    def __len__(self) -> int:
        """Before the predicate, and without the pinned configs."""
        return math.prod(map(len, self.axes.values())) if self._listed is None else len(self._listed)

    def __iter__(self) -> Iterator[Config]:
        return map(self.at, range(len(self)))

    def __contains__(self, config: Mapping[str, Any]) -> bool:
        if self._listed is not None or config in self.pinned:
            return config in (*self.pinned, *(self._listed or ()))
        return config.keys() == self.axes.keys() and all(config[name] in self.axes[name] for name in config)

    def at(self, index: int) -> Config:
        """The pinned configs are numbered after the others."""
        if index >= len(self):
            return self.pinned[index - len(self)]
        if self._listed is not None:
            return self._listed[index]
        chosen = {}
        for name, values in reversed(self.axes.items()):
            index, position = divmod(index, len(values))
            chosen[name] = values[position]
        return Config({name: chosen[name] for name in self.axes})

    def index_of(self, config: Mapping[str, Any]) -> int | None:
        if self._listed is not None:
            return self._listed.index(config) if config in self._listed else None  # type: ignore[arg-type]
        index = 0
        for name, values in self.axes.items():
            index = index * len(values) + values.index(config[name])
        return index

    def accepts(self, named_args: Mapping[str, Any], config: Config) -> bool:
        if self.predicate_fn is None:
            return True
        answer = self.predicate_fn(dict(named_args), config)
        if not isinstance(answer, bool):
            raise TypeError(f"predicate_fn must return a bool, but returned {answer!r} for {config!r}")
        return answer

    def identity(self) -> Any:
        # A product's order numbers its configs, so it counts.
        configs = self._listed if self._listed is not None else list(self.axes.items())
        return keys.normalize({"configs": configs, "pinned": self.pinned, "predicate": self.predicate_fn})

    def restore(self, stored: Mapping[str, Any]) -> Config:
        """A config from its form in a record. Values that are not in the space were edited in, and stay as written."""
        if unknown := stored.keys() - self.names:
            raise ValueError(f"{', '.join(sorted(unknown))} is not in the search space")
        values = {}
        for name, value in stored.items():
            known = [*self.axes.get(name, ()), *(config[name] for config in self.pinned if name in config)]
            values[name] = _restored(name, value, known)
        order = [*self.axes, *stored]
        return Config(dict(sorted(values.items(), key=lambda item: order.index(item[0]))))


def as_space(configs: Any) -> SearchSpace:
    return configs if isinstance(configs, SearchSpace) else SearchSpace(configs)


def _config(config: Any) -> Config:
    if not isinstance(config, Mapping):
        raise TypeError(f"a config is a dict or a Config, not {config!r}")
    return Config(config)


def _axis(name: str, values: Any) -> list[Any]:
    if isinstance(values, (str, Mapping)) or not isinstance(values, Iterable):
        raise TypeError(f"in a product, {name!r} needs a list of values, not {values!r}")
    return list(values)


def _restored(name: str, value: Any, known: list[Any]) -> Any:
    """JSON's tools do not tell 128 from 128.0, and any text would pass for True."""
    same = (each for each in known if keys.same(each, value))
    equal = (each for each in known if isinstance(each, (int, float)) and each == value)
    if isinstance(value, str) and all(type(each) in (bool, int, float) for each in known):
        raise ValueError(f"{name} takes values such as {known[0]!r}, not the text {value!r}")
    return next(itertools.chain(same, equal), _hashable(value))


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value
