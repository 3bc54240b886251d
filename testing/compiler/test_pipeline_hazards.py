"""A pipelined loop gives what the same loop gives in order."""

import numpy as np
import pytest
from support.compiling import emitted
from support.lone_thread import NO_TMA, run_alone
from support.pipeline_shapes import HAZARDS, SAFE, STEPS, looping, plain


def results(step, stages, reads_after=False):
    a = np.arange((STEPS + 1) * 8, dtype=np.int32).reshape(-1, 8) * 3
    out = np.zeros_like(a)
    run_alone(looping(step, stages, 8, 1, reads_after), a, out, pass_configs=NO_TMA)
    return a.tolist(), out.tolist()


@pytest.mark.parametrize("step", HAZARDS + SAFE, ids=lambda step: step.name)
def test_stages_change_no_result(step):
    assert results(step, 3) == results(step, 0)


def test_a_tile_that_is_read_after_the_loop():
    assert results(plain, 3, reads_after=True) == results(plain, 0, reads_after=True)


@pytest.mark.parametrize("step", HAZARDS, ids=lambda step: step.name)
def test_no_warp_loads_ahead_either(step):
    assert "mbarrier" not in emitted(looping(step, 2, 256, 128))


@pytest.mark.parametrize("step", SAFE[:3], ids=lambda step: step.name)
def test_a_safe_loop_keeps_its_loading_warp(step):
    assert "mbarrier" in emitted(looping(step, 2, 256, 128))
