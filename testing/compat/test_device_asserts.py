"""`T.device_assert` gives one kernel, with or without a toolkit and wherever the source lies."""

import pytest
from settings.settings_kernels import checked
from support.releases import is_before, since
from tilelang import tvm
from tilelang.cuda import debug

import tilelang_cutedsl
from tilelang_cutedsl.compat.tilelang import device_asserts
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.options import CompileOptions


def printed(func):
    return func.script(show_meta=True).replace("\\", "")


@pytest.fixture
def define(monkeypatch):
    def define(folder, has_toolkit, is_on=True):
        monkeypatch.setattr(debug, "_IS_CUDA_AVAILABLE", has_toolkit)
        if is_on:
            device_asserts.keep()
        return checked(folder)

    return define


@since("0.1.13", "folders in its messages")
def test_tilelang_drops_asserts_with_no_toolkit_and_puts_paths_in_them(define):
    kept, dropped = (define("/srv", has_toolkit, is_on=False) for has_toolkit in (True, False))
    assert "  at /srv/model.py:12 in checked" in printed(kept) and "assert" not in dropped.script()
    assert device_asserts.without_asserts(kept).script() == dropped.script()


def test_the_key_and_the_kernel_are_the_same_everywhere(define, monkeypatch, caplog):
    monkeypatch.setenv("TILELANG_DISABLE_CACHE", "1")
    funcs = define("/build host", has_toolkit=False), define("/srv/gpu:0", has_toolkit=True)
    assert len({Program(func, CompileOptions("sm_90a")).key for func in funcs}) == 1
    first, second = (tilelang_cutedsl.compile(func, arch="sm_90a") for func in funcs)
    assert (first.source, first.cubin) == (second.source, second.cubin)
    assert first.source.count("tl.device_assert(") == 3 and r"too large\n  at model.py:" in first.source
    assert ("/srv/gpu:0/model.py" in printed(funcs[1]) or is_before("0.1.13")) and not caplog.records


def test_a_kernel_for_another_device_still_drops_them(define):
    with tvm.target.Target("c"):
        assert "assert" not in define("/srv", has_toolkit=False).script()


def test_compiling_with_the_backend_off_warns_of_dropped_asserts(define):
    with pytest.warns(tilelang_cutedsl.BackendWarning, match=r"left T\.device_assert out of `checked`"):
        tilelang_cutedsl.compile(define("/srv", has_toolkit=False, is_on=False), arch="sm_90a")
