"""What long-running jobs need: flat memory, quick cache hits, and compiles that scale over cores.

    python -m benchmarks.serving [memory] [launches] [hits] [scaling]

Prints one JSON line per measure. Each runs in a process of its own, on a new cache. Only `launches` needs a GPU.
"""

from __future__ import annotations

import argparse
import gc
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from benchmarks import backends

Figures = dict[str, Any]
MEASURES = ("memory", "launches", "hits", "scaling")
WIDTH = 256


def resident_mb() -> float:
    gc.collect()
    return psutil.Process().memory_info().rss / 2**20


def variant(number: int) -> Any:
    from benchmarks import kernels

    return kernels.affine(WIDTH, scale=number + 2.0)


def memory(count: int) -> Figures:
    """Growth over `count` different compiles, one after another. With a GPU each kernel is also launched."""
    import tilelang
    import torch

    x = torch.ones(8, WIDTH, device="cuda") if torch.cuda.is_available() else None

    def use(number: int) -> None:
        kernel = tilelang.compile(variant(number), out_idx=-1)
        if x is not None:
            assert kernel(x)[0, 0].item() == number + 3

    use(0)
    before = resident_mb()
    for number in range(1, count + 1):
        use(number)
    return {"compiles": count, "launched": x is not None, "growth_mb": round(resident_mb() - before, 1)}


def launches(count: int) -> Figures:
    import tilelang
    import torch

    if not torch.cuda.is_available():
        return {"skipped": "no GPU"}
    kernel, x = tilelang.compile(variant(0), out_idx=-1), torch.ones(8, WIDTH, device="cuda")

    def launch(times: int) -> float:
        for _ in range(times):
            kernel(x)
        torch.cuda.synchronize()
        return resident_mb()

    before = launch(20_000)
    return {"launches": count, "growth_mb": round(launch(count) - before, 2)}


def compile_times(count: int) -> Figures:
    """Milliseconds in `tilelang.compile`, for programs that this process has not seen."""
    import tilelang

    from benchmarks import kernels

    def milliseconds(program: Any) -> float:
        start = time.perf_counter()
        tilelang.compile(program)
        return round((time.perf_counter() - start) * 1e3, 2)

    times = [milliseconds(variant(number)) for number in range(count)]
    figures: Figures = {"first_ms": times[0], "median_ms": round(statistics.median(times), 2), "max_ms": max(times)}
    figures["gemm_ms"] = milliseconds(kernels.linear(4096, 4096, 4096))
    figures["attention_ms"] = milliseconds(kernels.causal_attention(4, 16, 4096, 128))
    return figures


def throughput(count: int) -> Figures:
    """GEMMs per second through `par_compile`: a first batch, during which the workers load, then a second."""
    import tilelang

    from benchmarks import kernels

    figures = {}
    for batch, name in enumerate(("first_batch", "second_batch")):
        programs = [kernels.linear(1024, 1024, 64 * (batch * count + number + 4)) for number in range(count)]
        start = time.perf_counter()
        tilelang.par_compile(programs)
        figures[name] = round(count / (time.perf_counter() - start), 2)
    return figures


def in_new_process(function: Callable[[int], Figures], count: int, cache: str, cores: int | None = None) -> Figures:
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    start = f"import os, sys; os.sched_setaffinity(0, {allowed}); sys.path[:] = filter(None, sys.path)"
    # The checkout goes last on the path, so that it cannot hide the installed plugin and its native launcher.
    load = f"sys.path.append({str(backends.PROJECT)!r}); import json, benchmarks.serving as serving"
    code = f"{start}; {load}; print(json.dumps(serving.{function.__name__}({count})))"
    variables = {**backends.environment("ours", Path(cache)), "TILELANG_DISABLE_CACHE": "0"}
    result = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True, check=False)
    if result.returncode:
        return {"failed": result.stderr.strip()[-600:]}
    return json.loads(result.stdout.splitlines()[-1])


def measure(name: str, arguments: argparse.Namespace, cache: str) -> Figures:
    if name == "memory":
        return in_new_process(memory, arguments.compiles, cache)
    if name == "launches":
        return in_new_process(launches, 1_000_000, cache)
    if name == "hits":
        return {state: in_new_process(compile_times, 20, cache) for state in ("cold", "warm")}
    cores = len(os.sched_getaffinity(0))
    one = in_new_process(throughput, arguments.batch_per_core, f"{cache}/one", cores=1)
    every = in_new_process(throughput, arguments.batch_per_core * cores, f"{cache}/every")
    figures = {"cores": cores, "one_core_per_s": one, "all_cores_per_s": every}
    if "failed" not in one and "failed" not in every:
        figures["speedup"] = {batch: round(every[batch] / one[batch], 2) for batch in one}
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help="default: all")
    parser.add_argument("--compiles", type=int, default=1000, help="for `memory`")
    parser.add_argument("--batch-per-core", type=int, default=12, help="for `scaling`")
    arguments = parser.parse_args()
    if unknown := set(arguments.measures) - set(MEASURES):
        parser.error(f"unknown measures {sorted(unknown)}; choose from {', '.join(MEASURES)}")
    failed = False
    for name in arguments.measures or MEASURES:
        with tempfile.TemporaryDirectory() as cache:
            line = json.dumps({name: measure(name, arguments, cache)})
        print(line, flush=True)
        failed |= '"failed":' in line
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
