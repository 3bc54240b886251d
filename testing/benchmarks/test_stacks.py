"""The parts of the runner that compare a stack's kernels with the CUDA backend's. Python functions play the kernels."""

import hashlib
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import tilelang.language as T
import torch

from benchmarks import sources, timer
from benchmarks.report import stacks
from benchmarks.results import DIFFERS, IDLE, NO_EVIDENCE, SAME_BITS, WITHIN_TOLERANCE
from benchmarks.suite import agreement, launches, rehearsal, sites
from benchmarks.suite.catalog import SUITES, Group
from benchmarks.suite.schedule import Job, Schedule


def add(x, total):
    total += x


def add_and_nudge(x, total):
    total += x
    total[3] *= 1 + 1e-6


def add_all_but_one(x, total):
    total[1:] += x[1:]


def add_and_change_the_input(x, total):
    total += x
    x[0] = 0


def add_and_overrun(x, total):
    total += x
    total.as_strided((1,), (1,), len(total)).fill_(7)


@pytest.mark.parametrize(
    "ours, verdict, detail",
    [
        (add, SAME_BITS, ""),
        (add_and_nudge, WITHIN_TOLERANCE, ""),
        (add_all_but_one, DIFFERS, "total[0] is 1 here and 2 under"),
        (add_and_change_the_input, DIFFERS, "x[0] is 0 here and 1 under"),
        (add_and_overrun, DIFFERS, "memory beside an argument"),
    ],
)
def test_both_builds_start_from_the_same_memory(ours, verdict, detail):
    x, total = torch.arange(1.0, 65), torch.ones(65)[:64]
    _, found = agreement.compare(ours, add, [x, total], ["x", "total"], [])
    assert found["verdict"] == verdict
    assert detail in found.get("detail", "")
    assert total[10] == 12


@pytest.mark.parametrize(
    "ours, theirs, verdict",
    [
        (lambda x: x * 2, lambda x: x + x, SAME_BITS),
        (lambda x: x * 1.001, lambda x: x * 1.0, DIFFERS),
        (lambda x: x.int() + (x == 5).int(), lambda x: x.int(), DIFFERS),
        (lambda x: x.half(), lambda x: x * 1.0, DIFFERS),
        (lambda x: x.where(x != 5, torch.nan), lambda x: x * 1.0, DIFFERS),
        (lambda x: x / 0, lambda x: x / 0, NO_EVIDENCE),
    ],
)
def test_returned_outputs_are_compared(ours, theirs, verdict):
    assert agreement.compare(ours, theirs, [torch.arange(1.0, 65)], ["x", "y"], [1])[1]["verdict"] == verdict


@pytest.mark.parametrize("plain, verdict", [(add_and_nudge, WITHIN_TOLERANCE), (add, DIFFERS)])
def test_a_difference_within_tolerance_must_not_come_from_the_optional_passes(plain, verdict):
    args = [torch.arange(1.0, 65), torch.ones(64)]
    _, found = agreement.compare(add_and_nudge, add, args, ["x", "total"], [], without_rewrites=lambda: plain)
    assert found["verdict"] == verdict
    assert args[1][3] > 5


def watched(ours, theirs, watcher):
    class Kernel(SimpleNamespace):
        __call__ = staticmethod(ours)

    @T.prim_func
    def signature(x: T.Tensor((8,), "float32"), total: T.Tensor((8,), "float32")):
        T.evaluate(0)

    site = sites.Site("ops.py", 3, "adder")
    return launches.Watched(Kernel(prim_func=signature, out_idx=[]), [site], lambda: theirs, watcher._launch)


def run_case(ours, theirs, timing, total):
    watcher = launches.Launches("ours", Path())
    kernel = watched(ours, theirs, watcher)
    return watcher.watch(lambda: kernel(torch.ones(8), total) or {"outcome": "passed"}, timing)


@pytest.mark.parametrize(
    "ours, theirs, outcome, verdict",
    [
        (add, add, "passed", SAME_BITS),
        (add_all_but_one, add, "failed", DIFFERS),
        (lambda *_: None, lambda *_: None, "failed", IDLE),
    ],
)
def test_a_case_fails_unless_its_launches_show_agreement(monkeypatch, ours, theirs, outcome, verdict):
    monkeypatch.setattr(launches, "backend_of", lambda _: "ours")
    result = run_case(ours, theirs, "once", torch.zeros(8))
    assert result["outcome"] == outcome
    assert [(each["kernel"], each["sites"], each["verdict"]) for each in result["launches"]] == [
        ("adder", ["ops.py:3"], verdict)
    ]


def test_a_kernel_of_another_backend_is_not_taken_for_ours(monkeypatch):
    monkeypatch.setattr(launches, "backend_of", lambda _: "cuda")
    with pytest.raises(RuntimeError, match="adder was built by the cuda backend"):
        run_case(add, add, "once", torch.zeros(8))


