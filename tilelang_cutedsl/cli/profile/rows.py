"""A trace of torch's profiler, as a row for each kernel."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tilelang_cutedsl.target import BLOCKS_PER_SM, RESERVED_SHARED_BYTES, WARP, blocks_by_registers, warps_of

TRACE, FACTS = "trace.json", "facts.json"
CALL = "tilelang_cutedsl"
"""Begins the names of the ranges that mark a call, and its bytes."""
Event = Mapping[str, Any]


class Card(NamedTuple):
    name: str
    sms: int
    threads_per_sm: int
    shared_bytes_per_sm: int
    copy_rate: float
    """GB/s, read plus written."""
    floor_us: float


@dataclass
class _Call:
    program: int
    end: float
    size: int = 0
    launches: list[int] = field(default_factory=list)
    """The trace's numbers for them, which the kernels have too."""


@dataclass
class Row:
    name: str
    registers: int
    stack_bytes: int | None
    """None for a kernel that is not ours."""
    launches: int = 0
    us: float = 0
    occupied_us: float = 0
    sized_launches: int = 0
    sized_us: float = 0
    size: int = 0
    """Bytes of all the launches whose tensors are known."""

    @property
    def rate(self) -> float | None:
        """GB/s."""
        return self.size / self.sized_us / 1e3 if self.sized_us else None

    @property
    def occupancy(self) -> float:
        return self.occupied_us / (self.us or 1)


def rows_of(events: Sequence[Event], programs: Sequence[Mapping[str, int]], card: Card) -> list[Row]:
    """The longest in all comes first. A graph's kernel counts as the last launch outside a graph that looks like it."""
    kernels = sorted((each for each in events if each.get("cat") == "kernel"), key=lambda each: each["ts"])
    by_launch = {launch: call for call in _calls(events) for launch in call.launches}
    lookalikes: dict[str, _Call] = {}
    rows: dict[tuple[str, int, int | None], Row] = {}
    for kernel in kernels:
        name, details = kernel["name"], kernel["args"]
        registers = details["registers per thread"]
        looks = repr((name, registers, details["grid"], details["block"], details["shared memory"]))
        if call := by_launch.get(details["correlation"]):
            lookalikes[looks] = call
        call = call or lookalikes.get(looks)
        key = name, registers, call.program if call else None
        row = rows.setdefault(key, Row(name, registers, programs[call.program].get(name) if call else None))
        row.launches += 1
        row.us += kernel["dur"]
        row.occupied_us += kernel["dur"] * occupancy(details, card)
        if call and len(call.launches) == 1:  # Nothing says which of several kernels touch a tensor.
            row.sized_launches += 1
            row.sized_us += kernel["dur"]
            row.size += call.size
    return sorted(rows.values(), key=lambda row: -row.us)


def _calls(events: Sequence[Event]) -> Iterator[_Call]:
    threads = defaultdict(list)
    for event in events:
        is_mark = event.get("cat") == "user_annotation" and event["name"].startswith(CALL + " ")
        if is_mark or (event.get("cat") == "cuda_driver" and event["name"].startswith("cuLaunchKernel")):
            threads[event["tid"]].append(event)
    for thread in threads.values():
        call = None
        for event in sorted(thread, key=lambda each: each["ts"]):
            match event["name"].split():
                case [_, number]:
                    call = _Call(int(number), event["ts"] + event["dur"])
                case [_, "bytes", size] if call:
                    call.size = int(size)
                    yield call
                case _ if call and event["ts"] <= call.end:
                    call.launches.append(event["args"]["correlation"])


def occupancy(launch: Mapping[str, Any], card: Card) -> float:
    """The share of the card's warps that it can hold at once, by its registers, shared memory and grid."""
    warps, most_warps = warps_of(math.prod(launch["block"])), card.threads_per_sm // WARP
    blocks = min(
        BLOCKS_PER_SM,
        most_warps // warps,
        blocks_by_registers(launch["registers per thread"], warps * WARP),
        max(1, card.shared_bytes_per_sm // (launch["shared memory"] + RESERVED_SHARED_BYTES)),
        math.prod(launch["grid"]) / card.sms,
    )
    return float(blocks * warps / most_warps)
