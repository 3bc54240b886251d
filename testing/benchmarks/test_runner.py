"""The suite runner, end to end, on a small suite that misbehaves in every way."""

import json
import subprocess
import textwrap
import zipfile

import pytest

from benchmarks import results
from benchmarks.suite.__main__ import EXIT_FAILED, EXIT_UNFINISHED, main

SUITE = {
    "conftest.py": """
        import pytest

        from benchmarks import timer

        timer.measure = lambda call, method: {"us": 3.5, "noise": 0.0, "method": method}

        @pytest.fixture
        def benchmark_timer():
            return lambda call, backend: {"event": 7.0}[backend]

        @pytest.fixture
        def benchmark_record():
            return None
    """,
    "one/helper.py": "NAME = 'one'",
    "one/test_same.py": "import helper\ndef test_folder(): assert helper.NAME == 'one'",
    "two/helper.py": "NAME = 'two'",
    "two/test_same.py": "import helper\ndef test_folder(): assert helper.NAME == 'two'",
    "driver/test_initialises.py": """
        import ctypes, os, pathlib

        ctypes.CDLL(str(pathlib.Path(__file__).with_name("libcuda.so.1")))
        IMPORTED_BY = os.getpid()

        def test_not_forked(): assert os.getpid() == IMPORTED_BY
    """,
    "fault/test_fault.py": """
        import os, pytest, torch

        IMPORTED_BY = os.getpid()

        def faulted():
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

        @pytest.mark.parametrize("turn", range(3))
        def test_fault(turn):
            assert os.getpid() != IMPORTED_BY and not torch.cuda.is_initialized()
            torch.cuda.is_initialized, torch.cuda.synchronize = lambda: True, faulted
    """,
    "two/test_broken.py": "import a_module_that_is_missing",
    "test_cases.py": """
        import os, pathlib, random, time
        import pytest, tilelang, tilelang.language as T, torch

        HERE = pathlib.Path(__file__).parent

        @pytest.mark.parametrize("num_tokens", range(50))
        def test_many(num_tokens):
            with (HERE / "draws").open("a") as file:
                print(num_tokens, random.random(), torch.rand(1).item(), file=file)

        def test_crash():
            if not (HERE / "mended").exists():
                os.abort()

        def test_hang():
            while not (HERE / "mended").exists():
                time.sleep(0.05)

        def test_out_of_memory_once():
            if not (HERE / "tried").exists():
                (HERE / "tried").touch()
                raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")

        def test_skip():
            pytest.skip("not today")

        def test_text():
            source = "import cutlass\\n@cute.kernel\\ndef add_one(values): pass"
            assert "__shfl_sync" in source

        def look_for_cuda(source):
            assert "__global__" in source
            assert "threadIdx" in source

        @pytest.mark.parametrize("value", [1, 2, 3])
        def test_text_then_value(value):
            look_for_cuda("import cutlass\\n@cute.kernel\\ndef add_one(values): pass")
            assert value != 2

        @pytest.mark.benchmark
        def test_speed(benchmark_timer, benchmark_record):
            us = benchmark_timer(lambda: None)
            name = "tuned" if os.environ.get("TILELANG_CUTEDSL_TUNE") else "k"
            benchmark_record(kernel=name, operation="fwd", params={}, time_us=us, bandwidth_gbs=14 / us)
    """,
    "kernels/test_kernel.py": """
        import tilelang, tilelang.language as T, torch

        @tilelang.jit(target="c", execution_backend="cython", pass_configs={"tl.disable_warp_specialized": True})
        def double():
            @T.prim_func
            def doubling(x: T.Tensor((4,), "float32")):
                for i in T.serial(4):
                    x[i] = x[i] * 2
            return doubling

        def check(expected):
            x = torch.ones(4)
            double()(x)
            assert x[0] == expected

        def test_right(): check(2)
        def test_wrong(): check(3)
    """,
}


def run(command, suite, out, *options):
    status = main([command, str(suite), "--backend", "cuda", "--out", str(out), *options])
    return status, {key.case.rpartition("::")[2]: case for key, case in results.latest(results.read([out])).items()}


