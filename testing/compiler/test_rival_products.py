"""In `a * b + c * d`, the rewrites do not change which product is fused."""

import re
from collections import Counter

import pytest
from support.compiling import compilation
from support.rival_sums import KEPT, SWAPPED, kernel

from tilelang_cutedsl import emit, toolchain
from tilelang_cutedsl.artifact import PRODUCTS_FILE
from tilelang_cutedsl.toolchain import jobs
from tilelang_cutedsl.toolchain.float_mix import fuse_differently
from tilelang_cutedsl.toolchain.product_counts import ProductCounts, count_products, fare_alike
from tilelang_cutedsl.toolchain.sass import disassemble

PLAIN = "--cutedsl-no-optional"


def rounded_products(binary):
    """By the disassembler."""
    parts = disassemble(binary.cubin).split("//## File")
    return sorted(part.splitlines()[0] for part in parts if PRODUCTS_FILE in part and re.search(r"\b[FD]MUL", part))


def numbered_build(compiled):
    return toolchain.build(emit.emit_module(compiled.module, compiled.options, numbered=True))


def counts_of(compiled, binary):
    bits = {product.number: product.dtype.bits for product in compiled.facts[0].product_sums.products}
    return count_products(binary.cubin, binary.kernels[0].symbol, bits, compiled.options.sm)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_100a", "sm_120"])
@pytest.mark.parametrize(
    ("dtype", "flags"), [("float32", []), ("float32", ["--ftz=true"]), ("float64", []), ("float16", [])]
)
def test_products_are_counted_as_the_disassembler_shows_them(arch, dtype, flags):
    total = "X[0, t % 8 * 4 + i] * X[1, t % 8 * 4 + i] + X[2, t % 8 * 4 + i] * X[3, t % 8 * 4 + i]"
    lines = ("for i in T.vectorized(4):", f"    Y[t // 8, t % 8 * 4 + i] = {total}", "Y[4, t] = X[4, t] * X[5, t]")
    compiled = compilation(kernel(*lines, dtype=dtype), arch, compile_flags=flags)
    binary = numbered_build(compiled)
    shown, pattern = Counter(), r"\bH(?:MUL|FMA)2" if dtype == "float16" else r"\b[FD]MUL"
    for part in disassemble(binary.cubin).split("//## File")[1:]:
        if number := re.match(rf' "[^"]*{PRODUCTS_FILE}", line (\d+)', part):
            shown[int(number[1])] += len(re.findall(pattern, part)) + part.count("FMUL2")
    assert shown.total() >= 3 if dtype == "float16" else shown.total() == 5  # Halves may share an instruction.
    assert counts_of(compiled, binary).rounded == +shown


def test_a_product_with_no_number_is_counted_too():
    compiled = compilation(kernel("Y[0, t] = X[0, t] * X[1, t]"))
    assert counts_of(compiled, compiled.artifact().binary)[:2] == ({}, 1)


def counts(left, right, unknown=0, fused=8, halves=()):
    return ProductCounts(+Counter({1: left, 2: right}), unknown, fused, frozenset(halves))


@pytest.mark.parametrize(
    ("one", "other", "is_alike"),
    [
        (counts(0, 8), counts(8, 0), False),
        (counts(0, 8), counts(1, 7), False),
        (counts(2, 6), counts(3, 5), False),
        (counts(0, 8), counts(0, 2), False),
        (counts(0, 8), counts(0, 2, fused=2), True),
        (counts(0, 8), counts(0, 7, unknown=1), True),
        (counts(0, 8), counts(0, 0), True),
        (counts(0, 8), counts(0, 0, unknown=8), False),
        (counts(0, 8, halves=(1, 2)), counts(0, 5, halves=(1, 2)), True),
        (counts(0, 8, halves=(1, 2)), counts(4, 0, halves=(1, 2)), False),
    ],
)
def test_which_counts_mean_a_swap(one, other, is_alike):
    rivals, copies = frozenset({1, 2}), {1: 1, 2: 1}
    assert fare_alike(rivals, one, other, copies) == fare_alike(rivals, other, one, copies) == is_alike


def test_a_pass_may_copy_a_sum():
    assert fare_alike(frozenset({1, 2}), counts(2, 14), counts(1, 7), {1: 2, 2: 2})
    assert not fare_alike(frozenset({1, 2}), counts(4, 12), counts(1, 7), {1: 2, 2: 2})


@pytest.mark.parametrize("name", SWAPPED)
@pytest.mark.parametrize("flags", [[], ["-lineinfo"]])
def test_rewrites_that_swap_the_products_are_undone(name, flags):
    on, off = (compilation(SWAPPED[name](), compile_flags=[*flags, *more]) for more in ([], [PLAIN]))
    unchecked, plain = numbered_build(on), numbered_build(off)
    assert not fuse_differently(unchecked, plain), "the totals would have shown it"
    assert on.artifact().source == on.source
    assert rounded_products(numbered_build(on)) == rounded_products(plain) != rounded_products(unchecked)
    assert any("sum of two products" in remark.message for remark in on.passes.remarks if remark.outcome == "undone")


def test_aliasing_is_undone_first_and_then_alone():
    compiled = compilation(SWAPPED["float32"]())
    compiled.artifact()
    assert [remark.name for remark in compiled.passes.remarks if remark.outcome == "undone"] == ["aliasing"]
    assert "dependent-launch" in [each.name for each in compiled.passes.applied]


def test_rewrites_that_cannot_be_checked_are_undone(monkeypatch):
    monkeypatch.setattr(jobs, "try_to_build", lambda *_: None)
    compiled = compilation(KEPT["alone"]())
    assert compiled.artifact().source == compilation(KEPT["alone"](), compile_flags=PLAIN).source
    assert not compiled.passes.applied


@pytest.mark.parametrize("name", KEPT)
def test_others_stay(name):
    compiled = compilation(KEPT[name]())
    artifact = compiled.artifact()
    assert compiled.facts[0].product_sums.rivals
    assert "aliasing" in [each.name for each in compiled.passes.applied]
    assert PRODUCTS_FILE.encode() not in artifact.binary.cubin and "numbered" not in artifact.source


@pytest.mark.parametrize(
    ("line", "count"), [("Y[0, t] = X[0, t] * X[1, t] + X[2, t]", 0), ("Y[0, t] = X[0, t] * 3 + X[2, t] * 5", 2)]
)
def test_only_such_sums_cost_more_builds(line, count, monkeypatch):
    sources, build = [], jobs.try_to_build
    monkeypatch.setattr(jobs, "try_to_build", lambda source, stop: sources.append(source) or build(source, stop))
    compilation(kernel(line)).artifact()
    assert len(sources) == count


def test_16_bit_products_are_rivals_too():
    half = "T.if_then_else(t < 16, -X[0, t + 16], X[0, t - 16])"
    func = kernel(f"Y[0, t] = X[0, t] * X[1, t] + {half} * X[2, t]", dtype="float16")
    on, off = (compilation(func, compile_flags=flags) for flags in ([], [PLAIN]))
    unchecked = counts_of(on, numbered_build(on))
    on.artifact()
    assert counts_of(on, numbered_build(on)) == counts_of(off, numbered_build(off)) != unchecked
