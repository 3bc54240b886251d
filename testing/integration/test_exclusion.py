"""TILELANG_CUTEDSL_EXCLUDE, the advice to use it, and the report of what a run used."""

import shlex
import shutil
import signal

import pytest
import tilelang
import tilelang.language as T
from integration.plugin_kernels import add_into, scale
from integration.plugin_support import python
from tilelang.autotuner import AutoTuner
from tilelang.autotuner.param import AutotuneResult
from tilelang.jit.kernel import JITKernel

import tilelang_cutedsl
from tilelang_cutedsl import autotune
from tilelang_cutedsl.cli import main
from tilelang_cutedsl.driver import ledger, naming
from tilelang_cutedsl.integration import exclusion, targets
from tilelang_cutedsl.integration.kernel import CuTeDSLKernel

VARIABLE = "TILELANG_CUTEDSL_EXCLUDE"


def refused(threads=32):
    @T.prim_func
    def main(A: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=threads):
            T.evaluate(tilelang.tvm.tirx.call_intrin("int32", "tirx.ptx_wait_barrier", 0))
            A[0] = 1

    return main


def renamed():
    return refused().with_attr("global_symbol", "other")


@pytest.fixture
def cuda_backend(monkeypatch):
    """The settings of each compile that reaches TileLang's own code, which stops before nvcc."""
    seen = []

    def compile(kernel, func, out_idx):
        seen.append((list(kernel.target.keys), str(kernel.target.attrs["arch"]), kernel.execution_backend))
        return type("Adapter", (), {"func": print, "result_idx": out_idx})()

    monkeypatch.setattr(JITKernel, "_compile_and_create_adapter", compile)
    monkeypatch.setenv("TILELANG_DISABLE_CACHE", "1")
    monkeypatch.setenv("TILELANG_CUTEDSL_ARCH", "sm_90a")
    return seen


def advised_value(error):
    return shlex.split(str(error).rpartition(f"{VARIABLE}=")[2])[0]


@pytest.mark.parametrize(
    ("value", "matches"),
    [
        *((value, True) for value in ("shop", "shop.ops", "moe", "topk", "moe.topk", "main", "main_kernel", "shop.*")),
        *((value, True) for value in ("top*", "*opk", "shop.ops.moe.topk.main", " x, topk\r", '"x topk"', "shop.")),
        *((value, False) for value in ("", " , ", "sho", "top", "shop.moe", "Topk", "*_kernel", "topk.main.x", "[")),
    ],
)
def test_what_a_pattern_matches(value, matches, monkeypatch):
    monkeypatch.setenv(VARIABLE, value)
    assert exclusion.applies(["shop.ops.moe.topk.main", "main"]) == matches


@pytest.mark.parametrize("value", ["shop.moe:topk", "shop/moe.py", "train.py"])
def test_an_unclear_pattern_is_named(value, monkeypatch):
    monkeypatch.setenv(VARIABLE, value)
    with pytest.raises(tilelang_cutedsl.SetupError, match=f"{VARIABLE} has '{value}'"):
        tilelang.compile(scale())


@pytest.mark.parametrize("name", ["my script.f", "a.<lambda>", "it's,[1].f", "pkg.py", "größe.f"])
def test_the_advice_for_an_odd_name_works(name, monkeypatch):
    monkeypatch.setenv(VARIABLE, advised_value(exclusion.advice([name])))
    assert exclusion.applies([name]) and not exclusion.applies(["another.f"])


def test_a_kernel_goes_by_its_function_its_module_and_its_own_name():
    module = scale.__module__
    assert naming.of_kernel(scale()) == [f"{module}.scale.scale", "scale"]
    assert naming.of_kernel(tilelang.jit(add_into).get_tir(rows=2, width=32))[0] == f"{module}.add_into"
    assert naming.of_kernel(tilelang.jit(renamed).get_tir()) == [f"{__name__}.renamed", "other"]
    assert naming.of_kernel(renamed()) == [f"{__name__}.other", "other"]


