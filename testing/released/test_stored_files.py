"""What earlier releases stored still works. `make.py` wrote a folder for each; version1/ is older."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import tilelang
import torch
from integration.plugin_support import python
from released import programs

import tilelang_cutedsl
from tilelang_cutedsl import autotune, bundle
from tilelang_cutedsl.autotune import tuner
from tilelang_cutedsl.autotune.measure import card as cards
from tilelang_cutedsl.cli import main
from tilelang_cutedsl.compat import versions
from tilelang_cutedsl.driver.program import Program

pytestmark = pytest.mark.filterwarnings("error::tilelang_cutedsl.BackendWarning")

OLDER = Path(__file__).with_name("version1")
TRACES = {"predication": "tl.predicated(", "early_loads": "_loaded", "block_packing": "tl.packed_"}


@pytest.fixture(autouse=True)
def no_search(monkeypatch):
    monkeypatch.setattr(tuner, "_tune", lambda task, *_: pytest.fail(f"searched for {task.name}"))


@pytest.fixture
def serve(monkeypatch):
    def serve(path):
        monkeypatch.setenv("TILELANG_CUTEDSL_BUNDLE", str(path))
        monkeypatch.setenv("TILELANG_CUTEDSL_STRICT", "1")

    return serve


def tune_recorded(**options):
    return autotune.tune(programs.recorded, programs.THREADS, {"X": torch.zeros(programs.N)}, out_idx=-1, **options)


def test_a_bundle_answers_in_strict_mode_and_launches(stored, serve, driver):
    serve(stored / "model.bundle")
    x = torch.zeros(7, 256)
    for kernel in (tilelang.jit(programs.shift_rows), tilelang_cutedsl.load(stored / "model.bundle")["shift_rows"]):
        y = kernel(x, 1.0)
        launch = driver.launch()
        assert y.shape == x.shape and (launch.grid, launch.block, launch.shared) == ([4, 1, 1], [128, 1, 1], 2048)
        assert launch.params == [x.data_ptr(), y.data_ptr(), 0x3F800000, 7]
    with pytest.raises(tilelang_cutedsl.ArgumentError, match="256"):
        kernel(torch.zeros(7, 128), 1.0)


def test_the_older_bundle_answers_in_strict_mode_and_launches(serve, driver):
    serve(OLDER / "scale.bundle")
    x = torch.zeros(256)
    y = tilelang_cutedsl.compile(programs.scale(), out_idx=-1)(x)
    assert driver.launch().params == [x.data_ptr(), y.data_ptr()]
    assert bundle.find_record("example") == {"threads": 128}


def test_bundles_and_pickles_load_with_neither_tilelang_nor_the_dsl(stored):
    code = f"""
import pathlib, pickle, sys, tilelang_cutedsl
for kernel, names in [
    (tilelang_cutedsl.load({str(stored / "model.bundle")!r})["add_one"], "XY"),
    (tilelang_cutedsl.load({str(OLDER / "scale.bundle")!r})["scale"], "xy"),
    (pickle.loads(pathlib.Path({str(stored / "kernel.pickle")!r}).read_bytes()), "xy"),
]:
    assert [(p.name, p.output) for p in kernel.parameters] == [(names[0], False), (names[1], True)]
