"""Grouped divisions keep their values and the FMAs around them. `testing/gpu` runs the card's own reciprocal."""

import re

import numpy as np
import pytest
from support import quotient_shapes as shapes
from support.compiling import built, compilation, emitted, run_on_cpu
from support.operations import differing

from tilelang_cutedsl.toolchain import float_mix


@pytest.mark.parametrize("form", shapes.FORMS)
def test_values(form):
    a, b = map(np.concatenate, zip(*(case() for case in shapes.CASES), strict=True))
    func, got = shapes.dividing(form), np.empty_like(a)
    assert "tl.quotients" in emitted(func, compile_flags=shapes.EVERYWHERE)
    run_on_cpu(func, a, b, got, compile_flags=shapes.EVERYWHERE)
    assert not differing(got, shapes.answer(form, a, b)).any()


def test_the_hard_cases_are_hard():
    a, b = shapes.nearest_to_ties()
    assert differing(a * (1 / b), a / b).mean() > 0.4
    exact, rounded = a.astype(np.float64) / b, a / b
    assert (abs(exact - rounded) / np.spacing(rounded) > 0.4999).all()


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_120"])
def test_lanes_with_one_divisor_share_its_reciprocal_and_one_branch(arch):
    ptx = built(shapes.dividing("a[i] / b[0]"), arch).ptx
    assert [len(re.findall(each, ptx)) for each in ("rcp.approx", "bra usual", "div.rn")] == [1, 1, shapes.LANES]


@pytest.mark.parametrize("flags", ["--use_fast_math", "--ftz=true", "--prec-div=false"])
def test_other_kinds_of_division_are_left_alone(flags):
    assert "tl.quotients" not in emitted(shapes.dividing("a[i] / b[0]"), compile_flags=flags)


def test_a_divisor_that_only_llvm_finds_constant_still_becomes_a_factor():
    func = shapes.kernel("b[0] = 4", "for i in T.unroll(8):", "    a[i] = a[i] / b[0] + b[1]")
    assert "tl.quotients" in emitted(func)
    binary = built(func)
    assert float_mix.operations(binary.cubin, binary.kernels[0].symbol) == {"FFMA": shapes.LANES}


def compiled_with_the_same_sums(func):
    on, off = (compilation(func, compile_flags=flags) for flags in (shapes.EVERYWHERE, "--cutedsl-no-optional"))
    binaries = on.artifact().binary, off.artifact().binary
    counts = [float_mix.operations(each.cubin, each.kernels[0].symbol) for each in binaries]
    assert [counts[0][name] - counts[1][name] for name in ("FFMA", "FMUL", "FADD")] == [0, 0, 0]
    assert "aliasing" in [each.name for each in on.passes.applied]
    return {remark.outcome for remark in on.passes.remarks if remark.name == "quotients"}


@pytest.mark.parametrize("form", ["a[i] / (1 + T.exp(-b[i]))", "a[i] / b[0] * b[1] + b[2]"])
def test_the_sums_before_and_after_keep_their_fmas(form):
    assert compiled_with_the_same_sums(shapes.dividing(form)) == {"applied"}


def test_a_product_is_followed_through_casts_that_llvm_folds():
    product = 'T.cast(T.cast(b[i] * b[1], "float64"), "float32")'
    func = shapes.kernel("for i in T.unroll(8):", f"    x = {product}", "    a[i] = x - T.max(a[i] / b[0], 0)")
    assert "applied" not in compiled_with_the_same_sums(func)


def test_a_group_that_changes_the_arithmetic_is_undone_alone():
    """The last lane's result is never used, so only the group would compute it."""
    func = shapes.kernel("for i in T.unroll(8):", "    a[i] = (a[i] * b[i] + 1) / b[0]", "a[7] = 0")
    assert compiled_with_the_same_sums(func) == {"undone"}
