"""What `overhead` measures in one process, under whichever backend its environment selects."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import tilelang
import torch

from benchmarks import kernels
from benchmarks.backends import backend_of
from benchmarks.overhead import MARK

DEVICE = "cuda"
# A batch fits in the driver's queue, so that the host never waits for the card.
BATCHES, CALLS = 40, 200


def publish(name: str, measure: Callable[[], dict[str, float]]) -> None:
    try:
        result: dict[str, Any] = measure()
    except Exception as error:
        result = {"error": " ".join(f"{type(error).__name__}: {error}".split())[:300]}
    print(MARK + json.dumps({"name": name, **result}))


def host_cost(call: Callable[..., Any], *arguments: Any) -> dict[str, float]:
    """Median microseconds a call, and the interquartile range of the batches relative to it."""
    batches = []
    for _ in range(BATCHES):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call(*arguments)
        batches.append((time.perf_counter() - start) / CALLS * 1e6)
    low, middle, high = statistics.quantiles(batches, n=4)
    return {"value": middle, "noise": (high - low) / middle}


def main() -> None:
    phase, backend = sys.argv[1:]
    torch.manual_seed(0)
    x, y = torch.randn(2, 8, 256, device=DEVICE)
    a, b, c = torch.randn(3, 128, 128, device=DEVICE).div(8).bfloat16()
    q, k, v, attended = torch.randn(4, 1, 2, 256, 128, device=DEVICE).bfloat16()
    attention = (
        q.float() @ k.float().mT / 128**0.5 + torch.full((256, 256), -torch.inf, device=DEVICE).triu(1)
    ).softmax(-1)
    # The first program also pays for whatever a backend sets up once in each process.
    programs = {
        "first in a process": (kernels.affine(256), [-1], (x,), x * 2 + 1),
        "elementwise": (kernels.affine(256, 3.0), None, (x, y), x * 3 + 1),
        "TMA GEMM": (kernels.linear(128, 128, 128, 64, 64, stages=2), None, (a, b, c), a @ b.T),
        "attention": (kernels.causal_attention(1, 2, 256, 128), None, (q, k, v, attended), attention @ v.float()),
    }
    right: dict[str, Any] = {}

    def first_result(name: str) -> dict[str, float]:
        program, out_idx, arguments, answer = programs[name]
        torch.cuda.synchronize()
        start = time.perf_counter()
        kernel = tilelang.compile(program, out_idx=out_idx)
        returned = kernel(*arguments)
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        if backend_of(kernel) != backend:
            raise RuntimeError(f"the kernel was built by {backend_of(kernel)}")
        result = returned if out_idx else arguments[-1]
        torch.testing.assert_close(result.float(), answer.float(), rtol=2e-2, atol=2e-2)
        right[name] = (kernel, *arguments)
        return {"value": seconds}

    for name in programs:
        publish(f"{phase} compile, {name} (s)", partial(first_result, name))
    lookup = tilelang.jit(kernels.affine)
    if phase == "warm" and "elementwise" in right:
        right["jit"] = (lambda: lookup(256, 3.0)(x, y),)
    print(MARK + "null")
    sys.stdin.read()  # until it is this backend's turn
    launches = {
        "torch.add": (torch.add, x, x),
        "torch.add with out=": (lambda: torch.add(x, x, out=y),),
        "launch": right.get("elementwise"),
        "launch with out_idx": right.get("first in a process"),
        "launch with TMA": right.get("TMA GEMM"),
        "@tilelang.jit lookup and launch": right.get("jit"),
    }
    for name, call in launches.items():
        if call is not None:
            publish(f"{name} (us)", partial(host_cost, *call))
    print(MARK + "null")