def write_suite(folder):
    for name, text in SUITE.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    suite = write_suite(tmp_path_factory.mktemp("suite"))
    driver = ["c++", "-shared", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", suite / "driver/libcuda.so.1"]
    subprocess.run(driver, input=b"int cuDeviceGetCount(int *count) { return 0; }", check=True)
    out = suite / "first.jsonl"
    options = ["--sample", "3", "--workers", "2", "--case-timeout", "2", "--match", "^(?!kernels)"]
    return suite, out, *run("test", suite, out, *options)


def test_a_wrong_value_is_found_behind_assertions_about_text(first_run):
    cases = [first_run[3][f"test_text_then_value[{value}]"] for value in (1, 2, 3)]
    excused = ("failed", "cuda-source", "passed")
    endings = [(case["outcome"], case.get("about"), case.get("otherwise")) for case in cases]
    assert endings == [excused, ("failed", None, None), excused]


def test_every_kind_of_ending_is_recorded(first_run):
    _, _, status, cases = first_run
    assert status == EXIT_FAILED
    assert {name: case["outcome"] for name, case in cases.items() if "[" not in name} == {
        "test_crash": "crashed",
        "test_hang": "timeout",
        "test_out_of_memory_once": "passed",
        "test_skip": "skipped",
        "test_text": "failed",
        "test_folder": "passed",
        "test_not_forked": "passed",
        "two/test_broken.py": "error",
    }
    assert "SIGABRT" in cases["test_crash"]["error"]
    assert "in test_crash" in cases["test_crash"]["output"]
    assert "in test_hang" in cases["test_hang"]["output"]
    assert "a_module_that_is_missing" in cases["two/test_broken.py"]["error"]
    assert cases["test_text"]["about"] == "cuda-source"


def test_a_fault_is_charged_to_its_case_and_the_worker_replaced(first_run):
    for turn in range(3):
        case = first_run[3][f"test_fault[{turn}]"]
        assert (case["outcome"], case["fault"]) == ("failed", True)
        assert case["error"].startswith("after the case: CUDA error")


def test_folders_with_the_same_module_names_stay_apart(first_run):
    records = results.latest(results.read([first_run[1]]))
    assert [case["outcome"] for key, case in records.items() if "test_folder" in key.case] == ["passed", "passed"]


def test_the_sample_has_a_zero_token_case(first_run):
    sampled = [name for name in first_run[3] if "test_many" in name]
    assert len(sampled) == 3
    assert "test_many[0]" in sampled


def test_failures_can_be_run_again_alone(first_run, tmp_path):
    suite, out, *_ = first_run
    (suite / "mended").touch()
    _, cases = run("test", suite, tmp_path / "again.jsonl", "--failures-of", str(out), "--match", "^test_cases")
    outcomes = {name: case["outcome"] for name, case in cases.items()}
    assert outcomes == {
        "test_text_then_value[2]": "failed",
        "test_crash": "passed",
        "test_hang": "passed",
        "two/test_broken.py": "error",
    }


def test_a_run_resumes_and_seeds_each_case_the_same(first_run, tmp_path):
    suite, out, *_ = first_run
    lines = [line for line in out.read_text().splitlines() if "test_many[0]" not in line]
    (resumed := tmp_path / "resumed.jsonl").write_text("\n".join(lines) + '\n{"version": 1, "ki')
    before = (suite / "draws").read_text().splitlines()
    _, cases = run("test", suite, resumed, "--sample", "3", "--match", "test_cases")
    assert cases["test_many[0]"]["outcome"] == "passed"
    assert (suite / "draws").read_text().splitlines() == [*before, next(d for d in before if d.startswith("0 "))]
    assert len({draw.split()[2] for draw in before}) == 3


def test_the_time_limit_ends_a_run_without_blaming_a_case(tmp_path):
    status, cases = run("test", write_suite(tmp_path), tmp_path / "out.jsonl", "--match", "hang", "--time-limit", "1")
    assert status == EXIT_UNFINISHED
    assert "test_hang" not in cases


def test_kernels_are_attributed_and_kept_for_failures(tmp_path):
    out = tmp_path / "out.jsonl"
    _, cases = run("test", write_suite(tmp_path) / "kernels", out, "--workers", "1", "--keep-kernels")
    assert (cases["test_right"]["outcome"], cases["test_wrong"]["outcome"]) == ("passed", "failed")
    (compiled,), (reused,) = cases["test_right"]["kernels"], cases["test_wrong"]["kernels"]
    assert (compiled["name"], compiled["backend"]) == ("doubling", "c")
    assert 0 < compiled["lowering_s"] < compiled["compile_s"]
    assert reused == {"name": "doubling", "key": compiled["key"], "backend": "c", "launched": True}
    with zipfile.ZipFile(tmp_path / "out.kernels.zip") as archive:
        kept = json.loads(archive.read(f"{compiled['key']}.json"))
    assert kept["test"].endswith("test_wrong")
    assert kept["pass_configs"] == {"tl.disable_warp_specialized": True}
    assert "doubling" in kept["func"]


def test_the_published_protocol_uses_the_suites_event_timer(tmp_path):
    _, cases = run("published", write_suite(tmp_path), tmp_path / "out.jsonl", "--match", "test_cases")
    assert cases["test_speed"]["timings"] == [{"us": 7.0, "method": "published", "label": "k/fwd", "gb_per_s": 2.0}]
    assert "test_crash" not in cases


def test_benchmarks_compile_first_and_are_then_timed_and_tuned(tmp_path):
    out = tmp_path / "out.jsonl"
    run("bench", write_suite(tmp_path), out, "--match", "test_cases", "--repeats", "2", "--tune", "--backend", "ours")
    cases = [case for key, case in results.latest(results.read([out])).items() if "test_speed" in key.case]
    timing = {"us": 3.5, "noise": 0.0, "method": "cupti", "label": "k/fwd", "gb_per_s": 4.0}
    passes = [(case["phase"], case["repeat"], case.get("timings")) for case in cases]
    assert passes == [
        ("compile", 0, None),
        ("time", 0, [timing]),
        ("time", 1, [timing]),
        ("tuned", 0, [{**timing, "label": "tuned/fwd"}]),
    ]
