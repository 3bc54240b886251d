"""The start-up hook, in new interpreters. Each one that imports TileLang costs seconds, so each checks a lot."""

import shutil

import pytest
from integration.plugin_support import HOOK_FOLDER, ROOT, python


@pytest.fixture
def run(tmp_path):
    """Runs code after Python has processed the hook's .pth file, whether or not the package is installed."""
    site = shutil.copytree(HOOK_FOLDER, tmp_path / "site")
    prelude = f"import site, sys; site.addsitedir({str(site)!r}); sys.path.append({str(ROOT / 'testing')!r})\n"
    return lambda code, **settings: python("-c", prelude + code, cwd=tmp_path, **settings)


def test_start_up_imports_nothing_even_with_the_variable(run):
    code = (
        "import importlib.util; assert importlib.util.find_spec('tilelang').origin\n"
        "assert not {'tilelang_cutedsl', 'tilelang', 'torch', 'cutlass'} & set(sys.modules)\n"
        "import tilelang_cutedsl\n"
        "assert not {'tilelang', 'torch', 'cutlass'} & set(sys.modules)"
    )
    run(code, TILELANG_TARGET="cutedsl")


def test_without_the_variable_tilelang_is_stock_until_enable(run):
    code = """
import os, tilelang
from integration.plugin_kernels import scale
stock = tilelang.JITKernel.__init__
assert "tilelang_cutedsl" not in sys.modules

import tilelang_cutedsl
assert tilelang_cutedsl.compile(scale(), arch="sm_90a").cubin
assert tilelang.JITKernel.__init__ is stock and "TILELANG_TARGET" not in os.environ

from tilelang import compile
tilelang_cutedsl.enable()
tilelang_cutedsl.enable()
assert type(compile(scale())).__module__.startswith("tilelang_cutedsl.")
assert os.environ["TILELANG_TARGET"] == "cutedsl"
"""
    run(code, TILELANG_TARGET=None, TILELANG_DEFAULT_TARGET="cutedsl")


def test_the_variable_is_enough_and_a_warm_run_starts_no_compiler(run, tmp_path):
    code = """
import os, psutil
os.environ["TILELANG_TARGET"] = " CuTeDSL "
import tilelang
from integration.plugin_kernels import scale
if os.environ["OTHERS_FIRST"]:
    tilelang.compile(scale(3.0))
kernel = tilelang.compile(scale())
assert type(kernel).__module__.startswith("tilelang_cutedsl.")
assert "cutlass" not in sys.modules
print(kernel.program.key, bool(psutil.Process().children()))
"""
    settings = {"TILELANG_TARGET": None, "TILELANG_CACHE_DIR": str(tmp_path / "cache")}
    runs = [run(code, OTHERS_FIRST=first, **settings).stdout.split() for first in ("1", "", "")]
    keys, had_workers = zip(*runs, strict=True)
    assert len(set(keys)) == 1
    assert (had_workers[0], had_workers[2]) == ("True", "False")


def test_one_of_our_own_modules_may_be_what_imports_tilelang(run):
    """The hook then runs while that module is half imported. The forks share one import of torch."""
    code = """
import importlib, torch
from integration.plugin_support import fork, wait

def start_from(module):
    importlib.import_module(f"tilelang_cutedsl.{module}")
    from tilelang_cutedsl.startup import switch
    assert switch._is_on

for module in ("compat.tvm", "compat.tilelang.tuner", "autotune.entry.decorator"):
    assert wait(fork(start_from, module)) == 0, module
"""
    run(code, TILELANG_TARGET="cutedsl", TILELANG_CUTEDSL_BUNDLE="with one, no workers start")


def test_an_unsupported_tilelang_says_what_to_install(run, tmp_path):
    (tmp_path / "tilelang").mkdir()
    (tmp_path / "tilelang" / "__init__.py").write_text("__version__ = '0.1.9'")
    result = run("import tilelang", check=False, TILELANG_TARGET="cutedsl")
    assert "tilelang 0.1.9 is installed. Run: pip install tilelang==0.1." in result.stderr
