import shutil
import sys

import pytest
from integration.plugin_support import HOOK_FOLDER, ROOT, made_up_artifact
from support.sources import prim_func
from support.tuned_shapes import reverse_rows

from tilelang_cutedsl import SetupError, bundle, cache, ir
from tilelang_cutedsl.cli import doctor, main
from tilelang_cutedsl.compat import versions
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.driver.stages import Compilation
from tilelang_cutedsl.integration.reference import build_with_cuda
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.passes import pipeline

SCRIPT = """\
import sys
import tilelang, tilelang_cutedsl
from integration.plugin_kernels import scale
tilelang_cutedsl.enable()
tilelang.compile(scale())
tilelang.compile(scale().with_attr("global_symbol", "other"))
sys.exit(int(sys.argv[1]))
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "testing"))
    (tmp_path / "script.py").write_text(SCRIPT)


def test_bundle_record_and_list(capsys):
    assert main(["bundle", "record", "-o", "a.bundle", "--arch", "sm_80", "--", sys.executable, "script.py", "0"]) == 0
    assert main(["bundle", "list", "a.bundle"]) == 0
    output = capsys.readouterr().out
    assert "2 kernels" in output
    assert "sm_80  scale  scale(x: float32[256], y: float32[256])" in output
    assert bundle.Bundle("a.bundle").archs == ["sm_80"]


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ([sys.executable, "-c", "raise SystemExit(3)"], "status 3"),
        ([sys.executable, "-c", "pass"], "no kernel was recorded"),
        (["./no-such-program"], "no-such-program"),
    ],
)
def test_a_failed_recording_writes_no_bundle(tmp_path, capsys, command, complaint):
    assert main(["bundle", "record", "-o", "a.bundle", "--", *command]) == 1
    assert complaint in capsys.readouterr().err
    assert not (tmp_path / "a.bundle").exists()


def test_inspect_saves_every_stage_even_if_the_script_then_fails(tmp_path, capsys):
    assert main(["inspect", "-k", "scale", "--arch", "sm_90a", "script.py", "5"]) == 1
    (folder,) = (tmp_path / "inspect").iterdir()
    output = capsys.readouterr()
    assert "status 5" in output.err
    expected = {
        "program.tir": "def scale(",
        "device.tir": "def scale_kernel(",
        "kernel.py": "def scale_kernel(",
        "kernel.mlir": "llvm.",
        "kernel.sm_90a.ptx": "st.global",
        "kernel.sass": "STG",
        "plan.json": "scale_kernel",
        f"passes/01-{pipeline.TILE[0].name}.tir": "def scale(",
        "remarks.txt": "block-packing: idle",
    }
    backends = ["CuTeDSL"]
    if shutil.which("nvcc"):
        expected.update({"cuda.cu": "__global__", "cuda.sass": "STG"})
        backends.append("CUDA")
    assert [name for name, text in expected.items() if text not in (folder / name).read_text()] == []
    steps = {path.stem.partition("-")[2]: path.read_text() for path in sorted((folder / "passes").glob("*.ir"))}
    assert list(steps) == ["as-read", *(each.name for each in pipeline.AFTER_LOWERING)]
    assert all(ir.to_text(ir.parse(text)) == text for text in steps.values())
    assert ("noalias" in steps["whole-words"], "noalias" in steps["aliasing"]) == (False, True)
    assert "  aliasing: applied" in output.out
    rows = {row[0]: row for row in map(str.split, output.out.splitlines()) if row[-1:] == ["scale_kernel"]}
    for backend in backends:
        registers, stack, local, shared, instructions = map(int, rows[backend][1:6])
        assert (stack, local, shared) == (0, 0, 0)
        assert 4 <= registers <= 32
        assert 5 <= instructions <= 40


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_cuda_backend_gets_none_of_our_rewrites_or_flags():
    options = CompileOptions.create("sm_90a", None, ["-DA=1 --cutedsl-no-predication"])
    source, cubin, _ = build_with_cuda(Program(reverse_rows(), options, ()))
    assert "__launch_bounds__(32," in source
    assert cubin.startswith(b"\x7fELF")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_cuda_backend_gets_none_of_our_mends():
    source = """
def kernel(X: T.Tensor((32,), "int32")):
    with T.Kernel(1, threads=32):
        t = T.get_thread_binding()
        shared = X[t] * 4096
        X[t] = X[shared] + shared // 4096 + X[shared * 1664525 + 5]
"""
    program = Program(prim_func(source, "kernel"), CompileOptions.create("sm_90a"), ())
    assert "wrapped(" in str(Compilation(program.func, program.options).lowered.func)
    assert build_with_cuda(program).cubin.startswith(b"\x7fELF")


def test_cache_info_prune_and_clear(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path))
    for name in "abc":
        cache.get_or_build(name, lambda name=name: made_up_artifact(name, 400_000))
    for command in (["cache"], ["cache", "prune", "1"], ["cache", "clear"], ["cache", "info"]):
        assert main(command) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if "kernels" in line]
    assert lines == ["kernels  3", "removed 1 kernels", "removed 2 kernels", "kernels  0"]
    assert (tmp_path / "script.py").exists()


def test_doctor_gives_a_fix_for_each_problem(monkeypatch, capsys):
    monkeypatch.setattr(versions, "installed", {versions.TILELANG: "0.1.16"}.get)
    monkeypatch.setattr(doctor, "_python", lambda *_, **__: "False")
    monkeypatch.setenv("TILELANG_CUTEDSL_BUNDLE", "missing.bundle")
    assert main(["doctor"]) == 1
    problems = [line for line in capsys.readouterr().out.splitlines() if line.startswith("PROBLEM")]
    assert [line.split()[1] for line in problems] == ["CuTeDSL", "hook", "bundles"]
    assert "pip install 'nvidia-cutlass-dsl" in problems[0]
    assert "pip install" in problems[1]


def test_doctor_recognises_a_live_hook():
    assert doctor._python(f"import site; site.addsitedir({str(HOOK_FOLDER)!r}); {doctor._HOOK_PROBE}") == "True"
    assert doctor._python(f"import sys; sys.meta_path.clear(); {doctor._HOOK_PROBE}") == "False"
    with pytest.raises(SetupError, match="ZeroDivisionError"):
        doctor._python("1 / 0")
