"""Loads start as early as the program allows, and no earlier."""

import re

import numpy as np
import pytest
from support import load_shapes as shapes
from support.compiling import built, emitted, run_on_cpu

from tilelang_cutedsl.toolchain.sass import disassemble


def listing(func, pass_configs=None, compile_flags=None):
    return disassemble(built(func, pass_configs=pass_configs, compile_flags=compile_flags).cubin)


@pytest.mark.parametrize("name", shapes.STEPS)
def test_moved_loads_give_the_same_values_and_keep_their_conditions(name):
    arguments, answer = shapes.rows_case(name)
    run_on_cpu(shapes.rows_kernel(shapes.STEPS[name][0]), *arguments, pass_configs=shapes.UNCHECKED)
    np.testing.assert_array_equal(arguments[2], answer)


@pytest.mark.parametrize("name", shapes.STEPS)
def test_loads_start_before_the_first_division(name):
    step, count = shapes.STEPS[name]

    def early_loads(*flags):
        flags = ("--cutedsl-no-quotients", *flags)  # which also brings loads together
        ptx = built(shapes.rows_kernel(step), pass_configs=shapes.UNCHECKED, compile_flags=flags).ptx
        return re.split(r"\b(?:div|sqrt)\.rn", ptx)[0].count("ld.global")

    assert early_loads() - early_loads("--cutedsl-no-early-loads") >= count - 1
    source = emitted(shapes.rows_kernel(step), pass_configs=shapes.UNCHECKED)
    assert bool(re.search(r"[XY]_loaded", source)) == (count > 1)


def test_an_assertion_about_parameters_goes_before_the_loads_that_it_parted():
    before_check, after_check = listing(shapes.flags_around_a_check).split(" BRA ", 1)
    assert "LDG" not in before_check
    assert after_check.split("EXIT")[0].count("LDG") == 2


def test_a_load_stays_in_flight_beside_asynchronous_copies():
    before, *_, after = re.split(r" DEPBAR\.LE", listing(shapes.weighted_sum, shapes.WITH_CP_ASYNC))
    assert "LDG.E" in before
    assert "0xffff0000" not in before  # the mask that widens bfloat16
    assert "0xffff0000" in after


def test_three_adjacent_words_are_stored_in_order():
    (x, answer), y = shapes.triples_case(), np.zeros((4, 64, 3), np.int32)
    run_on_cpu(shapes.triples, x, y)
    np.testing.assert_array_equal(y, answer)
    offsets = re.findall(r"STG\.E\.STRONG\.SM .*\.64(?:\+(0x\w+))?\]", listing(shapes.triples))
    assert [int(offset or "0", 16) for offset in offsets] == [768 * part + 4 * k for part in range(4) for k in range(3)]
