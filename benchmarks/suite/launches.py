"""The pytest plugin of a compared suite. Its cases only call kernels; this compares or times each launch."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
import torch

from benchmarks import timer
from benchmarks.backends import backend_of
from benchmarks.results import DIFFERS, IDLE, NO_EVIDENCE, NOT_COMPARED, REHEARSED, Record
from benchmarks.suite import agreement, rehearsal
from benchmarks.suite.recorder import Recorder, key_of
from benchmarks.suite.sites import Site, Tracker

_MARKERS = (
    "rounds_inside: float32 results come from products of values rounded to 16 bits, and get float16's tolerance",
    "races: its kernels have a data race, so a launch may differ if two of the CUDA backend's do",
    "untimed: other cases time its kernels",
)


@dataclass(eq=False)
class Watched:
    """What a case's library gets for a compiled kernel."""

    kernel: Any
    sites: Sequence[Site]
    compile_with_cuda: Callable[[], Any]
    on_launch: Callable[[Watched, tuple[Any, ...]], Any]
    compile_without_rewrites: Callable[[], Any] | None = None
    adapter = None  # TileOPs would launch the CUDA adapter's executable itself

    def __call__(self, *args: Any) -> Any:
        return self.on_launch(self, args)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.kernel, name)

    def get_profiler(self, *args: Any, **kwargs: Any) -> Any:
        return self.kernel.get_profiler(*args, **kwargs).with_default_adapter(self)

    @property
    def name(self) -> str:
        return self.sites[0].function if self.sites else str(self.kernel.prim_func.attrs["global_symbol"])


class Launches:
    def __init__(self, backend: str, source: Path) -> None:
        self._backend = backend
        self._tracker = Tracker(source)
        self._timing = "once"
        self._marks: set[str] = set()
        self._launches: list[Record] = []
        self._timings: dict[Watched, Record] = {}

    def install(self, recorder: Recorder) -> None:
        jit: Any = sys.modules["tilelang.jit"]
        cached = jit.cached

        def compile_watched(**request: Any) -> Watched:
            sites = self._tracker.take()
            with _sole_compiler(request["func"]) if self._backend == "cuda" else contextlib.nullcontext():
                kernel = cached(**request)

            @functools.cache
            def compile_with_cuda() -> Any:
                with recorder.paused(), _sole_compiler(request["func"]):
                    return _compile_with_cuda(cached, request)

            @functools.cache
            def compile_without_rewrites() -> Any:
                flags = request.get("compile_flags") or []
                flags = [*([flags] if isinstance(flags, str) else flags), "--cutedsl-no-optional"]
                with recorder.paused():
                    return cached(**{**request, "compile_flags": flags})

            return Watched(kernel, sites, compile_with_cuda, self._launch, compile_without_rewrites)

        jit.cached = compile_watched
        self._tracker.install()

    def watch(self, run_case: Callable[[], Record], timing: str) -> Record:
        """The case's result, with its launches. `timing` is "once", "rehearse" or a method of `timer.measure`."""
        self._timing, self._launches, self._timings = timing, [], {}
        result = {**run_case(), "tilelang": sys.modules["tilelang"].__version__}
        if self._is_timing:
            return {**result, "timings": list(self._timings.values())}
        if result["outcome"] == "passed" and (complaint := _complaint(self._launches, "races" in self._marks)):
            result.update(outcome="failed", error=complaint[:400])
        return {**result, "launches": self._launches}

    def pytest_configure(self, config: pytest.Config) -> None:
        for marker in _MARKERS:
            config.addinivalue_line("markers", marker)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._marks = {mark.name for mark in item.iter_markers()}
        if self._is_timing and "untimed" in self._marks:
            pytest.skip("other cases time its kernels")

    @pytest.fixture
    def check(self) -> Callable[..., None]:
        """`check(results, reference)` holds tensors to those that `reference()` returns, in root mean square."""

        def check(results: Any, reference: Callable[[], Any], tolerance: float = 1e-2) -> None:
            if not self._is_timing:
                pairs = zip(agreement.as_tensors(results), agreement.as_tensors(reference()), strict=True)
                errors = [_relative_error(got, want) for got, want in pairs]
                is_close = self._timing == "rehearse" or all(error <= tolerance for error in errors)
                assert is_close, f"errors against the reference are {[f'{error:.1e}' for error in errors]}"

        return check

    @property
    def _is_timing(self) -> bool:
        return self._timing not in ("once", "rehearse")

    def _launch(self, watched: Watched, args: tuple[Any, ...]) -> Any:
        if self._is_timing:
            return self._time(watched, args)
        kernel = watched.kernel
        record = {"kernel": watched.name, "sites": [site.place for site in watched.sites], "verdict": NOT_COMPARED}
        self._launches.append(record)
        if (builder := backend_of(kernel)) != "ours" and self._backend == "ours":
            raise RuntimeError(f"{watched.name} was built by the {builder} backend")
        func, outputs = kernel.prim_func, [place % len(kernel.prim_func.params) for place in kernel.out_idx]
        if self._timing == "rehearse":
            if self._backend == "ours" and _cuda_cache().exists():  # nvcc is slow, and only used if asked for
                watched.compile_with_cuda()
            result, verdict = rehearsal.launch(func, outputs, args), {"verdict": REHEARSED}
        elif self._backend != "ours":
            return kernel(*args)
        else:
            names = [func.buffer_map[param].name if param in func.buffer_map else param.name for param in func.params]
            theirs = watched.compile_with_cuda()
            rounds_inside, plain = "rounds_inside" in self._marks, watched.compile_without_rewrites
            result, verdict = agreement.compare(kernel, theirs, args, names, outputs, rounds_inside, plain)
        record.update(verdict)
        return result

    def _time(self, watched: Watched, args: tuple[Any, ...]) -> Any:
        if watched in self._timings:
            return watched.kernel(*args)
        # Each call starts from the case's inputs: a kernel may need its counters at zero, or add to its output.
        before = agreement.Snapshot(args)
        watched.kernel(*args)
        before.forget_unchanged()
        kernels = [("ours", watched.kernel), ("cuda", watched.compile_with_cuda())]
        random.shuffle(kernels)
        timings = {
            backend: timer.measure(functools.partial(kernel, *args), self._timing, before.restore)
            for backend, kernel in kernels
        }
        facts = {"label": watched.name, "gb_per_s": None, "multiplies": _multiplies(watched.prim_func)}
        self._timings[watched] = {**timings.pop("ours"), **facts, "peers": timings}
        before.restore()
        return watched.kernel(*args)


