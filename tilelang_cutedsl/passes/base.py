"""What a pass is, and what it is given."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.artifact import KernelInfo
from tilelang_cutedsl.errors import Location
from tilelang_cutedsl.target import Target

T = TypeVar("T", bool, int, str)
Outcome = Literal["applied", "declined", "idle", "off", "undone"]


class Level(enum.Enum):
    """What a pass takes and returns."""

    TILE = "a PrimFunc, before TileLang's lowering"
    KERNEL = "one ir.Kernel"
    MODULE = "the ir.Module, whose launches it may change"


@dataclass(frozen=True)
class Knob(Generic[T]):
    """A choice that a pass leaves open. No value may change a result."""

    name: str
    default: T
    choices: tuple[T, ...] | range
    tried: tuple[T, ...] = ()
    """By TILELANG_CUTEDSL_TUNE, on the kernels for which the pass asks this knob."""


@dataclass(frozen=True)
class Pass:
    name: str
    level: Level
    run: Callable[[Any, Context], Any]
    is_optional: bool = False
    knobs: tuple[Knob[Any], ...] = ()
    is_tuned: bool = False
    """It does not make every kernel faster, so TILELANG_CUTEDSL_TUNE tries the kernels that it changed without it."""
    undo_if: Callable[[KernelInfo], str | None] | None = None
    """Given what ptxas made of a kernel that this changed: the reason to compile it again without, if any."""
    redo_if: Callable[[Facts, KernelInfo, Target], object] | None = None
    """Given what ptxas made of any kernel: whether to compile it again, with that as `Context.built`."""
    is_counted: bool = False
    """A kernel that sums products is also built without it. It is undone if a float operation's count differs."""


def required(name: str, level: Level = Level.KERNEL) -> Callable[[Callable[[Any, Context], Any]], Pass]:
    return lambda run: Pass(name, level, run)


def optional(
    name: str,
    level: Level = Level.KERNEL,
    *,
    knobs: tuple[Knob[Any], ...] = (),
    is_tuned: bool = False,
    undo_if: Callable[[KernelInfo], str | None] | None = None,
    redo_if: Callable[[Facts, KernelInfo, Target], object] | None = None,
    is_counted: bool = False,
) -> Callable[[Callable[[Any, Context], Any]], Pass]:
    return lambda run: Pass(name, level, run, True, knobs, is_tuned, undo_if, redo_if, is_counted)


def spills(built: KernelInfo) -> str | None:
    """An `undo_if`, for a pass that costs registers or takes some away."""
    return f"with it the kernel has {built.local_bytes} bytes of stack" if built.local_bytes else None


class Remark(NamedTuple):
    name: str
    """The pass's."""
    kernel: str
    outcome: Outcome
    message: str
    location: Location | None = None

    def __str__(self) -> str:
        where = f" ({self.location.file}:{self.location.line})" if self.location else ""
        return f"{self.name}: {self.outcome}{self.message and f': {self.message}'}{where}"


class Context:
    """For one run of a pass. A pass that changes nothing returns the very object that it was given."""

    def __init__(
        self, name: str, kernel: str, target: Target, knobs: Mapping[str, Any], facts_of: Callable[[str], Facts]
    ) -> None:
        self.target = target
        self.kernel = kernel
        """The name that remarks are filed under. A module's pass sets it as it goes."""
        self.built: KernelInfo | None = None
        """What ptxas made of the kernel, if a pass's `redo_if` has asked for another compile."""
        self.remarks: list[Remark] = []
        self.asked: list[Knob[Any]] = []
        self._name, self._knobs, self._facts_of = name, knobs, facts_of

    @property
    def facts(self) -> Facts:
        """Of `self.kernel`, as it was when the pass began. For an optional tile pass: as written, and lowered."""
        return self._facts_of(self.kernel)

    def value(self, knob: Knob[T]) -> T:
        self.asked.append(knob)
        return self._knobs.get(knob.name, knob.default)

    def applied(self, what: str, location: Location | None = None) -> None:
        self.remarks.append(Remark(self._name, self.kernel, "applied", what, location))

    def declined(self, why: str, location: Location | None = None) -> None:
        """For a place that the pass is meant for, and that fails its precondition or would gain nothing."""
        self.remarks.append(Remark(self._name, self.kernel, "declined", why, location))
