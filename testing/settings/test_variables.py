"""Environment variables, as users set them."""

import os
import re
from pathlib import Path

import pytest
from integration.plugin_support import HOOK_FOLDER, ROOT, python

from tilelang_cutedsl import BackendWarning, SetupError, options

pytestmark = pytest.mark.filterwarnings("error::tilelang_cutedsl.BackendWarning")

SWITCHES = {
    "TILELANG_CUTEDSL_FORCE": options.force,
    "TILELANG_CUTEDSL_LINE_INFO": lambda: "-lineinfo" in options.flags_from_environment(),
    "TILELANG_CUTEDSL_STRICT": options.strict,
    "TILELANG_CUTEDSL_TUNE": options.tune_everything,
    "TILELANG_CUTEDSL_VERIFY": lambda: options.verify() == "raise",
    "TILELANG_PRINT_ON_COMPILATION": options.announce_compiles,
    "TILELANG_DISABLE_CACHE": lambda: not options.cache_enabled(),
    "TILELANG_AUTO_TUNING_DISABLE_CACHE": lambda: not options.tuning_cache_enabled(),
}
PATHS = {
    "TILELANG_CUTEDSL_BUNDLE": lambda: options.bundle_paths()[0],
    "TILELANG_CUTEDSL_EDIT": options.edit_folder,
    "TILELANG_CUTEDSL_RECORD": options.record_folder,
    "TILELANG_CUTEDSL_TUNINGS": lambda: options.tuning_folders()[0],
    "TILELANG_CACHE_DIR": lambda: options.cache_folders()[0].parent,
}


@pytest.mark.parametrize("name", SWITCHES)
def test_a_switch_takes_the_usual_words_and_warns_of_others(name, monkeypatch):
    for value, is_on in {"1": True, " On\r": True, "TRUE": True, "0": False, "": False, "No": False}.items():
        monkeypatch.setenv(name, value)
        assert SWITCHES[name]() == is_on
    for value in ("please", "2", '"1"'):
        monkeypatch.setenv(name, value)
        with pytest.warns(BackendWarning, match=f"{name} is '{value}'"):
            assert not SWITCHES[name]()


def test_a_misspelt_name_is_pointed_out(monkeypatch):
    monkeypatch.setenv("TILELANG_CUTEDSL_HOST_LAUNCHER", "cpp")  # TileLang's own.
    options.warn_of_misspelt_variables()
    monkeypatch.setenv("TILELANG_CUTEDSL_VERFY", "1")
    with pytest.warns(BackendWarning, match="VERFY has no effect; did you mean TILELANG_CUTEDSL_VERIFY"):
        options.warn_of_misspelt_variables()


def test_every_variable_is_known_and_documented():
    read, documented = (
        set(re.findall(r"TILELANG_CUTEDSL_[A-Z_]+", (ROOT / name).read_text()))
        for name in ("tilelang_cutedsl/options.py", "docs/configuration.md")
    )
    assert read == set(options.VARIABLES) >= documented


@pytest.mark.parametrize(("value", "warns"), [("cutedls", True), ("cuda -arch=sm_90", False), ("", False)])
def test_a_misspelt_target_is_pointed_out(value, warns):
    code = f"import site; site.addsitedir({str(HOOK_FOLDER)!r}); import importlib.util as u; u.find_spec('tilelang')"
    assert (f"TILELANG_TARGET is {value!r}" in python("-c", code, TILELANG_TARGET=value).stderr) == warns


@pytest.mark.parametrize("name", PATHS)
def test_a_path_expands_the_home_folder_and_survives_chdir(name, tmp_path, monkeypatch):
    monkeypatch.setenv(name, "~/mine ")
    assert PATHS[name]() == Path.home() / "mine"
    monkeypatch.setenv(name, "mine")
    assert PATHS[name]() == tmp_path / "mine"
    monkeypatch.chdir("/")
    assert PATHS[name]() == tmp_path / "mine" == Path(options.child_environment()[name])


def test_each_path_of_a_list_is_anchored(tmp_path, monkeypatch):
    monkeypatch.setenv("TILELANG_CUTEDSL_BUNDLE", os.pathsep.join(["a", " ~/b", "", "/c"]))
    options.anchor_paths()
    monkeypatch.chdir("/")
    assert options.bundle_paths() == (tmp_path / "a", Path.home() / "b", Path("/c"))


def test_a_path_means_what_it_did_at_import(tmp_path):
    code = "import os, tilelang_cutedsl.options as options; os.chdir('/'); print(options.record_folder())"
    assert python("-c", code, cwd=tmp_path, TILELANG_CUTEDSL_RECORD="used").stdout.strip() == str(tmp_path / "used")


def test_numbers(monkeypatch):
    monkeypatch.setenv("TILELANG_COMPILE_TIMEOUT_SECONDS", " 1e3")
    assert options.compile_time_limit() == 1000
    for value in ("-1", "nan", "inf", "1,5", "10s"):
        monkeypatch.setenv("TILELANG_COMPILE_TIMEOUT_SECONDS", value)
        with pytest.raises(SetupError, match=f"TILELANG_COMPILE_TIMEOUT_SECONDS .* not '{value}'"):
            options.compile_time_limit()
