"""The runner's and the report's decisions, one at a time."""

import hashlib
import io
import runpy
import sys
import tarfile
import textwrap
import types
from pathlib import Path

import pytest

from benchmarks import sources, timer
from benchmarks.report.__main__ import render
from benchmarks.suite import token_counts, triage
from benchmarks.suite.catalog import SUITES, Group
from benchmarks.suite.sampling import Candidate, Selection, has_zero_tokens
from benchmarks.suite.schedule import Job, Schedule

CANDIDATES = [Candidate(f"f.py::f[{i}]", zero_tokens=i < 10, skipped=i >= 40) for i in range(100)]


def numbers(selection):
    return [int(case[8:-1]) for case in selection.choose(CANDIDATES)]


def test_a_sample_is_seeded_and_starts_every_larger_one():
    four, ten = numbers(Selection(per_function=4)), numbers(Selection(per_function=10))
    assert (len(ten), ten[:4]) == (10, four)
    assert numbers(Selection(per_function=4, seed=1)) != four
    assert sorted(numbers(Selection())) == list(range(100))


@pytest.mark.parametrize("size", [1, 2, 10])
def test_a_sample_has_one_zero_token_case_and_avoids_skipped_ones(size):
    chosen = numbers(Selection(per_function=size))
    assert [number < 10 for number in chosen] == [False, True] + [False] * (size - 2)
    assert max(chosen) < 40


@pytest.mark.parametrize(
    "parameters, expected",
    [
        ({"params": {"num_send_tokens": 0}}, True),
        ({"shape": (4, 0)}, True),
        ({"params": {"num_tokens": 8, "num_padded_tokens": 0}}, False),
        ({"num_tokens": False}, False),
    ],
)
def test_zero_token_cases_are_recognised(parameters, expected):
    assert has_zero_tokens(parameters) is expected


def test_a_fixed_number_of_tokens_reaches_both_generators_wherever_they_were_imported(monkeypatch):
    def generate_num_tokens(level, alignment=1):
        return [4001, 8001]

    def generate_moe_params(level):
        yield from ({"num_send_tokens": 4001, "num_topk": level + more} for more in (0, 2))

    for name in ("generators", "their_package"):
        module = types.ModuleType(name)
        module.generate_num_tokens, module.generate_moe_params = generate_num_tokens, generate_moe_params
        monkeypatch.setitem(sys.modules, name, module)
    token_counts.fix("generators", 16)
    assert module.generate_num_tokens(0) == [16]
    assert module.generate_num_tokens(0, 128) == module.generate_num_tokens(0, alignment=128) == [128]
    assert module.generate_moe_params(6) == [{"num_send_tokens": 16, "num_topk": topk} for topk in (6, 8)]


def test_every_function_has_a_turn_before_any_has_a_second():
    schedule, group = Schedule(), Group("s", Path(), ("f.py",), SUITES["tk1"])
    for name in "abc":
        schedule.add([Job("ours", group, f"{name}[{place}]", place) for place in range(10)])
    taken = []
    while job := schedule.take(("ours", group), {"a"}):
        taken.append(job)
    assert sorted(job.case for job in taken[:3]) == ["a[0]", "b[0]", "c[0]"]
    assert len(set(taken)) == 30
    assert max(job.round for job in taken[:9]) <= 4


