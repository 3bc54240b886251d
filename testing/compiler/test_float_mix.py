import re
from collections import Counter

import pytest
from support.compiling import built, compilation
from support.sources import prim_func

from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.toolchain import float_mix
from tilelang_cutedsl.toolchain.sass import disassemble

KERNEL = """
def kernel(X: T.Tensor((8, 32), "{dtype}"), Y: T.Tensor((8, 32), "{dtype}"), n: T.int32):
    with T.Kernel(1, threads=32):
        t = T.get_thread_binding()
        kept = T.alloc_local((4,), "{dtype}")
        {body}
"""
EACH_OPERATION = ("Y[0, t] = X[0, t] * X[1, t] + X[2, t]", "Y[1, t] = X[3, t] * X[4, t]", "Y[2, t] = X[5, t] + X[6, t]")
PRODUCT = "kept[0] = X[0, t] * X[1, t]"
SUM = f"{PRODUCT} + X[2, t]"


def kernel(*lines, dtype="float32"):
    return prim_func(KERNEL.format(dtype=dtype, body="\n        ".join(lines)), "kernel")


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_100a", "sm_120"])
@pytest.mark.parametrize(("dtype", "flags"), [("float32", []), ("float32", ["--ftz=true"]), ("float64", [])])
def test_operations_are_counted_as_the_disassembler_shows_them(arch, dtype, flags):
    binary = built(kernel(*EACH_OPERATION, dtype=dtype), arch, compile_flags=flags)
    shown = Counter(re.findall(r"\b[FD](?:FMA|MUL|ADD)(?:\.FTZ)?\b", disassemble(binary.cubin)))
    assert len(shown) == 3
    assert +float_mix.operations(binary.cubin, binary.kernels[0].symbol) == shown


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_fma_for_a_product_and_a_sum_shows_and_more_of_everything_does_not(dtype):
    func = kernel(EACH_OPERATION[0], dtype=dtype)
    assert float_mix.fuse_differently(built(func), built(func, compile_flags="--fmad=false"))
    assert not float_mix.fuse_differently(built(func), built(kernel(*EACH_OPERATION, dtype=dtype)))


@pytest.mark.parametrize(
    ("lines", "is_parted"),
    [
        (EACH_OPERATION, False),
        ((PRODUCT, "Y[0, t] = kept[0] + X[2, t]", "if t < n:", "    Y[1, t] = X[3, t]"), False),
        ((PRODUCT, "if t < n:", "    Y[1, t] = X[3, t]", "Y[0, t] = kept[0] + X[2, t]"), True),
        ((PRODUCT, "Y[0, t] = kept[0] + T.if_then_else(t < n, X[2, t], 0)"), True),
        ((PRODUCT, "kept[n & 1] = X[3, t]", "Y[0, t] = kept[0] + X[2, t]"), True),
        ((SUM, "if t < n:", "    Y[0, t] = kept[0]"), True),
        ((SUM, "kept[1] = kept[0] - 1", "if t < n:", "    T.thread_return()", "Y[0, t] = kept[1]"), True),
        (("if t < n:", f"    {SUM}", "    Y[0, t] = kept[0]"), False),
        (("Y[0, t] = X[2, t] / X[3, t] - X[0, t] * X[1, t]",), True),
        (("Y[0, t] = X[0, t] * X[1, t]", "Y[1, t] = Y[0, t] + X[2, t]"), True),
    ],
)
def test_which_kernels_are_built_twice(lines, is_parted):
    module = compilation(kernel(*lines)).as_read
    assert Facts(module.kernels[0], module).fusion.has_parted_sum == is_parted


TWINS = {
    "the sum first": (EACH_OPERATION[0], "Y[1, t] = X[0, t] * X[1, t]"),
    "factors swapped": ("Y[1, t] = X[1, t] * X[0, t]", EACH_OPERATION[0]),
    "one step apart": (
        "for i in T.unroll(2):",
        "    Y[i, t] = X[i, t] * 3.3 + X[4, t]",
        "    Y[i + 2, t] = X[i + 1, t] * 3.3",
    ),
    "of a function": ("Y[0, t] = T.abs(X[0, t]) * 3.3 + X[2, t]", "Y[1, t] = T.abs(X[0, t]) * 3.3"),
    "through an array": (PRODUCT, "Y[1, t] = kept[0]", "kept[1] = X[0, t]", "Y[0, t] = kept[1] * X[1, t] + X[2, t]"),
}
NO_TWINS = {
    "both summed": (EACH_OPERATION[0], "Y[1, t] = X[0, t] * X[1, t] + X[3, t]"),
    "other factors": ("Y[0, t] = X[0, t] * X[0, t] + X[2, t]", "Y[1, t] = X[0, t] * T.abs(X[1, t])"),
    "no tensor": ("kept[0] = n", "Y[0, t] = kept[0] * 3.3 + X[2, t]", "Y[1, t] = kept[0] * 3.3"),
}
BESIDE_A_PRODUCT = """
def kernel(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64)), X: T.Tensor((8, 128)), Y: T.Tensor((8, 128))):
    with T.Kernel(1, threads=128):
        t = T.get_thread_binding()
        a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
        T.copy(A, a)
        T.gemm(a, a, c, clear_accum=True)
        T.copy(c, C)
        {}
"""


def operations_with_and_without_rewrites(func):
    binaries = (compilation(func, compile_flags=flags).artifact().binary for flags in ([], ["--cutedsl-no-optional"]))
    return [float_mix.operations(each.cubin, each.kernels[0].symbol) for each in binaries]


@pytest.mark.parametrize("lines", TWINS.values(), ids=TWINS)
def test_a_product_that_is_written_twice_keeps_its_fma(lines):
    on, off = operations_with_and_without_rewrites(kernel(*lines))
    assert on == off and on["FFMA"]


def test_so_does_one_in_a_kernel_that_uses_tensor_cores():
    func = prim_func(BESIDE_A_PRODUCT.format("\n        ".join(TWINS["the sum first"])), "kernel")
    on, off = operations_with_and_without_rewrites(func)
    assert on == off and on["FFMA"]


@pytest.mark.parametrize("lines", NO_TWINS.values(), ids=NO_TWINS)
def test_other_products_need_no_second_build(lines):
    assert not compilation(kernel(*lines)).facts[0].twin_products.read_tensors()
