"""Builds each problem under both backends, and times it."""

from __future__ import annotations

import argparse
import functools
import os
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from benchmarks.libraries.problems import Problem

Row = dict[str, Any]


def problems_of(arguments: argparse.Namespace) -> list[Problem]:
    from benchmarks.libraries import problems  # TileLang reads its variables when it is imported.

    return [*problems.with_libraries(arguments.examples), *problems.swept(arguments.sweep, arguments.seed)]


def compile_times(arguments: argparse.Namespace, number: int) -> dict[str, float]:
    """It fills the cache."""
    seconds: dict[str, float] = {}
    built(problems_of(arguments)[number], seconds)
    return seconds


def built(problem: Problem, seconds: dict[str, float] | None = None) -> dict[str, Any]:
    import tilelang

    import tilelang_cutedsl

    compilers: dict[str, Callable[..., Any]] = {
        "cuda": functools.partial(tilelang.compile, target="cuda"),
        "ours": tilelang_cutedsl.compile,
        "plain": functools.partial(tilelang_cutedsl.compile, compile_flags="--cutedsl-no-optional"),
    }
    kernels, program = {}, problem.program()
    for name, compile in compilers.items():
        started = time.perf_counter()
        try:
            kernels[name] = compile(program, **problem.settings)
        except Exception as error:
            print(f"{problem.name}: {name}: {error}"[:500], file=sys.stderr)
        else:
            ({} if seconds is None else seconds)[name] = time.perf_counter() - started
    return kernels


def tuned(problem: Problem) -> Any:
    import tilelang

    import tilelang_cutedsl

    os.environ["TILELANG_CUTEDSL_TUNE"] = "1"
    tilelang_cutedsl.enable()
    return tilelang.compile(problem.program(), target="cutedsl", **problem.settings)


def measured(problem: Problem, kernels: dict[str, Any]) -> Row:
    import torch

    from benchmarks import timer

    torch.manual_seed(0)
    tensors, results = problem.arguments(), {}
    for name, kernel in kernels.items():
        last = tensors[-1].clone()
        returned = kernel(*tensors[:-1], last)
        results[name] = (returned if isinstance(returned, torch.Tensor) else last).view(torch.uint8)
    if "ours" not in results or "plain" not in results:
        return {}
    same = {name: torch.equal(result, results["plain"]) for name, result in results.items()}
    calls = {name: lambda kernel=kernel: kernel(*tensors) for name, kernel in kernels.items() if name != "plain"}
    calls |= {"library": problem.library(*tensors)} if problem.library else {}
    us, noise = timer.side_by_side(calls)
    passes = kernels["ours"].artifact.summary.applied_passes
    same_bits = same["ours"] and same.get("tuned", True)
    return {"us": us, "noise": noise, "same_bits": same_bits, "same_as_cuda": same.get("cuda"), "passes": passes}
