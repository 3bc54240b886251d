"""The cache and the workers, with real compiles."""

import importlib.util
import re
import runpy
import shlex
import signal
import tempfile
import threading
from pathlib import Path

import pytest
import tilelang
import tilelang.language as T
from integration import plugin_kernels
from integration.plugin_kernels import including, scale
from integration.plugin_support import ROOT, append_line, fork, python, wait

import tilelang_cutedsl
from tilelang_cutedsl import cache, toolchain
from tilelang_cutedsl.driver import scheduling, sources, stages
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.toolchain import dsl, warm_up
from tilelang_cutedsl.toolchain.pool import JobError

HOPPER = CompileOptions("sm_90a")


@pytest.fixture(autouse=True)
def cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path / "cache"))


def edited_scale(path, edit):
    path.write_text(edit(Path(plugin_kernels.__file__).read_text()))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.scale()


def test_everything_that_shapes_a_kernel_is_in_its_key(tmp_path):
    programs = [
        *(Program(scale(factor), HOPPER) for factor in (2.0, 2.0000002, 0.0, -0.0)),
        Program(scale(size=512), HOPPER),
        Program(scale().with_attr("global_symbol", "other"), HOPPER),
        Program(edited_scale(tmp_path / "renamed.py", lambda text: re.sub(r"\bi\b", "lane", text)), HOPPER),
        Program(scale(), HOPPER, (1,)),
        Program(scale(), CompileOptions("sm_80")),
        Program(scale(), CompileOptions.create("sm_90a", {"tl.enable_fast_math": True})),
        Program(scale(), CompileOptions.create("sm_90a", None, "--use_fast_math")),
    ]
    assert len({program.key for program in programs}) == len(programs)
    assert [Program.from_json(program.to_json()).key for program in programs] == [each.key for each in programs]


@pytest.mark.parametrize(
    ("options", "same"),
    [
        (HOPPER, True),
        (CompileOptions.create("sm_90a", None, ["-lineinfo"]), False),
        (CompileOptions.create("sm_90a", {"tl.emit_line_directives": 1}), False),
    ],
)
def test_a_moved_file_keeps_its_key_unless_lines_are_emitted(tmp_path, options, same):
    moved = edited_scale(tmp_path / "moved.py", lambda text: "\n\n" + text)
    assert (Program(moved, options).key == Program(scale(), options).key) == same


def test_a_header_in_the_working_folder_needs_a_flag_that_puts_it_in_the_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for value in ("7017", "7027"):
        Path("value.h").write_text(f"__device__ int value() {{ return {value}; }}")
        assert value in tilelang_cutedsl.compile(including("value.h"), arch="sm_90a", compile_flags="-I.").ptx
    with pytest.raises(tilelang_cutedsl.CompileError, match=r"value\.h"):
        tilelang_cutedsl.compile(including("value.h"), arch="sm_90a")


def test_the_key_covers_headers_beside_a_link(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "target.h").write_text('#include "value.h"\n')
    (tmp_path / "lib/link.h").symlink_to(tmp_path / "target.h")
    options, keys = CompileOptions.create("sm_90a", None, ["-I", tmp_path]), set()
    for text in ("// one", "// two"):
        (tmp_path / "lib/value.h").write_text(text)
        keys.add(Program(including("lib/link.h"), options).key)
    assert len(keys) == 2


def test_a_child_forked_while_a_thread_makes_a_key_can_make_its_own():
    entered, may_leave = threading.Event(), threading.Event()

    class Slow(Program):
        def _settings(self):
            entered.set()
            may_leave.wait()
            return {}

    def child():
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        assert Program(func, HOPPER).key

    func = scale()
    thread = threading.Thread(target=lambda: Slow(func, HOPPER).key)
    thread.start()
    entered.wait()
    pid = fork(child)
    may_leave.set()
    thread.join()
    assert wait(pid) == 0


def test_a_signature_spells_names_as_the_user_did():
    assert Program(scale(size=T.dynamic("größe")), HOPPER).signature() == "scale(x: float32[größe], y: float32[größe])"


def test_compiling_leaves_the_key_as_it_was():
    func = scale()
    before = Program(func, HOPPER).key
    built = sources.lookup_or_compile(Program(func, HOPPER)).artifact
    assert Program(func, HOPPER).key == before
    assert sources.lookup_or_compile(Program(scale(), HOPPER)).artifact == built
    assert len(cache.entries()) == 1


def test_tilelangs_switches_apply(tmp_path):
    tilelang.disable_cache()
    try:
        assert tilelang.compile(scale()) is not tilelang.compile(scale())
    finally:
        tilelang.enable_cache()
    assert cache.entries() == []
    assert tilelang.compile(scale()) is tilelang.compile(scale())


def test_8_processes_on_a_cold_cache_compile_each_kernel_once(tmp_path, monkeypatch):
    log = tmp_path / "compiles"
    factors = [2.0, 3.0, 4.0]
    compile_program = stages.compile_program

    def logged(func, *args, **kwargs):
        append_line(log, Program(func, HOPPER).key)
        return compile_program(func, *args, **kwargs)

    def rank(index):
        for factor in factors[index % 3 :] + factors[: index % 3]:
            artifact = sources.obtain(Program(scale(factor), HOPPER))
            append_line(tmp_path / "results", f"{factor}:{hash(artifact.binary.cubin)}")

    monkeypatch.setattr(stages, "compile_program", logged)
    toolchain.start()
    assert [wait(pid) for pid in [fork(rank, index) for index in range(8)]] == [0] * 8
    assert sorted(log.read_text().split()) == sorted(Program(scale(factor), HOPPER).key for factor in factors)
    results = (tmp_path / "results").read_text().split()
    assert (len(results), len({result.split(":")[1] for result in results})) == (24, 3)


