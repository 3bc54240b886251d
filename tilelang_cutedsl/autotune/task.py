"""What is to be tuned, and how."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tilelang_cutedsl.autotune import keys
from tilelang_cutedsl.autotune.space import Config, SearchSpace
from tilelang_cutedsl.autotune.trial import Trial

if TYPE_CHECKING:
    from tilelang_cutedsl.autotune.measure.card import Card
    from tilelang_cutedsl.driver.program import Program

STRATEGIES = ("random", "model", "one_at_a_time")


@dataclass(frozen=True)
class Settings:
    """The options that `tune` and `configure` take. docs/autotuning.md describes them."""

    ref_prog: Callable[..., Any] | None = None
    manual_check_prog: Callable[[list[Any], list[Any]], Any] | None = None
    rtol: float = 1e-2
    atol: float = 1e-2
    max_mismatched_ratio: float = 0.01
    skip_check: bool = False
    compare: Sequence[str] | None = None
    max_iter: int | None = None
    seed: int = 0
    strategy: str = "random"
    budget: float | None = None
    compile_time_limit: float | None = None
    timeout: float | None = 30
    rep: int = 300
    key_fn: Callable[[dict[str, Any]], Any] | None = None
    buckets: keys.Buckets | None = None
    force_retune: bool = False
    group: Any = None
    group_timeout: float = 300
    verbose: bool | None = None

    def __post_init__(self) -> None:
        if self.strategy not in STRATEGIES:
            raise ValueError(f"strategy is one of {', '.join(STRATEGIES)}, not {self.strategy!r}")
        for name in ("max_iter", "budget", "compile_time_limit", "rep", "group_timeout"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise ValueError(f"{name} must be positive, not {value!r}")
        if isinstance(self.compare, str):
            raise TypeError(f"compare is a list of parameter names, such as [{self.compare!r}]")

    def identity(self) -> dict[str, Any]:
        """What could change the winner. A winner that nobody checked does not answer a call that brings a check."""
        search = {name: getattr(self, name) for name in ("max_iter", "seed", "strategy", "budget")}
        if self.skip_check:
            return {"search": search, "check": None}
        check = {name: getattr(self, name) for name in ("rtol", "atol", "max_mismatched_ratio", "compare")}
        programs = {"ref_prog": self.ref_prog, "manual_check_prog": self.manual_check_prog}
        return {"search": search, "check": keys.code_only({**check, **programs})}

    def key_of(self, named_args: dict[str, Any]) -> Any:
        if self.key_fn is not None:
            return {"key_fn": keys.normalize(self.key_fn(dict(named_args)))}
        return keys.arguments(named_args, self.buckets)

    def empty_among(self, named_args: dict[str, Any]) -> list[str]:
        """The tensors with no elements, and the bucketed sizes that are 0."""
        sizes = {name: value.numel() for name, value in named_args.items() if keys.is_tensor(value)}
        bucketed = {name: value for name, value in named_args.items() if name in (self.buckets or ())}
        sizes.update((name, value) for name, value in bucketed.items() if isinstance(value, int))
        return sorted(name for name, size in sizes.items() if not size)


@dataclass(frozen=True)
class Candidate:
    program: Program
    inputs: Callable[[], Sequence[Any]]
    """What to launch it with. Called again for each use, so that waiting candidates hold no memory."""
    family: Hashable = None
    """Candidates of one family solve the same problem, and must agree."""


@dataclass(frozen=True)
class Task:
    name: str
    arch: str
    card: Card | None
    space: SearchSpace
    settings: Settings
    code: Any
    """JSON that identifies the kernel and how it is compiled."""
    arguments: Any
    """JSON that identifies the call."""
    prepare: Callable[[Config], Candidate | None]
    """None where the predicate says no. CandidateError is the config's failure; any other error is the user's."""
    on_trial: Callable[[Trial], None] | None = None
    memory: dict[Any, Any] = field(default_factory=dict)
    """Takes the record when the disk does not, and notes which records a group of ranks has agreed on."""
    empty: Sequence[str] = ()
    """The arguments that hold nothing in this call."""
    defends_default: bool = False
    """The first config is trusted: another wins only with the same bits and a clearly shorter time."""
