"""A kernel may start early only if its machine code waits before it touches memory."""

import re
import struct

import pytest
import tilelang.language as T
from support.compiling import compilation

from tilelang_cutedsl.toolchain import first_wait
from tilelang_cutedsl.toolchain.cubin import machine_code
from tilelang_cutedsl.toolchain.sass import disassemble

WAIT = "    tl.pdl_wait()\n"


def doubled(own_wait=False):
    rows = T.dynamic("rows")

    @T.prim_func
    def doubled(X: T.Tensor((rows, 256), "float32"), Y: T.Tensor((rows, 256), "float32")):
        with T.Kernel(rows, threads=256) as row:
            if own_wait:
                T.pdl_sync()
            Y[row, T.get_thread_binding()] = X[row, T.get_thread_binding()] * 2

    return doubled


def shifted():
    """It computes with its parameters, its indices and its data, so that it has many kinds of integer instruction."""

    @T.prim_func
    def shifted(X: T.Tensor((64, 256), "int32"), Y: T.Tensor((64, 256), "int8"), n: T.int32, m: T.int32):
        with T.Kernel(64, threads=256) as row:
            t = T.get_thread_binding()
            x = X[(row ^ n) >> m & 63, t]
            if x > t + 9:
                Y[row, t] = T.cast(x >> t ^ n, "int8") // T.cast(x >> 9 | 1, "int8")

    return shifted


def is_flagged(artifact):
    (kernel,) = artifact.plan["kernels"]
    return kernel["waits_first"]


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a", "sm_120a"])
def test_the_wait_comes_before_read_only_loads(arch):
    artifact = compilation(doubled(), arch).artifact()
    assert is_flagged(artifact) and "ld.global.nc" in artifact.binary.ptx
    names = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?\w+\s+)?(\w+)", disassemble(artifact.binary.cubin))
    assert names.index("ACQBULK") < names.index("LDG")


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a", "sm_120a"])
def test_the_listed_codes_are_what_the_disassembler_calls_them(arch):
    binary = compilation(shifted(), arch).artifact().binary
    names = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?\w+\s+)?(\w+)", disassemble(binary.cubin))
    starts = struct.iter_unpack("<H14x", machine_code(binary.cubin, binary.kernels[0].symbol))
    found = {(name, start & 0xFFF) for name, (start,) in zip(names, starts, strict=True)}
    listed = {(name, code) for name, codes in first_wait.HARMLESS.items() for code in codes}
    assert len(found & listed) >= 10
    assert {code for _, code in found - listed}.isdisjoint(code for _, code in listed)


@pytest.mark.parametrize(("arch", "flags"), [("sm_80", []), ("sm_90a", ["--cutedsl-no-dependent-launch"])])
def test_a_kernel_with_no_wait_is_launched_as_usual(arch, flags):
    assert not is_flagged(compilation(doubled(), arch, compile_flags=flags).artifact())


@pytest.mark.parametrize("edit", ["removed", "moved to the end", "in one thread"])
def test_so_is_an_edited_module_that_no_longer_waits_first(edit):
    compiled = compilation(doubled())
    before, _, after = compiled.source.partition(WAIT)
    body, blank, rest = after.partition("\n\n")
    edits = {
        "removed": body,
        "moved to the end": f"{body}\n{WAIT}",
        "in one thread": f"    if rows > 7:\n    {WAIT}{body}",
    }
    source = before + edits[edit] + blank + rest
    assert not is_flagged(compiled.finish(source, compiled.build(source), compiled.plan))


def test_a_kernels_own_leading_wait_keeps_read_only_loads_and_is_checked_too():
    compiled = compilation(doubled(own_wait=True))
    artifact = compiled.artifact()
    assert "ld.global.nc" in artifact.binary.ptx and artifact.plan["kernels"][0]["dependent"]
    source = compiled.source.replace(WAIT, "")
    assert not compiled.finish(source, compiled.build(source), compiled.plan).plan["kernels"][0]["dependent"]
