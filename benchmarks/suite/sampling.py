"""Which cases of a test function run, in which order and with which seed."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

_TOKEN_COUNT = re.compile(r"num_(send_|expanded_)?tokens|n[01]|num_rows|seq_?len|batch(_size)?|(\w+_)?shape")


class Candidate(NamedTuple):
    case: str
    zero_tokens: bool = False
    skipped: bool = False


@dataclass(frozen=True)
class Selection:
    benchmarks: bool = False
    """Whether to take the functions marked `benchmark` or all the others."""
    per_function: int | None = None
    seed: int = 0
    pattern: str = ""
    only: frozenset[str] | None = None
    """Cases, or whole files, to take and no others."""
    tokens: int | None = None
    """In place of the suite's own numbers of tokens."""

    def choose(self, candidates: Sequence[Candidate]) -> list[str]:
        """One function's cases in running order. A smaller sample is the start of a larger one."""
        wanted = [candidate for candidate in candidates if self._wants(candidate.case)]
        wanted.sort(key=lambda candidate: (candidate.skipped, case_seed(candidate.case, self.seed)))
        if self.only is not None and all(candidate.case in self.only for candidate in wanted):
            return [candidate.case for candidate in wanted]
        empty = [candidate.case for candidate in wanted if candidate.zero_tokens]
        full = [candidate.case for candidate in wanted if not candidate.zero_tokens]
        # One zero-token case always runs; more of them would say little.
        first = full[:1] + ([] if self.benchmarks else empty[:1])
        ordered = list(dict.fromkeys(first + full + empty))
        return ordered if self.per_function is None else ordered[: max(self.per_function, len(first))]

    def _wants(self, case: str) -> bool:
        listed = self.only is None or case in self.only or case.partition("::")[0] in self.only
        return listed and (not self.pattern or re.search(self.pattern, case) is not None)


def case_seed(case: str, seed: int) -> int:
    return int.from_bytes(hashlib.blake2b(f"{seed} {case}".encode(), digest_size=4).digest(), "big")


def has_zero_tokens(parameters: Mapping[Any, Any]) -> bool:
    for name, value in parameters.items():
        if type(value) is dict:
            if has_zero_tokens(value):
                return True
        elif _holds_zero(value) and _TOKEN_COUNT.fullmatch(str(name)):
            return True
    return False


def _holds_zero(value: Any) -> bool:
    return any(map(_holds_zero, value)) if type(value) is tuple else type(value) is int and value == 0