def test_each_timed_call_starts_from_the_inputs_of_the_case(monkeypatch):
    total = torch.zeros(8)

    def measure(call, method, reset):
        for _ in range(3):
            reset()
            call()
        return {"us": float(total[0]), "method": method}

    monkeypatch.setattr(timer, "measure", measure)
    (timing,) = run_case(add, lambda x, total: add(5 * x, total), "cupti", total)["timings"]
    assert (timing["label"], timing["us"], timing["peers"]["cuda"]["us"]) == ("adder", 1, 5)
    assert total[0] == 1


def test_a_rehearsal_holds_arguments_to_the_signature():
    rows = T.dynamic("rows")

    @T.prim_func
    def func(x: T.Tensor((rows, 4), "float32"), y: T.Tensor((rows,), "int32"), z: T.Tensor((rows * 2,), "float16")):
        T.evaluate(0)

    x, y = torch.zeros(3, 4), torch.zeros(3, dtype=torch.int32)
    result = rehearsal.launch(func, [2], [x, y])
    assert (result.shape, result.dtype) == ((6,), torch.float16)
    with pytest.raises(ValueError, match="size 0 of y"):
        rehearsal.launch(func, [2], [x, y[:2]])
    with pytest.raises(TypeError, match="y should be int32"):
        rehearsal.launch(func, [2], [x, y.long()])


def test_a_wheel_gives_only_its_kernels_and_the_listed_files(tmp_path):
    archive, out = tmp_path / "p.whl", tmp_path / "out"
    with zipfile.ZipFile(archive, "w") as wheel:
        wheel.writestr("p/ops.py", "def make():\n  def main():\n    with T.Kernel(1):\n      pass\n")
        for name in ("p/server.py", "p/helper.py"):
            wheel.writestr(name, "pass")
    sources.unpack(archive, hashlib.sha256(archive.read_bytes()).hexdigest(), ["p/helper.py"], out, "T.Kernel(")
    assert sorted(path.name for path in out.rglob("*.py")) == ["helper.py", "ops.py"]
    assert sites.sites_under(out) == [sites.Site("p/ops.py", 3, "make")]


def test_the_cuda_backend_has_every_case_before_ours_compares_with_it():
    schedule, group = Schedule(), Group("vllm", Path(), ("f.py",), SUITES["vllm"])
    for backend in ("ours", "cuda"):
        schedule.add([Job(backend, group, "long[0]", 0), Job(backend, group, "long[1]", 1)])
        schedule.add([Job(backend, group, "short", 0)])
    taken = [(job.backend, job.case) for job in iter(lambda: schedule.take(("ours", group), ()), None)]
    assert taken == [(backend, case) for backend in ("cuda", "ours") for case in ("long[0]", "long[1]", "short")]


def test_the_tables_count_each_kernel_once_at_its_worst():
    def case(name, backend, phase, **rest):
        key = {"suite": "shop", "case": name, "backend": backend, "phase": phase, "repeat": 0}
        return {"kind": "case", **key, "outcome": "passed", "tilelang": "0.1.12", **rest}

    def launched(*verdicts):
        return [{"sites": [place], "verdict": verdict} for place, verdict in verdicts]

    def compiled(backend, *seconds):
        return [{"key": key, "backend": backend, "compile_s": each} for key, each in enumerate(seconds)]

    def timed(label, ours, cuda):
        return {
            "us": ours,
            "noise": 0,
            "method": "cupti",
            "label": label,
            "gb_per_s": None,
            "peers": {"cuda": {"us": cuda}},
        }

    first = launched(("a.py:1", SAME_BITS), ("a.py:2", DIFFERS), ("a.py:3", SAME_BITS), ("a.py:4", IDLE))
    lines = stacks.render(
        [
            {"kind": "sites", "suite": "shop", "sites": {f"a.py:{line}": f"f{line}" for line in range(1, 5)}},
            case("one", "ours", "compile", launches=first, kernels=compiled("ours", 1, 2, 100)),
            case("two", "ours", "compile", launches=launched(("a.py:2", SAME_BITS), ("a.py:3", WITHIN_TOLERANCE))),
            case("one", "cuda", "compile", kernels=compiled("cuda", 4, 8)),
            case("one", "ours", "time", timings=[timed("f1", 10, 80), timed("f3", 10, 5)]),
        ]
    )
    assert "| shop | 0.1.12 | 4 | 3 | 1 | 1 | 1 |" in lines
    assert "Not reached in shop: `f4` (a.py:4)." in lines
    assert "| shop | 2 | 1.5 s | 6.0 s | 3.0 s | 12.0 s | 4.0x |" in lines
    assert "| shop | 2 | 2.00x | 4.25x | 0.50x | 8.00x |" in lines
    assert "| shop `f3` | 10.0 us | 5.0 us | 0.50x |" in lines
