"""`inspect` warns of a product that misses wgmma, and of a copy that misses TMA."""

import linecache

import pytest
import tilelang.language as T
from support.compiling import compilation

from tilelang_cutedsl.driver.slow_paths import slow_paths


def product(rows=64, depth=256, dtype="float16", stored="", threads=128, disable_tma=False):
    @T.prim_func
    def main(
        A: T.Tensor((rows, depth), stored or dtype), B: T.Tensor((depth, 64), dtype), C: T.Tensor((rows, 64), "float32")
    ):
        with T.Kernel(1, threads=threads):
            a, b = T.alloc_shared((rows, 64), dtype), T.alloc_shared((64, 64), dtype)
            total = T.alloc_fragment((rows, 64), "float32")
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(depth, 64), num_stages=2):
                T.copy(A[0, step * 64], a, disable_tma=disable_tma)
                T.copy(B[step * 64, 0], b)
                T.gemm(a, b, total)
            T.copy(total, C)

    return main


def warnings_of(func, arch="sm_90a", pass_configs=None):
    compiled = compilation(func, arch, pass_configs)
    return slow_paths(compiled.lowered.func, compiled.facts, compiled.options)


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
def test_a_kernel_that_uses_what_its_card_has_gets_none(arch):
    assert warnings_of(product(), arch) == []


@pytest.mark.parametrize(
    ("form", "configs", "start", "cause", "statement"),
    [
        ({"rows": 32}, {}, "`T.gemm`", "it has 32 rows", "T.gemm("),
        ({"threads": 64}, {}, "`T.gemm`", "not whole warpgroups", "T.gemm("),
        ({"dtype": "float8_e4m3fn"}, {}, "`T.gemm`", "`transpose_B=True`", "T.gemm("),
        ({}, {"tl.disable_wgmma": True}, "`T.gemm`", "`tl.disable_wgmma`", "T.gemm("),
        ({"depth": 250}, {}, "the copy of `A`", "multiple of 16 bytes", "T.copy(A"),
        ({"stored": "float32"}, {}, "the copy of `A`", "converts float32 to float16", "T.copy(A"),
        ({"disable_tma": True}, {}, "the copy of `A`", "`disable_tma`", "T.copy(A"),
    ],
)
def test_a_warning_has_the_cause_and_the_line(form, configs, start, cause, statement):
    (warning,) = warnings_of(product(**form), pass_configs=configs)
    assert warning.message.startswith(start) and cause in warning.message
    assert statement in linecache.getline(warning.location.file, warning.location.line)


def test_each_copy_is_named():
    warnings = warnings_of(product(), pass_configs={"tl.disable_warp_specialized": True})
    cause = "does not use TMA: `tl.disable_warp_specialized` is set"
    assert [each.message for each in warnings] == [f"the copy of `{name}` {cause}" for name in "AB"]