@pytest.mark.parametrize(
    "body, expected",
    [
        ("assert 'tl::gemm' in kernel.get_kernel_source()", "cuda-source"),
        ("code = kernel.get_kernel_source(); count = code.count('x'); assert count == 2", "cuda-source"),
        ("re.search('float4', kernel.get_kernel_source()).group()", "cuda-source"),
        ("code = kernel.get_kernel_source(); has(code[5:])", "cuda-source"),
        ("kernel.adapter.libpath", "adapter"),
        ("code = kernel.get_kernel_source(); assert kernel() == 2, code", None),
        ("code = kernel.get_kernel_source(); out = numpy.ones(1); assert out[0] == len(code)", None),
        ("kernel.get_kernel_source = textwrap.dedent; code = kernel.get_kernel_source(None)", None),
    ],
)
def test_failures_about_cuda_text_are_told_apart(tmp_path, body, expected):
    (path := tmp_path / "case.py").write_text(
        textwrap.dedent("""
            import numpy, re, textwrap
            class Kernel:
                adapter = object()
                def get_kernel_source(self): return "import cutlass; def a_kernel_with_a_long_name(): pass"
                def __call__(self): return 1
            def has(piece): assert "__syncthreads" in piece
            def case(kernel):
        """)
        + textwrap.indent(body.replace("; ", "\n"), "    ")
        + "\ncase(Kernel())"
    )
    with pytest.raises((AssertionError, AttributeError, TypeError)) as caught:
        runpy.run_path(str(path))
    assert triage.subject(caught.value, tmp_path) == expected


@pytest.mark.parametrize("lost_at_end", [0, 1, 2])
def test_a_trace_is_split_into_calls_without_the_flushes(lost_at_end):
    flush = [("memset", 1.0), ("reduce", 90.0), ("at::spin_kernel(long)", 2.0)]
    calls = [[("a", 1.0), ("reduce", float(us))] for us in range(8)]
    calls[3].pop()
    trace = [event for call in [*calls, [], [], [], []] for event in flush + call]
    assert timer.split_calls(trace[: len(trace) - lost_at_end]) == [1, 2, 3, 5, 6, 7, 8]
    assert timer.split_calls(trace[:22]) == []


def test_an_archive_is_checked_and_only_the_listed_parts_unpacked(tmp_path):
    archive = tmp_path / "p.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        for name in ("p/tests/a.py", "p/src/b.py", "p/tests/../../c.py"):
            tar.addfile(tarfile.TarInfo(name), io.BytesIO())
    with pytest.raises(SystemExit, match="manifest says"):
        sources.unpack(archive, "0" * 64, ["tests"], tmp_path / "out")
    sources.unpack(archive, hashlib.sha256(archive.read_bytes()).hexdigest(), ["tests"], tmp_path / "out")
    assert list(tmp_path.rglob("*.py")) == [tmp_path / "out/tests/a.py"]


def record(case, backend, phase="time", outcome="passed", **rest):
    key = {"suite": "tk", "case": f"test_cast.py::test_cast[{case}]", "backend": backend, "phase": phase, "repeat": 0}
    return {"kind": "case", **key, "outcome": outcome, **rest}


def timed(case, backend, us):
    return record(
        case, backend, timings=[{"us": us, "noise": 0.01, "method": "cupti", "label": "c", "gb_per_s": 1e4 / us}]
    )


def test_the_report_compares_like_with_like():
    def compiled(backend, seconds):
        kernel = {"key": "k", "backend": backend, "compile_s": seconds, "lowering_s": 0.25, "first_launch_s": 0.1}
        return record("a", backend, "compile", kernels=[kernel])

    text = render(
        [
            {"kind": "copy", "card": "card", "gb_per_s": 2000},
            *(timed("a", "ours", 10), timed("a", "cuda", 80), timed("b", "ours", 10), timed("b", "cuda", 5)),
            timed("only ours", "ours", 1),
            {**timed("a", "ours", 8), "phase": "tuned"},
            *(compiled("ours", 0.4), compiled("cuda", 2.9)),
            *(record("c", backend, "test", "failed", error="both") for backend in ("ours", "cuda")),
            record("d", "ours", "test", "failed", error="text", about="cuda-source"),
            record("e", "ours", "test", "crashed", error="only ours"),
        ],
        full=False,
    )
    assert "| all | cuda | 2 | 1 | 2.000x | 0.500x | 8.000x | 1 | 1 |" in text
    assert "| 1 | 1.250x | 1.250x | 1.250x |" in text
    assert "| tk cast | 3 | 2.00x | - | 1000 | 500 | 50% |" in text
    assert "| tk | cuda | 1 | 3.00 | 8% | 6.00x over 1 kernels |" in text
    assert "| tk | test | ours | 1 | 0 | 0 | 1 | 1 | 1 |" in text
