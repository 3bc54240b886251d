"""Runs the user's script under torch's profiler, with a range around each call of one of our kernels."""

from __future__ import annotations

import json
import runpy
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from tilelang_cutedsl.cli.profile.rows import CALL, FACTS, TRACE, Card
from tilelang_cutedsl.runtime import kernel as kernels

_COPIED_BYTES = 256 << 20
_ACTIVITIES = (torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA)


class Watcher:
    def __init__(self) -> None:
        self.programs: list[dict[str, int]] = []
        """The stack of each kernel, by its symbol."""

    def __call__(self, kernel: kernels.Kernel, launch: Callable[..., Any]) -> Callable[..., Any]:
        number = len(self.programs)
        self.programs.append({each.symbol: each.local_bytes for each in kernel.artifact.binary.kernels})

        def watched(*args: Any, **kwargs: Any) -> Any:
            with torch.profiler.record_function(f"{CALL} {number}"):
                result = launch(*args, **kwargs)
                # The outputs' sizes are only known now.
                size = _bytes([*args, *(result if isinstance(result, list) else [result])])
                with torch.profiler.record_function(f"{CALL} bytes {size}"):
                    return result

        return watched


def _bytes(values: Sequence[Any]) -> int:
    """A tensor that is passed twice counts once, and so do the elements that a broadcast repeats."""
    sizes = {}
    for tensor in (value for value in values if isinstance(value, torch.Tensor)):
        size = min(tensor.numel() * tensor.element_size(), tensor.untyped_storage().nbytes())
        sizes[tensor.data_ptr(), size] = size
    return sum(sizes.values())


def measure_card() -> Card:
    def copy_us(size: int) -> float:
        source, target = torch.empty(2, size, dtype=torch.uint8, device="cuda")
        with torch.profiler.profile(activities=_ACTIVITIES[1:]) as profile:
            for _ in range(9):
                target.copy_(source) if size > 1 else target.fill_(0)
            torch.cuda.synchronize()
        on_card = (each for each in profile.events() if each.device_type == torch.autograd.DeviceType.CUDA)
        return float(statistics.median(each.time_range.elapsed_us() for each in on_card))

    card = torch.cuda.get_device_properties()
    return Card(
        name=card.name,
        sms=card.multi_processor_count,
        threads_per_sm=card.max_threads_per_multi_processor,
        shared_bytes_per_sm=card.shared_memory_per_multiprocessor,
        copy_rate=2 * _COPIED_BYTES / copy_us(_COPIED_BYTES) / 1e3,
        floor_us=copy_us(1),
    )


def main(folder: Path, script: str, arguments: Sequence[str]) -> None:
    if not torch.cuda.is_available():
        sys.exit(f"tilelang-cutedsl: a profile needs a torch that can use a GPU, and torch {torch.__version__} cannot")
    kernels.watcher = watcher = Watcher()
    sys.argv, sys.path[0] = [script, *arguments], str(Path(script).resolve().parent)
    profile = torch.profiler.profile(activities=_ACTIVITIES)
    try:
        with profile:
            runpy.run_path(script, run_name="__main__")
    finally:
        profile.export_chrome_trace(str(folder / TRACE))
        torch.cuda.empty_cache()
        facts = {"card": measure_card()._asdict(), "programs": watcher.programs}
        (folder / FACTS).write_text(json.dumps(facts), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
