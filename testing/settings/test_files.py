"""Folders that cannot be written, and edited modules that do not build."""

import os
import resource
import tempfile

import pytest
from integration.plugin_kernels import scale
from integration.plugin_support import fork, wait

import tilelang_cutedsl
from tilelang_cutedsl import CompileError, SetupError, toolchain
from tilelang_cutedsl.cli import main
from tilelang_cutedsl.toolchain.pool import Pool


@pytest.mark.parametrize("name", ["TILELANG_CUTEDSL_RECORD", "TILELANG_CUTEDSL_EDIT"])
def test_an_unwritable_folder_is_named(name, write, tmp_path, monkeypatch):
    write({"file": ""})
    monkeypatch.setenv(name, "file/folder")
    with pytest.raises(SetupError, match=f"{tmp_path}/file/folder, which {name} names: Not a directory"):
        tilelang_cutedsl.compile(scale())


@pytest.mark.parametrize("output", ["file/a.bundle", "folder"])
def test_recording_checks_its_output_before_it_runs_the_command(output, write, capsys):
    write({"file": "", "folder/file": ""})
    assert main(["bundle", "record", "-o", output, "--", "touch", "ran"]) == 1
    assert f"cannot write the bundle {output}" in capsys.readouterr().err and not os.path.exists("ran")


def test_a_missing_temporary_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(SetupError, match=f"temporary folder {tmp_path}/gone"):
        Pool("os:getpid").run("os:getpid")


@pytest.mark.parametrize("failure", ["os._exit(1)", "raise OSError(28, 'No space left on device')"])
def test_a_full_temporary_folder_is_named(failure):
    def child():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
        with pytest.raises(SetupError, match=f"temporary folder {tempfile.gettempdir()} .*File too large"):
            toolchain.build(f"import os, resource\n{limit}\n{failure}")

    toolchain.start()
    assert wait(fork(child)) == 0


@pytest.fixture
def edited(tmp_path, monkeypatch):
    monkeypatch.setenv("TILELANG_CUTEDSL_EDIT", "edits")
    tilelang_cutedsl.compile(scale(3.0))
    (path,) = (tmp_path / "edits").iterdir()
    return path


def test_a_fault_in_an_edited_module_names_its_file_and_line(edited):
    source = edited.read_bytes()
    faults = [
        (b"3.0", b"3.0 +* 1", "SyntaxError", True),
        (b"3.0", b"tl.no_such_function()", "no_such_function", True),
        (b"TARGET = ", b"# caf\xe9\nTARGET = ", "not UTF-8", True),
        (b"TARGET = ", b"import no_such_module; TARGET = ", "no_such_module", True),
        (b"TARGET = ", b"raise SystemExit(1); TARGET = ", "SystemExit", True),
        (b"KERNELS = ('scale", b"KERNELS = ('other", "no kernel 'scale_kernel'", False),
        (source, b"", "build", False),
        (source, source.decode().encode("utf-16"), "not UTF-8", True),
    ]
    for old, new, complaint, has_line in faults:
        edited.write_bytes(source.replace(old, new, 1))
        with pytest.raises(CompileError, match=f"(?s)edited module {edited} .*{complaint}") as raised:
            tilelang_cutedsl.compile(scale(3.0))
        line = source.count(b"\n", 0, source.index(old)) + 1
        assert raised.value.location == ((str(edited), line) if has_line else None)
        assert str(edited) in str(raised.value)


def test_an_edited_module_as_windows_saves_it(edited):
    edited.write_bytes(edited.read_text().replace("3.0", "5.0").replace("\n", "\r\n").encode("utf-8-sig"))
    assert "0f40A00000" in tilelang_cutedsl.compile(scale(3.0)).ptx


def test_an_edited_module_that_imports_other_code_is_not_cached(edited):
    edited.write_text(f"{edited.read_text()}\nimport numpy\n")
    assert tilelang_cutedsl.compile(scale(3.0)).cubin
    assert len(tilelang_cutedsl.cache.entries()) == 1


def test_a_tuning_record_that_cannot_be_removed_is_named(write, monkeypatch):
    write({f"tunings/k-{'0' * 12}-{'0' * 8}.json/file": ""})
    monkeypatch.setenv("TILELANG_CUTEDSL_TUNINGS", "tunings")
    with pytest.raises(SetupError, match=r"cannot remove the tuning record .*/tunings/k-0"):
        tilelang_cutedsl.autotune.clear_cache()
