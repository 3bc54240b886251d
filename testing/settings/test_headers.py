"""No header can change, or appear, without the kernel following it."""

import os

import pytest
import tilelang
from settings.settings_kernels import storing

import tilelang_cutedsl
from tilelang_cutedsl.cli import main
from tilelang_cutedsl.driver import scheduling
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.support import includes

STRING = "#define TEXT(x) #x\n#define STRING(x) TEXT(x)\n"
WAYS_TO_INCLUDE = {
    "after a comment": ('/* a\nb */ #include "v.h"', []),
    "comment inside": ("# /**/ include /**/ <v.h>", []),
    "after a string that looks like a comment": ('auto s = "/*"; int n = 1\'000;\n/**/#include "v.h" // */', []),
    "continued line": ('#inc\\\nlude \\\n"v.h"', []),
    "digraph": ('%:include "v.h"', []),
    "next": ("#include <next.h>", ["-Ifirst"]),
    "macro": ('#define NAME "v.h"\n#define ALIAS NAME\n#include ALIAS', []),
    "macro of a flag": ("#include NAME", ["-DNAME=<v.h>"]),
    "string of a flag": (f"{STRING}#include STRING(STEM.h)", ["-DSTEM=v"]),
    "pasted": (f"{STRING}#define JOIN(a, b) a##b\n#include STRING(JOIN(l, ib)/v.h)", ["-I."]),
    "macro of a later header": ('#include "late.h"', ["-Ifirst"]),
    "behind a byte-order mark": ('#include "marked.h"', ["-Ifirst"]),
    "forced": ("", ["-include", "v.h"]),
    "forced by path": ("", ["--pre-include=lib/v.h"]),
}
OTHER_FILES = {
    "first/next.h": "#include_next <v.h>",
    "first/late.h": '#include "name.h"\n#include NAME',
    "first/name.h": '#define NAME "v.h"',
    "first/marked.h": '#include "../lib/v.h"\r'.encode("utf-8-sig"),
}


def key(source, flags):
    return Program(storing(source), CompileOptions.create("sm_90a", None, flags)).key


def ptx(source, *flags):
    return tilelang.compile(storing(source), compile_flags=list(flags)).adapter.kernel.ptx


@pytest.fixture
def compiles(monkeypatch):
    programs, compile = [], scheduling.compile
    monkeypatch.setattr(scheduling, "compile", lambda program: programs.append(program) or compile(program))
    return programs


@pytest.mark.parametrize("way", WAYS_TO_INCLUDE)
def test_the_key_follows_a_header_however_it_is_reached(way, write):
    source, flags = WAYS_TO_INCLUDE[way]
    keys = []
    for value in (11111, 22222, 11111):
        write({**OTHER_FILES, "lib/v.h": f"#define V {value}"})
        keys.append(key(source, [*flags, "--include-path", "lib"]))
    assert keys[0] == keys[2] != keys[1]
    assert "11111" in ptx(source, *flags, "--include-path", "lib")


@pytest.mark.parametrize(
    "source",
    ['#if __has_include("v.h")\n#endif', '#define N "v.h"\n#if 0 || __has_include(N)\n#endif', '/**/#include "v.h"'],
)
def test_a_file_that_appears_changes_the_key(source, write):
    write({"last/v.h": ""})
    before = key(source, ["-Ifirst", "-isystem last"])
    write({"first/v.h": ""})
    assert key(source, ["-Ifirst", "-isystem last"]) != before


def test_headers_that_include_each_other_and_macros_that_multiply_end(write):
    chain = "".join(f"#define M{i} M{i + 1} M{i + 1}\n#define M{i} F(M{i + 1})\n" for i in range(40))
    write({"a.h": '#include "./b.h"', "b.h": f'#include "./a.h"\n#define F(x) x F(x)\n{chain}#include M0'})
    found = includes.find_headers('#include "a.h"', includes.Preprocessor(folders=(os.getcwd(),)))
    assert {os.path.basename(header.path) for header in found} == {"a.h", "b.h"}


def test_a_file_that_only_the_compiler_finds_is_checked_on_each_hit(write, compiles, monkeypatch):
    source = "#define TEXT(x) #x\n#define STRING(x) TEXT(x)\n#include STRING(__CUDA_ARCH__.h)"
    monkeypatch.setenv("TILELANG_CUTEDSL_RECORD", "used")
    write({"lib/900.h": "#define V 11111"})
    assert "11111" in ptx(source, "-Ilib")
    assert main(["bundle", "pack", "-o", "a.bundle", "used"]) == 0
    monkeypatch.delenv("TILELANG_CUTEDSL_RECORD")
    assert "11111" in ptx(source, "-Ilib") and len(compiles) == 1
    write({"lib/900.h": "#define V 22222"})
    assert "22222" in ptx(source, "-Ilib")

    monkeypatch.setenv("TILELANG_CUTEDSL_BUNDLE", "a.bundle")
    monkeypatch.setenv("TILELANG_CUTEDSL_STRICT", "1")
    with pytest.raises(tilelang_cutedsl.SetupError, match=r"900\.h now has it, is not in the bundle"):
        ptx(source, "-Ilib")
    write({"lib/900.h": "#define V 11111"})
    assert "11111" in ptx(source, "-Ilib") and len(compiles) == 2


def test_a_header_that_changes_during_the_compile_leaves_no_stale_entry(write, monkeypatch):
    write({"v.h": "#define V 11111"})
    compile = scheduling.compile
    with monkeypatch.context() as racing:
        racing.setattr(scheduling, "compile", lambda program: write({"v.h": "#define V 22222"}) or compile(program))
        assert "22222" in ptx('#include "v.h"', "-I.")
    write({"v.h": "#define V 11111"})
    assert "11111" in ptx('#include "v.h"', "-I.")


def test_a_bundle_serves_the_same_headers_in_another_folder(write, tmp_path, monkeypatch, compiles):
    write({"build/lib/v.h": "#define V 11111", "serve/lib/v.h": "#define V 11111"})
    monkeypatch.setenv("TILELANG_CUTEDSL_RECORD", str(tmp_path / "used"))
    monkeypatch.chdir("build")
    ptx("", "-include lib/v.h")
    assert main(["bundle", "pack", "-o", str(tmp_path / "a.bundle"), str(tmp_path / "used")]) == 0
    write({"build/lib/v.h": "#define V 22222"})
    monkeypatch.chdir("../serve")
    monkeypatch.setenv("TILELANG_CUTEDSL_BUNDLE", "../a.bundle")
    monkeypatch.setenv("TILELANG_CUTEDSL_STRICT", "1")
    assert "11111" in ptx("", "-include lib/v.h") and len(compiles) == 1


def test_headers_as_editors_save_them(write, tmp_path):
    write(
        {
            "lib/bom.h": '#pragma once\r\n#include "sub/mac.h"\r\nconstexpr int A = 10000;'.encode("utf-8-sig"),
            "lib/sub/mac.h": b"// caf\xe9\rconstexpr int B = 1111;\r",
            "lib/bad.h": "\nint broken = ;".encode("utf-8-sig"),
        }
    )
    source = f'\ufeff#include "{tmp_path}/lib/bom.h"\n#include <bom.h>\n#define V (A + B)'
    assert "11111" in ptx(source, "-Ilib")
