"""Random integer programs, compared on the CPU with an interpreter of CUDA C's meaning, and corners that they miss."""

import re

import numpy as np
import pytest
import tilelang.language as T
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from support.compiling import built, emitted, run_on_cpu
from support.operations import INTEGERS
from support.random_programs import Batch, Writer, differences, seeded_batch
from tilelang import tvm

SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
CHOOSERS = st.randoms(use_true_random=False)


def check(batch, wanted, is_defined):
    arguments = batch.arguments()
    run_on_cpu(batch.func, *arguments)
    got = batch.results(arguments)
    if report := batch.report(differences(got, wanted, is_defined), ours=got, model=wanted):
        pytest.fail(report, pytrace=False)


def check_one(writer, text):
    batch = Batch([text], writer.dtypes)
    try:
        wanted, is_defined = batch.model()
    except tvm.error.InternalError:  # TileLang's own passes give up on some unsigned arithmetic
        assume(False)
    assume(is_defined.any())
    check(batch, wanted, is_defined)


@settings(SEEDED, max_examples=25)
@given(CHOOSERS)
def test_integer_expressions(chooser):
    writer = Writer(chooser, INTEGERS)
    check_one(writer, writer.expressions())


@settings(SEEDED, max_examples=25)
@given(CHOOSERS)
def test_control_flow(chooser):
    writer = Writer(chooser, INTEGERS)
    check_one(writer, writer.program())


def test_programs_with_floats_in_one_kernel():
    batch = seeded_batch(101, 12)
    wanted, is_defined = batch.model()
    assert is_defined.mean() > 0.8
    check(batch, wanted, is_defined)


def test_narrow_arithmetic_on_a_cast_that_wraps_is_still_computed_in_32_bits():
    @T.prim_func
    def kernel(A: T.Tensor((2,), "int16"), B: T.Tensor((2,), "int32"), Out: T.Tensor((3,), "int64")):
        with T.Kernel(1, threads=1):
            Out[0] = T.cast(A[0] - T.cast(B[0], "int16"), "int32")
            Out[1] = T.cast(A[1] * T.int16(10922), "uint64") % T.uint64(55)
            Out[2] = T.Select(A[1] * A[1] * T.cast(B[1], "int16") < A[1], 1, 0)

    out = np.zeros(3, np.int64)
    run_on_cpu(kernel, np.array([-30000, -8], np.int16), np.array([65536 + 30000, 931], np.int32), out)
    assert out.tolist() == [-60000, (-8 * 10922) % 2**64 % 55, 0]


def test_a_loop_reads_its_bound_again():
    @T.prim_func
    def kernel(Turns: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=4):
            t = T.get_thread_binding()
            limit = T.alloc_var("int32", init=3)
            for turn in T.serial(limit):
                Turns[t] += 1
                if turn > 0:
                    continue
                limit = 2 * t

    turns = np.zeros(4, np.int32)
    run_on_cpu(kernel, turns)
    assert turns.tolist() == [1, 2, 4, 6]


def test_select_stays_promoted_and_if_then_else_wraps():
    @T.prim_func
    def kernel(A: T.Tensor((2,), "uint8"), Out: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=1):
            Out[0] = T.cast(T.Select(A[0] > A[1], A[0] + A[1], A[1]), "int32")
            Out[1] = T.cast(T.if_then_else(A[0] > A[1], A[0] + A[1], A[1]), "int32")

    out = np.zeros(2, np.int32)
    run_on_cpu(kernel, np.array([200, 100], np.uint8), out)
    assert out.tolist() == [300, 44]


def test_a_name_from_a_loops_header_is_free_after_the_loop():
    @T.prim_func
    def kernel(A: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=4):
            t = T.get_thread_binding()
            x = T.alloc_var("int32", init=A[t])
            while x % -3 != 0:  # TileLang names the remainder of each, alike
                x += 1
            if t > 0:
                A[t] = x % -5

    a = np.array([1, 2, 4, 9], np.int32)
    run_on_cpu(kernel, a)
    assert a.tolist() == [1, 3 % -5, 6 % -5, 9 % -5]


def test_a_parameter_may_be_called_self():
    @T.prim_func
    def kernel(self: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=4):
            self[T.get_thread_binding()] = 1

    assert "st.global" in built(kernel).ptx


def test_a_vector_of_int4_may_start_at_any_element():
    @T.prim_func
    def kernel(A: T.Tensor((16,), "uint4"), Out: T.Tensor((16,), "uint4")):
        with T.Kernel(1, threads=1):
            Out[T.Ramp(3, 1, 8)] = A[T.Ramp(1, 1, 8)]

    out = np.zeros(1, np.uint64)
    run_on_cpu(kernel, np.array([0xFEDCBA9876543210], np.uint64), out)
    assert out[0] == 0x87654321000


def test_a_stage_that_was_read_with_lds_is_fenced_before_its_release():
    @T.prim_func
    def kernel(A: T.Tensor((64, 128), "int32"), Sums: T.Tensor((128,), "uint32")):
        with T.Kernel(1, threads=128):
            t, row = T.get_thread_binding(), T.alloc_shared((1, 128), "int32")
            total = T.alloc_var("uint32", init=0)
            for i in T.Pipelined(64, num_stages=2):
                T.copy(A[i : i + 1, :], row)
                total += T.lds32(row[0, t])
            Sums[t] = total

    steps = re.findall(r"\.load\(|fence_proxy_async|mbarrier_arrive\(", emitted(kernel))
    assert steps == [".load(", "fence_proxy_async", "mbarrier_arrive("]
