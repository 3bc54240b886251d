"""Whether a candidate's results are right: by the user's reference, or else by the other candidates."""

from __future__ import annotations

import collections
import statistics
import time
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from tilelang_cutedsl.autotune.measure.arguments import Arguments
from tilelang_cutedsl.autotune.measure.card import Card
from tilelang_cutedsl.autotune.task import Settings
from tilelang_cutedsl.autotune.trial import CandidateError

_PIECE = 1 << 24
"""Elements compared at once, which bounds the temporaries."""
_KEPT_GROUPS, _KEPT_BYTES = 3, 1 << 30
_REFERENCE_SECONDS, _REFERENCE_RUNS = 0.05, 10


@dataclass(frozen=True)
class Results:
    """What one run produced, by the parameters' names."""

    returned: dict[str, Any]
    written: dict[str, Any]
    positions: dict[str, int]
    """Of the written ones among the arguments."""

    def all(self) -> dict[str, Any]:
        return {**self.returned, **self.written}


class Reference:
    """The user's program. It runs in the caller's process, on copies of the arguments."""

    def __init__(self, settings: Settings, card: Card) -> None:
        assert settings.ref_prog is not None
        self._program, self._settings, self._card = settings.ref_prog, settings, card
        self._arguments: Arguments | None = None
        self._returned: list[Any] = []
        self._copies: list[Any] = []

    def check(self, results: Results, arguments: Arguments) -> dict[str, Any] | None:
        """Those that passed within the tolerances, or None if it says nothing. CandidateError is a difference."""
        pairs = self._pair(results, arguments)
        if self._settings.manual_check_prog is not None:
            try:
                self._settings.manual_check_prog([got for _, got, _ in pairs], [wanted for _, _, wanted in pairs])
            except AssertionError as error:
                raise CandidateError("mismatch", f"manual_check_prog raised AssertionError: {error}") from None
            return {}
        chosen = self._settings.compare
        pairs = [pair for pair in pairs if pair[2] is not None and (chosen is None or pair[0] in chosen)]
        for name, got, wanted in pairs:
            if found := difference(got, torch.as_tensor(wanted), self._settings, between_candidates=False):
                raise CandidateError("mismatch", f"{name} differs from ref_prog's: {found}")
        return {name: got for name, got, _ in pairs} or None

    def latency_ms(self, arguments: Arguments) -> float:
        self._arguments, self._returned, self._copies = None, [], []
        values, device = arguments.copy(), self._card.torch_device
        flush = torch.empty(5 * self._card.device.attribute("l2_bytes"), dtype=torch.uint8, device=device)
        samples: list[float] = []
        deadline = time.monotonic() + _REFERENCE_SECONDS
        while not samples or (len(samples) < _REFERENCE_RUNS and time.monotonic() < deadline):
            flush.zero_()
            samples.append(self._time(values, device))
        return statistics.median(samples)

    def _time(self, values: list[Any], device: Any) -> float:
        if device.type != "cuda":
            started = time.perf_counter()
            self._program(*values)
            return (time.perf_counter() - started) * 1e3
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record(torch.cuda.current_stream(device))
        self._program(*values)
        end.record(torch.cuda.current_stream(device))
        end.synchronize()
        return start.elapsed_time(end)

    def _pair(self, results: Results, arguments: Arguments) -> list[tuple[str, Any, Any]]:
        if self._arguments is None or self._arguments.views != arguments.views:
            self._arguments, self._returned, self._copies = None, [], arguments.copy()
            answer = self._program(*self._copies)
            self._returned = [] if answer is None else list(answer) if isinstance(answer, (list, tuple)) else [answer]
            self._arguments = arguments
        if not self._returned and not results.returned:
            # A reference that works in place answers for the arguments that it changed.
            copies = {name: self._copies[position] for name, position in results.positions.items()}
            changed = [
                name for name in copies if not _same_bits(copies[name], arguments.values[results.positions[name]])
            ]
            return [(name, results.written[name], copies[name]) for name in changed]
        for named in (results.returned, results.all()):
            if len(named) == len(self._returned):
                return list(zip(named, named.values(), self._returned, strict=True))
        raise ValueError(
            f"ref_prog returned {len(self._returned)} values, but the kernel returns {list(results.returned)} "
            f"and writes {list(results.written)}"
        )


