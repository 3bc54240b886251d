"""One backend's side of `benchmarks.tuning`. It reads a request from each line of its input, and answers in a line."""

from __future__ import annotations

import json
import os
import statistics
import sys
import time
import timeit
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tilelang
import torch

from benchmarks.backends import PROJECT, backend_of

FLUSH_BYTES = 256 << 20
ROUNDS, RUNS_PER_ROUND, FINALISTS = 10, 10, 6


class Case(NamedTuple):
    jit: Any
    configs: Sequence[Mapping[str, Any]]
    args: tuple[Any, ...]
    """Of the jitted function."""
    inputs: tuple[Any, ...]
    """Of the kernel."""


def make_case(name: str) -> Case:
    import moe_quant
    import tune_backward
    import tune_moe
    import tune_pinned
    import tune_quantisation

    torch.manual_seed(0)
    if name == "gating":
        sizes = moe_quant.EXPERTS, moe_quant.TOP_K
        return Case(tune_moe.gating.jit_impl, tune_moe.GATING_CONFIGS, sizes, tune_moe.gating_inputs())
    if name == "grouped_gemm":
        return Case(
            tune_moe.grouped_gemm, [*tune_moe.GEMM_SPACE], (*tune_moe.GEMM_SIZES.values(),), tune_moe.gemm_inputs()
        )
    if name in ("fp8", "fp4"):
        dtype, example = getattr(moe_quant, name.upper()), tune_quantisation
        return Case(example.tuned_quantise.jit_impl, example.CONFIGS, (moe_quant.HIDDEN, dtype), example.inputs(dtype))
    if name == "two_gemms":
        tensors = tune_backward.inputs()
        args = (*tensors, tune_backward.processors())
        return Case(tune_backward.input_gradients.jit_impl, tune_backward.CONFIGS, args, tensors)
    tensors = tune_pinned.inputs()
    return Case(tune_pinned.self_gate.jit_impl, [*tune_pinned.SPACE], tensors, tensors)


def tune(case: Case, theirs: dict[str, Any] | None) -> dict[str, Any]:
    """The same code under both backends, with TileLang's default settings."""
    tuned = tilelang.autotune(configs=[dict(config) for config in case.configs])(case.jit)
    torch.cuda.synchronize()
    started = time.perf_counter()
    with tilelang.autotuner.set_autotune_inputs(*case.inputs):
        kernel = tuned.compile(*case.args)
    answer = {"seconds": time.perf_counter() - started, "config": kernel.config, "backend": backend_of(kernel)}
    if answer["backend"] != "ours":
        return answer
    print(kernel.tuning.table(), flush=True)
    working = [dict(trial.config) for trial in kernel.tuning.trials if trial.ok]
    kernels = [case.jit.compile(*case.args, **config) for config in (*working, {})]
    *times, default = at_length([lambda kernel=kernel: kernel(*case.inputs) for kernel in kernels])
    return {
        **answer,
        "configs": len(case.configs),
        "working": len(working),
        "transport": kernel.tuning.transport,
        "default_us": default,
        "tuned_us": times[0],
        "best_us": min(times),
        "their_winner_us": times[working.index(theirs)] if theirs in working else None,
        "added_us": added_by_a_hit(tuned, kernel, case),
    }


def at_length(calls: Sequence[Callable[[], Any]]) -> list[float]:
    """Median microseconds from a cold L2, taken in turns. The first, and the fastest few, then get as much again."""
    flush = torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")

    def medians(chosen: Sequence[int]) -> dict[int, float]:
        events: dict[int, list[Any]] = {index: [] for index in chosen}
        for _ in range(ROUNDS):
            for index in chosen:
                for _ in range(RUNS_PER_ROUND):
                    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
                    flush.zero_()
                    start.record()
                    calls[index]()
                    end.record()
                    events[index].append((start, end))
        torch.cuda.synchronize()
        return {index: 1e3 * statistics.median(a.elapsed_time(b) for a, b in events[index]) for index in chosen}

    for call in calls:
        call()
    times = medians(range(len(calls)))
    return [*{**times, **medians(sorted({0, *sorted(times, key=times.__getitem__)[:FINALISTS]}))}.values()]


def added_by_a_hit(tuned: Any, kernel: Any, case: Case) -> float:
    """Host microseconds of a tuned call, with the launch taken out."""
    launch, kernel.torch_function = kernel.torch_function, lambda *_: None
    try:
        tuned(*case.args)
        return min(timeit.repeat(lambda: tuned(*case.args), number=2000, repeat=5)) / 2000 * 1e6
    finally:
        kernel.torch_function = launch


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    sys.path.append(str(PROJECT / "examples"))
    torch.zeros(1, device="cuda")
    print(json.dumps({"card": torch.cuda.get_device_name()}), file=answers)
    for line in sys.stdin:
        request = json.loads(line)
        try:
            answer = tune(make_case(request["example"]), request.get("theirs"))
        except Exception:
            answer = {"error": traceback.format_exc()[-2500:]}
        torch.cuda.empty_cache()
        print(json.dumps(answer), file=answers)
