"""Printing, assertions, clocks, fences, any_of and all_of."""

import ctypes
import itertools
import re

import ml_dtypes
import numpy as np
import pytest
import tilelang.language as T
from support.assertions import check
from support.compiling import built, emitted, run_on_cpu

from tilelang_cutedsl.errors import UnsupportedError

AWKWARD = "100%d %s %n \"quoted\" 'too' back\\slash \\n {braces} naïve 中文"
HERE = "BlockIdx=(0, 0, 0), ThreadIdx=(0, 0, 0)"


def printed(capfd):
    ctypes.CDLL(None).fflush(None)
    return capfd.readouterr().out.splitlines()


def test_values_print_as_the_cuda_backend_prints_them(capfd):
    @T.prim_func
    def kernel(A: T.Tensor((1,), "int32"), B: T.Tensor((2,), "bfloat16"), C: T.Tensor((1,), "uint16")):
        with T.Kernel(1, threads=1):
            T.print(T.cast(A[0], "int8"), "a")
            T.print(T.cast(A[0], "uint32"), "b")
            T.print(T.cast(A[0], "int64") << 32, "c")
            T.print(T.cast(A[0], "float16") / 2, "d")
            T.print(A[0] < 0, AWKWARD)
            T.print(B, "e")
            T.print(C, "f")
            T.print(msg="g")
            T.call_extern("int32", "printf", "%s=%d %.2f %lld%%\n", "x", A[0], B[0], T.int64(1) << 40)

    run_on_cpu(kernel, np.array([-3], np.int32), np.array([1.5, -2], ml_dtypes.bfloat16), np.array([65535], np.uint16))
    assert printed(capfd) == [
        f"msg='a' {HERE}: dtype=signed char value=-3",
        f"msg='b' {HERE}: dtype=uint value=4294967293",
        f"msg='c' {HERE}: dtype=long value=-12884901888",
        f"msg='d' {HERE}: dtype=half_t value=-1.500000",
        f"msg='{AWKWARD}' {HERE}: dtype=bool value=true",
        f"msg='e' {HERE}: buffer=B, index=0, dtype=bfloat16_t value=1.500000",
        f"msg='e' {HERE}: buffer=B, index=1, dtype=bfloat16_t value=-2.000000",
        f"msg='f' {HERE}: buffer=C, index=0, dtype=uint16_t value=65535",
        f"msg='g' {HERE}",
        "x=-3 1.50 1099511627776%",
    ]


def test_printf_aligns_each_argument_to_its_size():
    @T.prim_func
    def kernel(n: T.int32, x: T.float32):
        with T.Kernel(1, threads=1):
            T.call_extern("int32", "printf", "%d %f %d", n, x, n)

    stores = re.findall(r"st\.local\.\w(\d+)\s+\[%\w+(?:\+(\d+))?\]", built(kernel).ptx)
    assert sorted((int(offset or 0), int(bits)) for bits, offset in stores) == [(0, 32), (8, 64), (16, 32)]


@T.prim_func
def asserting(A: T.Tensor((4,), "int32"), B: T.Tensor((4,), "int32")):
    with T.Kernel(1, threads=4):
        i = T.get_thread_binding()
        check(A[i] != 1, AWKWARD)
        check(A[i] != 2)
        check(A[i] < 100, "too big")
        B[i] = 1


def test_a_failed_assertion_prints_its_message_and_goes_no_further(capfd):
    reached = np.zeros(4, np.int32)
    run_on_cpu(asserting, np.arange(4, dtype=np.int32), reached)
    assert printed(capfd) == [f"Device assert failed: {AWKWARD}"]
    assert reached.tolist() == [1, 0, 0, 1]


def test_assertions_share_one_failure_path_and_need_no_stack():
    ptx = built(asserting).ptx
    assert len(re.findall(r"call[^;]*__assertfail", ptx)) == 1
    assert ".local" not in ptx


def test_cuda_builtins_become_their_instructions():
    @T.prim_func
    def kernel(A: T.Tensor((3,), "int64")):
        with T.Kernel(1, threads=1):
            A[0] = T.call_extern("int64", "cute::arch::clock64")
            T.call_extern("void", "__nanosleep", 100)
            A[1] = T.call_extern("int64", "clock64")
            T.call_extern("void", "__threadfence_block")
            T.call_extern("void", "__threadfence")
            T.call_extern("void", "__threadfence_system")
            A[2] = T.call_extern("int64", "clock")
            if A[1] < A[0]:
                T.call_extern("void", "__trap")

    found = re.findall(r"%clock\w*|nanosleep|fence\.sc\.\w+|\btrap\b", built(kernel).ptx)
    fences = ["fence.sc.cta", "fence.sc.gpu", "fence.sc.sys"]
    assert found == ["%clock64", "nanosleep", "%clock64", *fences, "%clock", "trap"]


@pytest.mark.parametrize("dtype", ["bool", "float32"])
def test_any_and_all(dtype):
    @T.prim_func
    def kernel(A: T.Tensor((8, 3), dtype), Out: T.Tensor((8, 2), "bool")):
        with T.Kernel(8, threads=1) as row:
            Out[row, 0] = T.any_of(A[row, :])
            Out[row, 1] = T.all_of(A[row, :])

    rows, out = np.array(list(itertools.product((0, 0.5), repeat=3))).astype(dtype), np.zeros((8, 2), bool)
    run_on_cpu(kernel, rows, out)
    assert out.tolist() == np.stack([rows.any(1), rows.all(1)], 1).tolist()


def test_a_format_that_is_not_a_string_is_refused():
    @T.prim_func
    def kernel(A: T.Tensor((4,), "uint8")):
        with T.Kernel(1, threads=1):
            T.call_extern("int32", "printf", T.address_of(A[0]))

    with pytest.raises(UnsupportedError, match=r"`printf`.*must be a string"):
        emitted(kernel)