@dataclass
class _Group:
    family: Hashable
    results: dict[str, Any] | None
    """Those of its first member, until room is needed."""
    difference: str | None
    members: int = 1
    unwritten: int = 0
    """Float elements."""
    completes: set[int] = field(default_factory=set)
    """The groups that differ from this one only in the elements that they leave unwritten."""


class Agreement:
    """Sorts candidates into groups whose results agree."""

    def __init__(self, settings: Settings, exact: bool) -> None:
        self._settings, self._exact = settings, exact
        self._groups: list[_Group] = []

    def place(self, results: Results, family: Hashable, may_dissent: bool) -> int | None:
        """The number of the candidate's group. None if it would be the first to differ, and may not."""
        chosen = self._settings.compare
        named = {name: tensor for name, tensor in results.all().items() if chosen is None or name in chosen}
        family = _with_shapes(family, named)
        found = None
        for number, group in enumerate(self._groups):
            if group.family == family and group.results is not None:
                if (found := self._difference(named, group.results)) is None:
                    group.members += 1
                    return number
                group.difference = group.difference or found
        if found and not may_dissent:
            return None
        self._make_room()
        return self._add(_Group(family, named, found, unwritten=0 if self._exact else _count_unwritten(named)))

    def place_checked(self, named: Mapping[str, Any], family: Hashable) -> int:
        """For results that the reference passed. Its allowance for mismatches may hide a skipped tile."""
        family, unwritten = _with_shapes(("checked", family), named), _count_unwritten(named)
        for number, group in enumerate(self._groups):
            if (group.family, group.unwritten) == (family, unwritten):
                return number
        return self._add(_Group(family, None, None, unwritten=unwritten), is_checked=True)

    def verdict(self, voters: Mapping[int, list[int]]) -> tuple[dict[int, str], bool]:
        """From each group's configs: why the losing groups lose, and whether a tie had to be broken.

        The largest group of a family is right, counting the groups that it completes. Among equals, and in an exact
        check, the earliest config's is.
        """
        families = collections.defaultdict(list)
        for number in voters:
            families[self._groups[number].family].append(number)
        votes = {n: sum(len(voters.get(each, ())) for each in (n, *self._groups[n].completes)) for n in voters}
        losers, had_tie = {}, False
        for numbers in families.values():
            best, *others = sorted(numbers, key=lambda n: (0 if self._exact else -votes[n], min(voters[n])))
            had_tie |= any(votes[number] == votes[best] for number in others)
            for number in others:
                group, winners = self._groups[number], self._groups[best]
                losers[number] = (
                    f"leaves {group.unwritten - winners.unwritten:,} elements unwritten that another config writes"
                    if number in winners.completes
                    else f"disagrees with {len(voters[best])} other configs: {group.difference}"
                )
        return losers, had_tie

    def _add(self, new: _Group, is_checked: bool = False) -> int:
        self._groups.append(new)
        added = len(self._groups) - 1
        for number, old in enumerate(self._groups):
            if old.family == new.family and old.unwritten != new.unwritten:
                whole, part = (added, number) if new.unwritten < old.unwritten else (number, added)
                if is_checked or self._fills_in(self._groups[whole].results, self._groups[part].results):
                    self._groups[whole].completes.add(part)
        return added

    def _fills_in(self, whole: Mapping[str, Any] | None, part: Mapping[str, Any] | None) -> bool:
        if whole is None or part is None:
            return False
        return not any(difference(part[name], whole[name], self._settings, True, where_written=True) for name in part)

    def _difference(self, named: Mapping[str, Any], others: Mapping[str, Any]) -> str | None:
        for name, tensor in named.items():
            if not _same_bits(tensor, others[name]):
                found = "some bits" if self._exact else difference(tensor, others[name], self._settings, True)
                if found:
                    return f"{name} differs in {found}"
        return None

    def _make_room(self) -> None:
        kept = [group for group in self._groups if group.results is not None]
        size = sum(tensor.nbytes for group in kept for tensor in (group.results or {}).values())
        if len(kept) >= _KEPT_GROUPS and size > _KEPT_BYTES:
            min(reversed(kept), key=lambda group: group.members).results = None


