"""GPU time of one call, from a cold L2 cache."""

from __future__ import annotations

import functools
import itertools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

FLUSH_BYTES = 256 << 20
FEWEST_CALLS, MOST_CALLS = 10, 40
BUDGET_S = 0.04
_MARK = "spin_kernel"  # what torch.cuda._sleep launches


def measure(call: Callable[[], Any], method: str = "cupti", reset: Callable[[], None] = lambda: None) -> dict[str, Any]:
    """Median microseconds of `call`, and its noise: the relative gap between the medians of the run's two halves.

    `reset` comes before each call, and is not timed.
    """

    def prepare() -> None:
        reset()
        _flush()

    reset()
    call()
    torch.cuda.synchronize()
    start = time.perf_counter()
    prepare()
    call()
    torch.cuda.synchronize()
    count = max(FEWEST_CALLS, min(MOST_CALLS, int(BUDGET_S / (time.perf_counter() - start))))
    samples = _cupti_samples(call, prepare, count) if method == "cupti" else []
    if len(samples) < count // 2:  # CUPTI is not available everywhere
        method, samples = "events", _event_samples(call, prepare, count)
    median, half = statistics.median(samples), len(samples) // 2
    noise = abs(statistics.median(samples[:half]) - statistics.median(samples[half:])) / median
    return {"us": median, "noise": noise, "calls": len(samples), "method": method}


def side_by_side(calls: Mapping[str, Callable[[], Any]], count: int = 25) -> tuple[dict[str, float], dict[str, float]]:
    """Microseconds and noise of calls that take turns, so that a card which slows as it heats treats them alike.

    There are two passes, in opposite orders. The noise is the gap between their medians.
    """
    medians: dict[str, list[float]] = {name: [] for name in calls}
    for names in (list(calls), list(calls)[::-1]):
        for name in names:
            calls[name]()
        turns = itertools.cycle(names)
        samples = _event_samples(lambda turns=turns: calls[next(turns)](), _flush, count * len(names))
        for place, name in enumerate(names):
            medians[name].append(statistics.median(samples[place :: len(names)]))
    means = {name: statistics.mean(pair) for name, pair in medians.items()}
    return means, {name: abs(a - b) / means[name] for name, (a, b) in medians.items()}


def copy_rate() -> float:
    """GB/s, read plus written, of a 1 GiB copy on the card."""
    source = torch.ones(1 << 30, dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.numel() / float(measure(lambda: target.copy_(source), "events")["us"]) / 1e3


@functools.cache
def _flush_buffer() -> torch.Tensor:
    return torch.zeros(FLUSH_BYTES // 4, dtype=torch.float32, device="cuda").view(-1, 4096)


def _flush() -> None:
    # Reading leaves clean lines. Writing would leave the timed kernel to pay for their write-back.
    _flush_buffer().sum(dim=1)


def _cupti_samples(call: Callable[[], Any], prepare: Callable[[], None], count: int) -> list[float]:
    """Time inside kernels alone, as TileKernels' own timer counts it."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(10):  # starting the profiler left the card idle
            _flush()
        for step in [*[call] * count, *[lambda: None] * 4]:
            prepare()
            torch.cuda._sleep(1)
            step()
        torch.cuda.synchronize()
    events = [event for event in profile.events() or () if event.device_type == torch.autograd.DeviceType.CUDA]
    events.sort(key=lambda event: event.time_range.start)
    return split_calls([(event.name, event.time_range.elapsed_us()) for event in events])


def split_calls(events: Sequence[tuple[str, float]]) -> list[float]:
    """The time of each call in a trace of `flush, mark, call` steps whose last calls are empty."""
    marks = [index for index, (name, _) in enumerate(events) if _MARK in name]
    steps = [events[first + 1 : last] for first, last in itertools.pairwise(marks)]
    if len(steps) < 3 or len(steps[-1]) != len(steps[-2]):
        return []
    flush_length = len(steps.pop())
    usual_length = statistics.mode(map(len, steps))  # any other length means that the profiler lost events
    if not 0 < flush_length < usual_length:
        return []
    return [sum(us for _, us in step[: usual_length - flush_length]) for step in steps if len(step) == usual_length]


def _event_samples(call: Callable[[], Any], prepare: Callable[[], None], count: int) -> list[float]:
    """Time between events, which adds a few microseconds to every call."""
    pairs = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(count)]
    torch.cuda._sleep(count * 400_000)  # about 200 us a call for the host to get ahead, so that its time stays out
    for before, after in pairs:
        prepare()
        before.record()
        call()
        after.record()
    torch.cuda.synchronize()
    return [before.elapsed_time(after) * 1e3 for before, after in pairs]
