"""In `a * b + c * d`, the rewrites do not change which product is fused."""

import re
from collections import Counter

import pytest
from support.compiling import compilation
from support.rival_sums import KEPT, SWAPPED, kernel

from tilelang_cutedsl import emit, toolchain
from tilelang_cutedsl.artifact import PRODUCTS_FILE
from tilelang_cutedsl.toolchain.cubin import machine_code
from tilelang_cutedsl.toolchain.float_mix import fuse_differently
from tilelang_cutedsl.toolchain.product_counts import UNKNOWN, multiplications
from tilelang_cutedsl.toolchain.sass import disassemble

PLAIN = "--cutedsl-no-optional"


def code_of(binary):
    return [machine_code(binary.cubin, each.symbol) for each in binary.kernels]


def numbered_build(compiled):
    return toolchain.build(emit.emit_module(compiled.module, compiled.options, numbered=True))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_120"])
@pytest.mark.parametrize(("dtype", "flags"), [("float32", []), ("float32", ["--ftz=true"]), ("float64", [])])
def test_products_are_counted_as_the_disassembler_shows_them(arch, dtype, flags):
    lines = (
        "for i in T.unroll(3):",
        "    Y[i, t] = X[i, t] * X[3, t] + X[i + 4, t] * X[7, t]",
        "Y[3, t] = X[0, t] * 3",
    )
    compiled = compilation(kernel(*lines, dtype=dtype), arch, compile_flags=flags)
    binary = numbered_build(compiled)
    shown = Counter()
    for part in disassemble(binary.cubin).split("//## File")[1:]:
        if number := re.match(rf' "[^"]*{PRODUCTS_FILE}", line (\d+)', part):
            shown[int(number[1])] += len(re.findall(r"\b[FD]MUL\b", part))
    assert shown.total() == 4
    assert +multiplications(binary.cubin, binary.kernels[0].symbol, compiled.facts[0].product_sums.numbers) == +shown


def test_a_product_with_no_number_is_counted_too():
    compiled = compilation(kernel("Y[0, t] = X[0, t] * X[1, t]"))
    binary = compiled.artifact().binary
    assert multiplications(binary.cubin, binary.kernels[0].symbol, {1}) == {UNKNOWN: 1}


@pytest.mark.parametrize("name", SWAPPED)
@pytest.mark.parametrize("flags", [[], ["-lineinfo"]])
def test_rewrites_that_swap_the_products_are_undone(name, flags):
    on, off = (compilation(SWAPPED[name](), compile_flags=[*flags, *more]) for more in ([], [PLAIN]))
    unchecked, plain = toolchain.build(on.source), off.artifact().binary
    assert not fuse_differently(unchecked, plain), "the totals would have shown it"
    assert code_of(on.artifact().binary) == code_of(plain) != code_of(unchecked)
    assert any("sum of two products" in remark.message for remark in on.passes.remarks if remark.outcome == "undone")


@pytest.mark.parametrize("name", KEPT)
def test_others_stay(name):
    compiled = compilation(KEPT[name]())
    artifact = compiled.artifact()
    assert compiled.facts[0].product_sums.contested
    assert "aliasing" in [each.name for each in compiled.passes.applied]
    assert PRODUCTS_FILE.encode() not in artifact.binary.cubin and "numbered" not in artifact.source


@pytest.mark.parametrize(
    ("line", "count"), [("Y[0, t] = X[0, t] * X[1, t] + X[2, t]", 1), ("Y[0, t] = X[0, t] * 3 + X[2, t] * 5", 3)]
)
def test_only_such_sums_cost_more_builds(line, count, monkeypatch):
    sources, build = [], toolchain.build
    monkeypatch.setattr(toolchain, "build", lambda source: sources.append(source) or build(source))
    compilation(kernel(line)).artifact()
    assert len(sources) == count
