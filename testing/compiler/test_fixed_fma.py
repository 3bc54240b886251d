"""A tensor-core kernel rounds each element alike, whatever its tiles and wherever their guards fall."""

import re
from collections import Counter

import pytest
from support.compiling import compilation
from support.tile_shapes import F32, RAGGED, column_scales, each, product, then

from tilelang_cutedsl.toolchain.sass import disassemble

SHIFTED = each(lambda k, i, j: k.acc[i, j] + k.D[k.top + i, 0])
SHIFTED_BY_A_PRODUCT = each(lambda k, i, j: k.acc[i, j] - k.D[k.top + i, 0] * 0.3)


def instructions(end, *flags):
    """Of the rewritten kernel and the one as written together."""
    flags = ["--cutedsl-staged-stores.always=1", *flags]
    compiled = compilation(product(end, out=F32, stages=4, **RAGGED), compile_flags=flags)
    binary = compiled.artifact().binary
    assert len(binary.kernels) == 2
    return Counter(re.findall(r"\bF(?:FMA|ADD)\b", disassemble(binary.cubin)))


@pytest.mark.parametrize(
    ("end", "flags", "instruction"),
    [
        (SHIFTED_BY_A_PRODUCT, (), "FFMA"),
        (then(column_scales, SHIFTED), (), "FADD"),
        (SHIFTED_BY_A_PRODUCT, ("--fmad=false",), "FADD"),
    ],
    ids=["one expression", "two statements", "forbidden"],
)
def test_every_element_takes_the_same_instruction(end, flags, instruction):
    assert set(instructions(end, *flags)) == {instruction}


def test_a_kernel_with_no_guards_fuses_as_under_nvcc():
    compiled = compilation(product(then(column_scales, SHIFTED), out=F32, stages=4))
    assert set(re.findall(r"\bF(?:FMA|ADD)\b", disassemble(compiled.artifact().binary.cubin))) == {"FFMA"}
