"""Kernels with a warpgroup that copies and one that computes share an SM where they can."""

import re

import pytest
from support.tensor_kernels import gemm

import tilelang_cutedsl
from benchmarks.kernels import causal_attention, linear
from tilelang_cutedsl.toolchain.sass import disassemble

AS_WRITTEN = "--cutedsl-no-tile-sizes", "--cutedsl-no-staged-stores"


def registers(func, *flags):
    """What a thread has at launch, what it may ask for, and its stack."""
    kernel = tilelang_cutedsl.compile(func, arch="sm_90a", compile_flags=[*AS_WRITTEN, *flags])
    (info,) = kernel.artifact.binary.kernels
    (asked,) = set(re.findall(r"USETMAXREG\.TRY_ALLOC\S* \w+, (0x\w+)", disassemble(kernel.cubin)))
    return info.registers, int(asked, 16), info.local_bytes


@pytest.mark.parametrize("func", [linear(512, 512, 512), causal_attention(1, 2, 256, 128, 64, 64, 2, 128)])
def test_the_warpgroups_trade_within_half_of_the_registers(func):
    assert registers(func) == (128, 232, 0)
    assert registers(func, "--cutedsl-no-two-blocks") == (240, 240, 0)


def test_a_block_that_is_alone_anyway_keeps_its_registers():
    assert registers(linear(512, 512, 512, stages=4))[1] == 240
    assert registers(linear(512, 512, 512, stages=2, threads=256))[1] == 240


def test_a_kernel_that_would_spill_keeps_its_registers():
    assert registers(linear(512, 512, 512, block_m=256, block_k=32, stages=2))[:2] == (240, 240)


@pytest.mark.parametrize(("columns", "at_launch"), [(176, 128), (256, 240)])
def test_the_widest_instruction_fits_in_the_registers_at_launch(columns, at_launch):
    assert registers(linear(512, 2 * columns, 512, block_m=64, block_n=columns, stages=2))[0] == at_launch


def test_a_wait_for_a_stage_does_not_sleep():
    listing = disassemble(tilelang_cutedsl.compile(gemm(256, 256, 256, "float16", "float32"), arch="sm_90a").cubin)
    assert "TRYWAIT" in listing
    assert "NANOSLEEP" not in listing