assert not {{"tilelang", "tvm", "tvm_ffi", "cutlass"}} & set(sys.modules)
"""
    python("-c", code)


def test_a_pickled_kernel_launches(stored, driver):
    kernel, x = pickle.loads((stored / "kernel.pickle").read_bytes()), torch.zeros(256)
    y = kernel(x)
    assert driver.launch().params == [x.data_ptr(), y.data_ptr()]
    assert pickle.loads(pickle.dumps(kernel)).artifact == kernel.artifact


@pytest.mark.gpu
def test_stored_kernels_give_right_results(stored):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("they are for sm_90a")
    x = torch.randn(7, 256, device="cuda")
    assert torch.equal(tilelang_cutedsl.load(stored / "model.bundle")["shift_rows"](x, 0.5), x.flip(1) + 0.5)
    assert torch.equal(tilelang_cutedsl.load(OLDER / "scale.bundle")["scale"](x[0]), x[0] * 2)
    assert torch.equal(pickle.loads((stored / "kernel.pickle").read_bytes())(x[0]), x[0] * 2)


@pytest.mark.usefixtures("card")
def test_a_recording_folder_packs_into_a_bundle_that_serves(stored, serve, tmp_path):
    assert main(["bundle", "pack", "-o", str(tmp_path / "packed"), str(stored / "recording")]) == 0
    serve(tmp_path / "packed")
    result = tune_recorded()
    assert result.cached and result.config == {"threads": 128} and result.output.eq(1).all()


def test_a_recorded_program_is_read_back_with_its_key(stored):
    ((item, text),) = bundle.Recording(stored / "recording").kernels()
    assert Program.from_json(text).key == item.key


def assert_a_winner_without_a_gpu(release, monkeypatch):
    monkeypatch.setenv("TILELANG_CUTEDSL_TUNINGS", str(release / "tunings"))
    monkeypatch.setattr(cards, "find", lambda index=None: None)
    result = tune_recorded(launch=False)
    assert result.cached and result.config == {"threads": 128} and result.latency_ms == pytest.approx(0.010, rel=0.01)
    statuses = {trial.config.threads: trial.status for trial in result.trials}
    assert statuses == {64: "ok", 96: "rejected", 128: "ok"} and "must divide" in result.trials[-1].reason


def test_a_tuning_record_gives_its_winner_where_there_is_no_gpu(stored, monkeypatch):
    assert_a_winner_without_a_gpu(stored, monkeypatch)


def test_so_does_the_older_record(monkeypatch):
    assert_a_winner_without_a_gpu(OLDER, monkeypatch)


@pytest.mark.usefixtures("card")
@pytest.mark.parametrize("is_upgraded", [False, True])
def test_tuning_records_give_their_winners_on_the_card_that_made_them(stored, is_upgraded, tmp_path, monkeypatch):
    folder = shutil.copytree(stored / "tunings", tmp_path / "tunings")
    toolchain = json.loads(next(folder.iterdir()).read_text())["key"]["toolchain"]
    monkeypatch.setenv("TILELANG_CUTEDSL_TUNINGS", str(folder))
    if is_upgraded:
        toolchain |= {"tilelang-cutedsl": "9.0.0", "nvidia-cuda-nvrtc": "99.0.0"}
    monkeypatch.setattr(versions, "installed", toolchain.get)
    for result in (tune_recorded(), programs.decorated()(programs.N).tuning):
        assert result.cached and result.config == {"threads": 128} and result.path.exists()
        assert result.kernel(torch.zeros(programs.N)).eq(1).all()


@pytest.mark.usefixtures("card")
def test_a_bundle_gives_a_decorated_function_its_winner(stored, serve):
    serve(stored / "model.bundle")
    kernel = programs.decorated()(programs.N)
    assert kernel.tuning.cached and kernel.config == {"threads": 128} and kernel(torch.zeros(programs.N)).eq(1).all()


@pytest.mark.usefixtures("card")
def test_a_bundle_gives_the_winner_among_the_compilers_own_choices(stored, serve, monkeypatch):
    """The record's name covers the knobs that the stored default build is offered, with their flags."""
    serve(stored / "model.bundle")
    monkeypatch.setenv("TILELANG_CUTEDSL_TUNE", "1")
    kernel = tilelang.compile(programs.best_ratio(), out_idx=-1)
    default = kernel.get_kernel_source()
    assert kernel(torch.zeros(programs.N)).eq(1).all()
    assert kernel.compiler_tuning.cached
    for knob in TRACES if stored.name == "db0580b" else ["block_packing"]:
        assert kernel.compiler_tuning.config[knob] == f"--cutedsl-no-{knob.replace('_', '-')}"
        assert TRACES[knob] in default and TRACES[knob] not in kernel.get_kernel_source()


def test_an_edited_module_is_found_under_its_name_and_built(stored, tmp_path, monkeypatch, driver):
    folder = shutil.copytree(stored / "edits", tmp_path / "edits")
    (module,) = folder.iterdir()
    monkeypatch.setenv("TILELANG_CUTEDSL_EDIT", str(folder))
    kernel = tilelang_cutedsl.compile(programs.row_roots())
    assert list(folder.iterdir()) == [module] and kernel.source == (stored / "edits" / module.name).read_text()
    assert "0f449A5000" in kernel.ptx, "the edit changed a factor to 1234.5"
    x, y = torch.zeros(4, 128, dtype=torch.bfloat16), torch.zeros(4)
    kernel(x, y)
    launch = driver.launch()
    assert launch.params == [x.data_ptr(), y.data_ptr()] and launch.block == [128, 1, 1]


@pytest.fixture(params=["stored", "today"])
def packed_edit(stored, request, tmp_path, monkeypatch):
    """A kernel from an edited module whose blocks are packed. The edit makes each ratio four times as large."""
    folder = tmp_path / "edits"
    monkeypatch.setenv("TILELANG_CUTEDSL_EDIT", str(folder))
    if request.param == "today":
        tilelang_cutedsl.compile(programs.best_ratio())
        (module,) = folder.iterdir()
        module.write_text(module.read_text().replace("1.0", "4.0"))
    else:
        shutil.copytree(stored / "packed_edits", folder)
    return lambda: tilelang_cutedsl.compile(programs.best_ratio())


@pytest.mark.parametrize(("blocks", "grid", "block"), [(5, [5, 1, 1], [32, 1, 1]), (4097, [1025, 1, 1], [32, 4, 1])])
def test_an_edited_module_keeps_the_launch_that_it_was_emitted_for(packed_edit, driver, blocks, grid, block):
    kernel, x = packed_edit(), torch.zeros(32 * blocks)
    assert "4.0" in kernel.source and "tl.packed_block_idx" in kernel.source
    kernel(x, x)
    launch = driver.launch()
    assert (launch.grid, launch.block, launch.params[:3]) == (grid, block, [x.data_ptr(), x.data_ptr(), 32 * blocks])
    assert launch.params[3:] == [blocks] * ("PLAN = " in kernel.source)


@pytest.mark.gpu
@pytest.mark.parametrize("blocks", [5, 4097])
def test_an_edited_module_with_packed_blocks_gives_right_results(packed_edit, blocks):
    x, y = torch.tensor([1.0, 2.0, 2.0, 2.0], device="cuda").repeat(8 * blocks), torch.zeros(32 * blocks, device="cuda")
    packed_edit()(x, y)
    assert torch.equal(y, (2 + torch.arange(4.0, device="cuda")).repeat(8 * blocks))