def _multiplies(func: Any) -> bool:
    """On tensor cores."""
    from tilelang import tvm

    ops: set[str] = set()
    tvm.tirx.stmt_functor.post_order_visit(
        func.body, lambda node: ops.add(getattr(getattr(node, "op", None), "name", ""))
    )
    return any("gemm" in op or "mma" in op for op in ops)


def _cuda_cache() -> Path:
    return Path(os.environ["TILELANG_CACHE_DIR"]).with_name("cuda")


@contextlib.contextmanager
def _sole_compiler(func: Any) -> Iterator[None]:
    """Waits while another worker has nvcc compile the function, which TileLang's own cache does not."""
    (locks := _cuda_cache().with_name("locks")).mkdir(parents=True, exist_ok=True)
    with (locks / key_of(func)).open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        yield


def _compile_with_cuda(cached: Callable[..., Any], request: dict[str, Any]) -> Any:
    """The kernel that the `cuda` backend's process gets for the same request, from that process's cache."""
    from tilelang.backend.target import determine_target

    with mock.patch.dict(os.environ, TILELANG_CACHE_DIR=str(_cuda_cache()), TILELANG_CUTEDSL_FORCE="0"):
        kernel = cached(**{**request, "target": determine_target(request["target"] or "auto", return_object=True)})
    if (builder := backend_of(kernel)) != "cuda":
        raise RuntimeError(f"the kernel to compare with was built by `{builder}`, not by the CUDA backend")
    return kernel


def _complaint(launches: Sequence[Record], may_race: bool) -> str | None:
    for launch in launches:
        races = launch.get("cuda_with_itself") == DIFFERS
        if launch["verdict"] in (DIFFERS, NO_EVIDENCE) and not (races and may_race):
            racy = " (two launches of the CUDA backend's differ too)" * races
            return f"{launch['kernel']}{racy}: {launch['detail']}"
    return "no kernel wrote anything" if all(launch["verdict"] == IDLE for launch in launches) else None


def _relative_error(got: torch.Tensor, want: torch.Tensor) -> float:
    """NaN unless the same elements are masked with minus infinity."""
    assert got.shape == want.shape, f"the result is {list(got.shape)}, and the reference {list(want.shape)}"
    got, want = got.detach().float(), want.detach().float()
    unmasked = ~(got.isneginf() & want.isneginf())
    return float((got - want).where(unmasked, 0).norm() / want.where(unmasked, 0).norm())