def test_whole_compiles_in_workers_give_the_same_kernels_and_report_each_error(monkeypatch):
    programs = [Program(scale(factor), HOPPER, (1,)) for factor in (2.0, 3.0)]
    expected = [stages.compile_program(each.func, each.options, each.out_idx) for each in programs]
    monkeypatch.setattr(stages.lowering, "lower", lambda *_: pytest.fail("lowered in this process"))
    for program, artifact in zip(programs, expected, strict=True):
        built = scheduling.compile_in_a_worker(program)
        assert (built.source, built.plan) == (artifact.source, artifact.plan)
        assert built.binary.kernels == artifact.binary.kernels
    with pytest.raises(JobError, match=r"tl\.no_such_option"):
        scheduling.compile_in_a_worker(Program(scale(), CompileOptions.create("sm_90a", {"tl.no_such_option": 1})))
    monkeypatch.setenv("TILELANG_COMPILE_TIMEOUT_SECONDS", "0.001")
    with pytest.raises(tilelang_cutedsl.ToolchainError, match=r"`scale` did not finish within 0\.001 s"):
        scheduling.compile_in_a_worker(Program(scale(7.0), HOPPER))


def test_an_edited_module_replaces_the_generated_one(tmp_path, monkeypatch):
    monkeypatch.setenv("TILELANG_CUTEDSL_EDIT", str(tmp_path / "edits"))
    generated = tilelang_cutedsl.compile(scale(3.0), arch="sm_90a")
    (path,) = (tmp_path / "edits").iterdir()
    assert path.read_text() == generated.source
    path.write_text(generated.source.replace("3.0", "5.0"))
    edited = tilelang_cutedsl.compile(scale(3.0), arch="sm_90a")
    three, five = "0f40400000", "0f40A00000"
    assert [(three in each.ptx, five in each.ptx) for each in (generated, edited)] == [(True, False), (False, True)]
    monkeypatch.delenv("TILELANG_CUTEDSL_EDIT")
    assert tilelang_cutedsl.compile(scale(3.0), arch="sm_90a").cubin == generated.cubin


def test_the_editing_example_runs(monkeypatch, capsys):
    monkeypatch.setenv("TILELANG_CUTEDSL_EDIT", "")  # So that the example's setting is undone.
    runpy.run_path(str(ROOT / "examples" / "edit_kernel.py"), run_name="__main__")
    assert "5.0" in capsys.readouterr().out


def test_the_warm_up_module_is_still_valid():
    assert toolchain.build(warm_up.SOURCE).kernels[0].param_sizes == (8, 8)


def test_the_temporary_folder_may_have_any_name(tmp_path, monkeypatch):
    (tmp_path / "it's mine").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "it's mine"))
    assert dsl.build(warm_up.SOURCE).cubin


def reproduce(error):
    return python(*shlex.split(str(error).rpartition("To reproduce: ")[2])[1:], check=False)


def test_a_crash_in_the_dsl_is_an_error_with_a_folder_that_reproduces_it():
    with pytest.raises(tilelang_cutedsl.ToolchainError, match=r"(?s)crashed \(Aborted\).*last words") as caught:
        toolchain.build("import os\nos.write(2, b'last words')\nos.abort()\n")
    assert reproduce(caught.value).returncode == -6
    assert tilelang_cutedsl.compile(scale(), arch="sm_90a").cubin


def test_a_hang_in_the_dsl_is_an_error(monkeypatch):
    monkeypatch.setenv("TILELANG_COMPILE_TIMEOUT_SECONDS", "0.5")
    with pytest.raises(tilelang_cutedsl.ToolchainError, match=r"(?s)did not finish within 0\.5 s.*To reproduce"):
        toolchain.build("while True: pass")


def test_ptxas_is_quoted():
    with pytest.raises(tilelang_cutedsl.ToolchainError, match=r"(?s)no-such-option.*To reproduce"):
        tilelang_cutedsl.compile(scale(), arch="sm_90a", compile_flags=["--ptxas-options=--no-such-option"])


def test_profilers_see_each_kernels_own_name(tmp_path, monkeypatch):
    @T.prim_func
    def steps(X: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            X[T.get_thread_binding()] += 1
        with T.Kernel(1, threads=32):
            X[T.get_thread_binding()] *= 3

    def symbols():
        artifact = tilelang_cutedsl.compile(steps).artifact
        assert all(f".entry {info.symbol}(" in artifact.binary.ptx for info in artifact.binary.kernels)
        return {kernel["name"]: kernel["symbol"] for kernel in artifact.plan["kernels"]}

    monkeypatch.setenv("TILELANG_CUTEDSL_EDIT", str(tmp_path / "edits"))
    assert symbols() == {name: name for name in ("steps_kernel", "steps_kernel_1")}
    (module,) = (tmp_path / "edits").iterdir()
    module.write_text(module.read_text().replace("_1, 'steps_kernel_1')", "_1, 'steps_kernel')"))
    assert "_1, 'steps_kernel')" in module.read_text()
    assert symbols() == {"steps_kernel": "steps_kernel", "steps_kernel_1": "steps_kernel_1"}, "one name, given twice"
