import inspect
import json
import runpy
import shutil

import pytest
import torch
from support.tuned_shapes import reverse_rows

import tilelang_cutedsl
from tilelang_cutedsl.cli import main, profile
from tilelang_cutedsl.cli.profile.rows import CALL, FACTS, TRACE, Card, occupancy, rows_of
from tilelang_cutedsl.toolchain.sass import disassemble

CARD = Card("A card", 132, 2048, 233472, copy_rate=3000.0, floor_us=1.0)
SCRIPT = """\
import sys
import tilelang, tilelang.language as T, torch

@tilelang.jit(out_idx=-1)
def doubling(n):
    @T.prim_func
    def double(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(n // 1024, threads=256) as b:
            for i in T.Parallel(1024):
                Y[b * 1024 + i] = X[b * 1024 + i] * 2
    return double

kernel, x = doubling(1 << 26), torch.ones(1 << 26, device="cuda")
for _ in range(int(sys.argv[1])):
    kernel(x)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = kernel(x)
graph.replay()
sys.exit(0 if y.sum() == 2 * len(x) else 3)
"""


def kernel(name, start, us, correlation, grid=1056, threads=256, registers=32, shared=0):
    shape = {"grid": [grid, 1, 1], "block": [threads, 1, 1], "registers per thread": registers, "shared memory": shared}
    return {"cat": "kernel", "name": name, "ts": start, "dur": us, "args": {"correlation": correlation, **shape}}


def launch(start, correlation, thread=1):
    details = {"correlation": correlation}
    return {"cat": "cuda_driver", "name": "cuLaunchKernelEx", "tid": thread, "ts": start, "args": details}


def call(program, start, size, *correlations):
    def mark(name, at, length):
        return {"cat": "user_annotation", "name": f"{CALL} {name}", "tid": 1, "ts": at, "dur": length}

    return [mark(program, start, 9), mark(f"bytes {size}", start + 8, 0), *(launch(start + 1, n) for n in correlations)]


PROGRAMS = [{"main_kernel": 0}, {"main_kernel": 48}, {"first $x$": 0, "second": 0}]
EVENTS = [
    *call(0, 0, 30_000_000, 1),
    *call(1, 10, 1000, 2),
    launch(12, 3, thread=2),
    launch(19.5, 4),
    *call(2, 20, 5000, 5, 6),
    kernel("main_kernel", 100, 20, 1),
    kernel("main_kernel", 120, 2, 2, grid=33),
    kernel("theirs", 130, 3, 3),
    kernel("theirs", 140, 3, 4),
    kernel("first $x$", 150, 1, 5),
    kernel("second", 160, 1, 6),
    kernel("main_kernel", 170, 10, 99),  # in a graph
]


def test_each_launch_counts_for_the_call_that_made_it():
    rows = [(row.name, row.launches, row.us, row.rate, row.stack_bytes) for row in rows_of(EVENTS, PROGRAMS, CARD)]
    assert rows == [
        ("main_kernel", 2, 30, 2000, 0),
        ("theirs", 2, 6, None, None),
        ("main_kernel", 1, 2, 0.5, 48),
        ("first $x$", 1, 1, None, 0),
        ("second", 1, 1, None, 0),
    ]


@pytest.mark.parametrize(
    ("shape", "warps"),
    [
        ({}, 64),
        ({"registers": 129}, 8),
        ({"shared": 60000}, 24),
        ({"grid": 66}, 4),
        ({"threads": 32, "grid": 9999}, 32),
    ],
    ids=str,
)
def test_occupancy_is_the_tightest_limit(shape, warps):
    assert occupancy(kernel("", 0, 0, 0, **shape)["args"], CARD) == warps / 64


def test_the_table_and_the_plot(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    (tmp_path / TRACE).write_text(json.dumps({"traceEvents": EVENTS}))
    (tmp_path / FACTS).write_text(json.dumps({"card": CARD._asdict(), "programs": PROGRAMS}))
    profile.show(tmp_path)
    top = next(line for line in capsys.readouterr().out.splitlines() if "main_kernel" in line)
    assert top.split() == ["75.0%", "2", "30.0", "15.0", "2,000", "67%", "100%", "32", "0", "main_kernel"]
    assert (tmp_path / "roofline.png").read_bytes().startswith(b"\x89PNG")


def test_a_missing_script(tmp_path, capsys):
    assert main(["profile", "-o", str(tmp_path), str(tmp_path / "absent.py")]) == 1
    assert "there is no script" in capsys.readouterr().err


@pytest.mark.skipif(torch.cuda.is_available(), reason="is about a machine with no GPU")
def test_without_a_gpu_an_old_profile_is_not_shown(tmp_path, capfd):
    (tmp_path / FACTS).write_text("{}")
    (tmp_path / "script.py").write_text(SCRIPT)
    assert main(["profile", "-o", str(tmp_path), str(tmp_path / "script.py")]) == 1
    errors = capfd.readouterr().err
    assert "needs a torch that can use a GPU" in errors and "left no profile" in errors


@pytest.mark.gpu
def test_a_script_with_a_graph(tmp_path, capsys):
    (tmp_path / "script.py").write_text(SCRIPT)
    assert main(["profile", "-o", str(tmp_path / "out"), str(tmp_path / "script.py"), "3"]) == 0
    print(shown := capsys.readouterr().out)
    trace, facts = (json.loads((tmp_path / "out" / name).read_text()) for name in (TRACE, FACTS))
    rows = rows_of(trace["traceEvents"], facts["programs"], Card(**facts["card"]))
    (ours,) = (row for row in rows if row.name == "double_kernel")
    assert (ours.launches, ours.size, ours.stack_bytes, ours.occupancy) == (4, 4 << 29, 0, pytest.approx(1))
    assert len(rows) > 1 and "double_kernel" in shown


def test_a_variable_gives_a_librarys_kernels_their_lines(monkeypatch):
    assert ".loc" not in tilelang_cutedsl.compile(reverse_rows(), arch="sm_90a").ptx
    monkeypatch.setenv("TILELANG_CUTEDSL_LINE_INFO", "1")
    assert "tuned_shapes.py" in disassemble(tilelang_cutedsl.compile(reverse_rows(), arch="sm_90a").cubin)


@pytest.mark.parametrize("name", ['a "b".py', "a\\b.py", "é 日本.py"])
def test_any_files_name_can_stand_in_the_lines(name, tmp_path):
    script = shutil.copy(inspect.getfile(reverse_rows), tmp_path / name)
    func = runpy.run_path(str(script))["reverse_rows"]()
    assert tmp_path.name in tilelang_cutedsl.compile(func, arch="sm_90a", compile_flags=["-lineinfo"]).ptx
