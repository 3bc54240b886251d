"""`compile_flags` and architectures, as users type them."""

import re
from pathlib import Path

import pytest
from integration.plugin_kernels import scale

import tilelang_cutedsl
from tilelang_cutedsl import options
from tilelang_cutedsl.emit.flags import resolve_settings

pytestmark = pytest.mark.filterwarnings("error::tilelang_cutedsl.BackendWarning")


def settings(*flags, **pass_configs):
    return resolve_settings(options.CompileOptions.create("sm_90a", pass_configs, flags))


@pytest.mark.parametrize(
    ("flags", "field", "value"),
    [
        ("--ftz=true --ftz=false --ftz=true", "flush_subnormals", True),
        ("-fmad false --fmad=true -fmad=False", "fuse_multiply_add", False),
        ("--prec-div=true -use_fast_math", "precise_division", True),
        ("--use_fast_math --prec-div=true", "precise_sqrt", False),
        ("-Xptxas -O1 --ptxas-options=-O3,-v -Xptxas=-O1", "ptxas_options", ("-O1", "-O3", "-O1")),
        ("-maxrregcount 64", "ptxas_options", ("--maxrregcount=64",)),
        ("-O3 -O2 -std c++17 --optimize=3 -Werror all-warnings -ccbin g++ --generate-line-info", "line_info", True),
    ],
)
def test_the_last_of_repeated_flags_wins(flags, field, value):
    assert getattr(settings(flags), field) == value


def test_the_last_register_limit_reaches_ptxas():
    kernel = tilelang_cutedsl.compile(scale(), compile_flags=[f"--maxrregcount={n}" for n in (32, 64, 32)])
    assert re.findall(rb"-maxrregcount[ =](\d+)", kernel.cubin)[-1] == b"32"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-DX=1", "-UX", "-DX=1"], ["-DX=1", "-UX", "-DX=1"]),
        (["--define-macro", "X=1", "--undefine-macro=Y", "-D=Z", "-D", "W"], ["-DX=1", "-UY", "-DZ", "-DW"]),
        (["-DX=1,Y=2"], ["-DX=1", "-DY=2"]),
        (["-DADD(a,b)=a+b", "-DL=1,2", r"'-DT=a\,b'"], ["-DADD(a,b)=a+b", "-DL=1,2", "-DT=a,b"]),
        (["""'-DS="a,b=c"'"""], ['-DS="a,b=c"']),
        (["-Xcompiler", "-fPIC,-DX=3"], ["-DX=3"]),
        (["-isystem /s", "-I/a,/b/", "--include-path /c", "-I=/d"], ["-I/a", "-I/b", "-I/c", "-I/d", "-I/s"]),
        (["-I/s", "-I/a", "--system-include=/s", "-isystem/t"], ["-I/a", "-I/s", "-I/t"]),
        (["-I", Path("/my folder"), "-I~/x"], ["-I/my folder", f"-I{Path.home()}/x"]),
        (["-include a.h", "--pre-include=b.h,c.h"], [f"--pre-include={name}.h" for name in "abc"]),
    ],
    ids=str,
)
def test_the_preprocessors_flags_in_each_spelling(flags, words):
    assert list(settings(*flags).preprocessor_flags) == words


@pytest.mark.parametrize(
    "flag",
    [
        "--ftz=maybe",
        "--fmad",
        "--use_fast_math=false",
        "--maxrregcount=lots",
        "-I",
        "-include -O3",
        "-D",
        "-D3=x",
        "-DNAME=it's",
    ],
)
def test_a_flag_that_cannot_be_read_is_named(flag):
    with pytest.raises(tilelang_cutedsl.CompileError, match=re.escape(repr(flag))):
        tilelang_cutedsl.compile(scale(), compile_flags=[flag])


def test_a_forced_include_that_is_missing_is_named():
    with pytest.warns(tilelang_cutedsl.BackendWarning, match="no file /no/such.h"):
        settings("-include /no/such.h")


@pytest.mark.parametrize(("arch", "named"), [("sm_99", "sm_99a"), ("sm_80a", "sm_80a"), ("H100", "H100"), (90, "90")])
def test_a_card_that_does_not_exist_is_named(arch, named, monkeypatch):
    with pytest.raises(tilelang_cutedsl.CompileError, match=named):
        tilelang_cutedsl.compile(scale(), arch=arch)
    monkeypatch.setenv("TILELANG_CUTEDSL_ARCH", str(arch))
    with pytest.raises(tilelang_cutedsl.Error, match=f"(?=.*{named})(?=.*TILELANG_CUTEDSL_ARCH)"):
        tilelang_cutedsl.compile(scale())


def test_the_known_cards_are_cutedsls():
    from cutlass.base_dsl.enums import Arch

    assert {options.normalize_arch(arch.name) for arch in Arch} == set(options.ARCHS)


def test_a_gpu_that_is_not_there_is_named(monkeypatch):
    import torch

    from tilelang_cutedsl.autotune.measure import card

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(tilelang_cutedsl.SetupError, match="no GPU 2 to tune on; torch sees 2"):
        card.find(2)
