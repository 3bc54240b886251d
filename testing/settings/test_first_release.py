"""What the first release stored for programs whose keys have changed since.

It recorded `first_release.bundle` in a folder with `lib/v.h` as below: `checked("/srv")` with a toolkit, `checked` with
none, and `storing` for each of the two includes.
"""

from pathlib import Path

import pytest
import tilelang
import torch
from settings.settings_kernels import checked, storing
from tilelang.cuda import debug

import tilelang_cutedsl
from tilelang_cutedsl import BackendWarning, SetupError, bundle
from tilelang_cutedsl.autotune.entry import first_launch
from tilelang_cutedsl.compat.tilelang import device_asserts
from tilelang_cutedsl.driver import scheduling

pytestmark = pytest.mark.filterwarnings("error::tilelang_cutedsl.BackendWarning")
BUNDLE = Path(__file__).with_name("first_release.bundle")


@pytest.fixture(autouse=True)
def strict(own_cache, write, monkeypatch):
    write({"lib/v.h": "#define V 11111\n"})
    monkeypatch.setenv("TILELANG_CUTEDSL_BUNDLE", str(BUNDLE))
    monkeypatch.setenv("TILELANG_CUTEDSL_STRICT", "1")
    monkeypatch.setattr(debug, "_IS_CUDA_AVAILABLE", True)


def test_a_kernel_with_asserts_is_found_at_its_old_path():
    assert "/srv/model.py" in tilelang_cutedsl.compile(checked("/srv")).source
    with pytest.raises(SetupError, match="not in the bundle"):
        tilelang_cutedsl.compile(checked("/elsewhere"))


def test_one_that_lost_its_asserts_serves_a_machine_with_no_toolkit(monkeypatch, tmp_path):
    monkeypatch.setattr(debug, "_IS_CUDA_AVAILABLE", False)
    device_asserts.keep()
    monkeypatch.setenv("TILELANG_CUTEDSL_RECORD", "used")
    with pytest.warns(BackendWarning, match="recorded without its T.device_assert"):
        assert "device_assert" not in tilelang_cutedsl.compile(checked("/elsewhere")).source
    ((item, _),) = bundle.Recording(tmp_path / "used").kernels()
    assert item.key in bundle.Bundle(BUNDLE).kernels


def test_a_plain_include_keeps_its_key(write):
    assert "11111" in tilelang_cutedsl.compile(storing('#include "v.h"'), compile_flags="-Ilib").ptx
    write({"lib/v.h": "#define V 22222\n"})
    with pytest.raises(SetupError, match="not in the bundle"):
        tilelang_cutedsl.compile(storing('#include "v.h"'), compile_flags="-Ilib")


def test_a_kernel_whose_header_was_not_in_its_key_is_compiled_anew(write):
    write({"lib/v.h": "#define V 22222\n"})
    with pytest.warns(BackendWarning, match=r"which version of .*v\.h"):
        assert "22222" in tilelang_cutedsl.compile(storing('/**/ #include "v.h"'), compile_flags="-Ilib").ptx


def test_an_edited_module_is_found_by_its_old_name(write, monkeypatch, tmp_path):
    old = bundle.Bundle(BUNDLE)
    (key,) = (key for key in old.kernels if "/srv/" in old.artifact(key).source)
    monkeypatch.delenv("TILELANG_CUTEDSL_BUNDLE")
    monkeypatch.setenv("TILELANG_CUTEDSL_EDIT", "edits")
    monkeypatch.setattr(scheduling, "compile", lambda _: pytest.fail("the edit was passed over"))
    write({f"edits/checked-{key[:12]}.py": old.artifact(key).source.replace("100", "12345")})
    assert "1234" in tilelang_cutedsl.compile(checked("/srv")).ptx
    assert len(list((tmp_path / "edits").iterdir())) == 1


def test_the_winner_among_the_compilers_choices_is_asked_for_by_its_old_key(monkeypatch):
    kernel, asked = tilelang.compile(checked("/srv")), []
    monkeypatch.setattr(first_launch.tuner, "recall", lambda task: asked.append(task.code["program"]))
    monkeypatch.setattr(first_launch.cards, "holding", lambda arguments: None)
    monkeypatch.setattr(kernel, "torch_function", lambda *arguments: None)
    first_launch.FirstLaunch(kernel)(torch.zeros(32, dtype=torch.int32))
    assert asked[0] in bundle.Bundle(BUNDLE).kernels and asked[1:] == [kernel.program.key]
