"""Random kernels give the same bits with the optional passes on and off."""

import re
from collections import Counter

import pytest
from support.lockstep import BrokenError

from fuzz.trials import Trial
from fuzz.writer import write
from tilelang_cutedsl.analysis.effects import EffectAnalysis
from tilelang_cutedsl.passes import pipeline
from tilelang_cutedsl.passes.optimize.launch import block_packing
from tilelang_cutedsl.toolchain.sass import disassemble

SEEDS = range(48)
OUT_OF_REACH = {"two-blocks", "stage-counters", "uniform-descriptors", "delayed-products", "block-order", "whole-words"}
OUT_OF_REACH |= {"occupancy", "gathered-halves"}
"""The writer has no tensor-core ops, bfloat16 or 4-bit types, and ptxas does not run. `testing/gpu` covers these."""
SUMS_IN_SHORT_BRANCHES = (703, 711, 1210)
"""Seeds that get other FMAs if their branches become selects. The interpreter never fuses, so it cannot see that."""
PARTED_SUMS = (702, 771, 1020, 1080, 1494, 2320, 3138, 3944, 5292, 5380)
"""Seeds whose FMAs the other rewrites move, through a branch, a division's slow path or the stack."""
MOVED_BY_ALIASING_ALONE = (1494, 2320)
"""Those of them that keep their other rewrites."""
RIVAL_PRODUCTS = (261, 401, 1017, 2641, 4085)
"""Seeds whose rewrites make LLVM or ptxas fuse the other product of a sum. In 261 and 2641, it loses its line."""


def small_trials(monkeypatch):
    monkeypatch.setattr(block_packing, "_FEWEST_BLOCKS", 4)
    return (Trial(seed, most_rows=7) for seed in SEEDS)


def test_on_small_grids(monkeypatch):
    applied = set()
    for trial in small_trials(monkeypatch):
        assert not trial.on_cpu()
        applied.update(each.name for each in trial.on.passes.applied)
    assert applied >= {each.name for each in pipeline.AFTER_LOWERING if each.is_optional} - OUT_OF_REACH


def test_on_a_grid_and_offsets_that_pass_32_bits():
    def is_wanted(program):
        return "rows * scale" in program.source and "Spread[" in program.source and program.rows > 4096

    trials = (Trial(seed) for seed in range(1000) if is_wanted(write(seed)))
    assert not next(trial for trial in trials if trial.on.module.host is not trial.on.as_read.host).on_cpu()


@pytest.mark.parametrize(("question", "lie"), [("is_constant", True), ("may_be_shared_between_threads", False)])
def test_a_wrong_analysis_is_found(question, lie, monkeypatch):
    monkeypatch.setattr(EffectAnalysis, question, lambda *_: lie)

    def fails(trial):
        try:
            return trial.on_cpu()
        except BrokenError:
            return True

    assert any(map(fails, small_trials(monkeypatch)))


@pytest.mark.parametrize("seed", [*SUMS_IN_SHORT_BRANCHES, *PARTED_SUMS])
def test_the_same_products_are_fused(seed):
    trial = Trial(seed)
    on, off = (disassemble(each.artifact().binary.cubin) for each in (trial.on, trial.off))
    assert Counter(re.findall("FFMA|FMUL", on)) == Counter(re.findall("FFMA|FMUL", off)) != Counter()
    undone = [remark.name for remark in trial.on.passes.remarks if remark.outcome == "undone"]
    assert bool(undone) == (seed in PARTED_SUMS)
    assert (undone == ["aliasing"]) == (seed in MOVED_BY_ALIASING_ALONE)
    is_plain = seed in PARTED_SUMS and seed not in MOVED_BY_ALIASING_ALONE
    assert bool(trial.on.passes.applied) != is_plain
    assert (trial.on.source == trial.off.source) == is_plain


@pytest.mark.parametrize("seed", RIVAL_PRODUCTS)
def test_a_swap_of_two_products_is_found(seed):
    compiled = Trial(seed).on
    compiled.artifact()
    assert any("sum of two products" in remark.message for remark in compiled.passes.remarks)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", [*range(16), *SUMS_IN_SHORT_BRANCHES, *PARTED_SUMS, *RIVAL_PRODUCTS])
def test_on_the_gpu(seed):
    assert not Trial(seed).on_gpu()
