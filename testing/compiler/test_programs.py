"""Random integer programs, executed on the CPU and compared with an interpreter of CUDA C's meaning."""

import numpy as np
import pytest
import tilelang.language as T
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from support.compiling import run_on_cpu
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