ENTRY_POINTS = {
    "compile": lambda: tilelang.compile(refused()),
    "renamed": lambda: tilelang.compile(renamed()),
    "by name": lambda: tilelang.compile(refused(), target="cutedsl", execution_backend="cutedsl"),
    "jit": lambda: tilelang.jit(renamed)(),
    "forced": lambda: tilelang.jit(target="cuda")(refused)(),
    "constructor": lambda: tilelang.JITKernel(refused()),
    "threads": lambda: tilelang.jit(renamed).par_compile([{}])[0],
    "tuner skipped": lambda: tilelang.autotune(configs=[{"threads": 64}])(tilelang.jit(refused))(threads=32),
}


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_a_refusal_gives_a_value_that_works(entry_point, cuda_backend, monkeypatch):
    monkeypatch.setenv(VARIABLE, "earlier")
    monkeypatch.setenv("TILELANG_CUTEDSL_FORCE", "1")
    with pytest.raises(tilelang_cutedsl.UnsupportedError, match="ptx_wait_barrier") as refusal:
        ENTRY_POINTS[entry_point]()
    assert not cuda_backend and str(refusal.value).count(VARIABLE) == 1
    monkeypatch.setenv(VARIABLE, value := advised_value(refusal.value))
    assert value.startswith("earlier,") and not exclusion.applies(naming.of_kernel(scale()))
    assert not isinstance(ENTRY_POINTS[entry_point](), CuTeDSLKernel)
    assert cuda_backend == [(["cuda", "gpu"], "sm_90a", "tvm_ffi")]


def test_the_kernels_own_settings_reach_the_cuda_backend(cuda_backend, monkeypatch):
    monkeypatch.setenv(VARIABLE, "scale")
    tilelang.compile(scale(), target={"kind": "cutedsl", "arch": "sm_80"}, execution_backend="cython")
    assert cuda_backend == [(["cuda", "gpu"], "sm_80", "cython")]
    assert "__global__" in tilelang.lower(scale()).kernel_source


def test_strict_mode_advises_it_and_lets_the_kernel_through(cuda_backend, monkeypatch):
    monkeypatch.setenv("TILELANG_CUTEDSL_STRICT", "1")
    with pytest.raises(tilelang_cutedsl.SetupError, match="not in the bundle") as refusal:
        tilelang.compile(scale())
    monkeypatch.setenv(VARIABLE, advised_value(refusal.value))
    tilelang.compile(scale())
    assert len(cuda_backend) == 1


def test_asking_for_this_backend_by_name_wins(monkeypatch):
    monkeypatch.setenv(VARIABLE, "*")
    with pytest.raises(tilelang_cutedsl.UnsupportedError, match=f"compile it with tilelang.compile and set {VARIABLE}"):
        tilelang_cutedsl.compile(refused())


def test_it_is_said_once(cuda_backend, monkeypatch, capsys):
    monkeypatch.setenv(VARIABLE, "sc?le")
    for size in (128, 256):
        tilelang.jit(scale)(size=size)
    (message,) = [line for line in capsys.readouterr().out.splitlines() if VARIABLE in line]
    assert f"`{scale.__module__}.scale`" in message and "sc?le" in message and len(cuda_backend) == 2


@pytest.mark.parametrize("pattern", ["refused", "main"])
def test_tilelangs_tuner_takes_an_excluded_function(pattern, cuda_backend, monkeypatch):
    searches, ours = [], AutoTuner.run

    def run(tuner, *args, **kwargs):
        if targets.claim(tuner.compile_args.target, tuner.compile_args.execution_backend):
            return ours(tuner, *args, **kwargs)
        searches.append((list(tuner.compile_args.target.keys), tuner.configs))
        kernel = tuner.compile_args.compile_program(refused(**tuner.configs[0]))
        return AutotuneResult(kernel=kernel.update_tuner_result(1.0, tuner.configs[0], None), config=tuner.configs[0])

    monkeypatch.setattr(AutoTuner, "run", run)
    monkeypatch.setenv(VARIABLE, pattern)
    monkeypatch.setenv("TILELANG_CUTEDSL_STRICT", "1")
    space = autotune.SearchSpace({"threads": [32, 64, 96]}, lambda _, config: config.threads != 32)
    tuned = tilelang.autotune(configs=space)(tilelang.jit(target="cutedsl")(refused))
    assert tuned() is tuned() and tuned().config == {"threads": 64}
    assert AutoTuner(refused, space).set_compile_args().run().config == {"threads": 64}
    assert searches == [(["cuda", "gpu"], [{"threads": 64}, {"threads": 96}])] * 2 and len(cuda_backend) == 2