def difference(
    got: Any, wanted: Any, settings: Settings, between_candidates: bool, where_written: bool = False
) -> str | None:
    """How two tensors differ beyond the tolerances.

    Between candidates, integers must be equal to count as a match, and no share of elements may be NaN in one alone:
    that is how an element looks that was never written.
    """
    if got.shape != wanted.shape:
        return f"shape {list(got.shape)} against {list(wanted.shape)}"
    tolerant = not between_candidates or (got.is_floating_point() and not _is_packed(got))
    rtol, atol = (settings.rtol, settings.atol) if tolerant else (0, 0)
    wrong = lone_nans = 0
    example = ""
    for one, other in zip(_pieces(got), _pieces(wanted.detach().to(got.device)), strict=True):
        if where_written:
            one = torch.where(_is_unwritten(one), _as_integers(other), _as_integers(one)).view(one.dtype)
        one, other = _comparable(one, other)
        differs = ~torch.isclose(one, other, rtol, atol, equal_nan=True) if tolerant else one != other
        if count := int(differs.sum()):
            at = int(differs.to(torch.uint8).argmax())
            example = example or f"such as {one[at].item():g} against {other[at].item():g}"
            wrong += count
            lone_nans += int((one.isnan() != other.isnan()).sum()) if between_candidates else 0
    if not lone_nans and wrong <= int(got.numel() * settings.max_mismatched_ratio):
        return None
    return f"{wrong:,} of {got.numel():,} elements, {example}"


def _with_shapes(family: Hashable, named: Mapping[str, Any]) -> Hashable:
    return family, *((name, tensor.dtype, tensor.shape) for name, tensor in named.items())


def _count_unwritten(named: Mapping[str, Any]) -> int:
    """In any other type, the bits that an output starts with are a value like the rest."""
    floats = (tensor for tensor in named.values() if tensor.is_floating_point() and not _is_packed(tensor))
    return sum(int(_is_unwritten(piece).sum()) for tensor in floats for piece in _pieces(tensor))


def _is_unwritten(tensor: Any) -> Any:
    """Outputs start with every bit set, which is not the NaN that arithmetic gives."""
    return ~_as_integers(tensor) == 0


def _is_packed(tensor: Any) -> bool:
    return str(tensor.dtype).endswith("_x2")


def _comparable(one: Any, other: Any) -> tuple[Any, Any]:
    if (_is_packed(one) or _is_packed(other)) and one.element_size() == other.element_size():
        return one.view(torch.uint8).float(), other.view(torch.uint8).float()
    if not (one.is_floating_point() or other.is_floating_point()) and one.element_size() == other.element_size() == 8:
        return one.view(torch.int64), other.view(torch.int64)
    is_narrow = all(each.element_size() <= 2 or each.dtype == torch.float32 for each in (one, other))
    return (one.float(), other.float()) if is_narrow else (one.double(), other.double())


def _as_integers(tensor: Any) -> Any:
    """torch can copy and compare these, whatever it lacks for the narrow floats."""
    return tensor.view({1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()])


def _pieces(tensor: Any) -> Iterator[Any]:
    return (piece.view(tensor.dtype) for piece in _as_integers(tensor).reshape(-1).split(_PIECE))


def _same_bits(one: Any, other: Any) -> bool:
    return torch.equal(_as_integers(one), _as_integers(other.detach()))