def test_a_tuned_functions_refusal_has_the_advice(monkeypatch):
    monkeypatch.setenv("TILELANG_CUTEDSL_STRICT", "1")
    with pytest.raises(tilelang_cutedsl.SetupError, match="a tuning result") as refusal:
        tilelang.autotune(configs=[{"threads": 64}])(tilelang.jit(refused))()
    assert advised_value(refusal.value) == f"{__name__}.refused"


SERVER = """
import os, signal, sys, tilelang, tilelang.language as T

@tilelang.jit
def fill(value):
    @T.prim_func
    def main(X: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            X[T.get_thread_binding()] = value
    return main

fill(1)
if os.fork() == 0:
    from tilelang_cutedsl.integration.kernel import kernel_cache
    kernel_cache._recent.clear()
    fill.compile(1)
    os._exit(0)
os.wait()
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_killed_server_has_reported_the_kernels_of_all_its_processes(tmp_path, capsys):
    (tmp_path / "serve.py").write_text(SERVER)
    variables = {"TILELANG_CUTEDSL_REPORT": "logs/kernels", "TILELANG_CACHE_DIR": str(tmp_path / "cache")}
    assert python("serve.py", cwd=tmp_path, check=False, **variables).returncode == -signal.SIGKILL
    path = tmp_path / "logs/kernels"
    (compiled, loaded), _ = ledger.read(path)
    assert compiled.process != loaded.process and compiled.seconds > loaded.seconds > 0
    path.write_bytes(path.read_bytes() * 2 + b'{"kernel": "cut sho')
    assert main(["report", str(path)]) == 0
    printed = capsys.readouterr()
    _, *rows, total = [line.split() for line in printed.out.splitlines()]
    assert [(*row[:2], *row[3:5]) for row in rows] == [("cutedsl", o, "1", "serve.fill") for o in ("cache", "compile")]
    assert total[:5] == ["cutedsl:", "1", "kernels,", "2", "compiles,"] and "1 damaged" in printed.err


@pytest.mark.skipif(not shutil.which("nvcc"), reason="the CUDA backend needs nvcc")
def test_the_report_has_other_backends_bundles_and_refusals(tmp_path, monkeypatch):
    monkeypatch.setenv("TILELANG_CUTEDSL_RECORD", str(tmp_path / "used"))
    monkeypatch.setenv(VARIABLE, "add_into")
    tilelang.compile(scale())
    main(["bundle", "pack", "-o", str(tmp_path / "bundle"), str(tmp_path / "used")])
    monkeypatch.setenv("TILELANG_CUTEDSL_BUNDLE", str(tmp_path / "bundle"))
    monkeypatch.setenv("TILELANG_CUTEDSL_REPORT", str(tmp_path / "report"))
    tilelang.compile(scale())
    for _ in range(2):
        tilelang.cache._dispatch_map["tvm_ffi"]._memory_cache.clear()
        assert "__global__" in tilelang.jit(add_into).compile(rows=3, width=32).get_kernel_source()
    with pytest.raises(tilelang_cutedsl.UnsupportedError):
        tilelang.compile(refused())
    entries, _ = ledger.read(tmp_path / "report")
    assert [(each.signature.partition("(")[0], each.backend, each.origin) for each in entries] == [
        ("scale", "cutedsl", "bundle"),
        ("add_into", "cuda", "compile"),
        ("add_into", "cuda", "cache"),
        ("main", "cutedsl", "refused"),
    ]
    assert entries[1][:3] == entries[2][:3] and entries[1].kernel == f"{add_into.__module__}.add_into"


def test_a_report_that_cannot_be_written_or_read_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TILELANG_CUTEDSL_REPORT", str(tmp_path))
    with pytest.warns(tilelang_cutedsl.BackendWarning, match="TILELANG_CUTEDSL_REPORT"):
        tilelang_cutedsl.compile(scale())
    assert main(["report"]) == main(["report", __file__]) == 1
    assert [str(tmp_path) in (text := capsys.readouterr().err), __file__ in text] == [True, True]


@pytest.mark.gpu
def test_an_excluded_function_is_tuned_and_runs(monkeypatch):
    import torch

    monkeypatch.setenv(VARIABLE, "plugin_kernels")
    x = torch.randn(256, device="cuda")
    kernel = tilelang.autotune(configs=[{"factor": 2.0}], warmup=1, rep=1)(tilelang.jit(out_idx=[-1])(scale))()
    assert not isinstance(kernel, CuTeDSLKernel) and torch.equal(kernel(x), x * 2)
