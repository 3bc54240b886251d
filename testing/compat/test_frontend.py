"""The mends to TileLang's frontend."""

import numpy as np
import pytest
import tilelang
import tilelang.language as T
from support.compiling import emitted, run_on_cpu

from tilelang_cutedsl.compat.tilelang import patching
from tilelang_cutedsl.compat.tvm import tirx
from tilelang_cutedsl.errors import CompileError

Rows = T.Tensor((32,), "float32")


def check_difference(func, *scalars):
    a, b, out = (np.full(32, value, np.float32) for value in (5, 2, -1))
    run_on_cpu(func, a, b, out, *scalars)
    assert [set(each.tolist()) for each in (a, b, out)] == [{5}, {2}, {3}]


def test_one_annotation_for_several_tensors():
    @T.prim_func
    def subtract(A: Rows, B: Rows, Out: Rows):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            Out[t] = A[t] - B[t]

    check_difference(subtract)


def test_one_annotation_in_a_jit_function():
    @tilelang.jit
    def subtract(A: Rows, B: Rows, Out: Rows):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            Out[t] = A[t] - B[t]

    check_difference(subtract.get_tir())


def test_one_annotation_for_several_numbers():
    Number = T.dynamic("number")

    @T.prim_func
    def subtract(A: Rows, B: Rows, Out: Rows, first: Number, second: Number):
        with T.Kernel(1, threads=32):
            Out[T.get_thread_binding()] = first - second

    check_difference(subtract, 7, 4)


def test_copies_of_an_annotation_share_its_sizes():
    Matrix = T.StridedTensor((T.dynamic("rows"), 8), (T.dynamic("pitch"), 1), "float16")

    @T.prim_func
    def copy(A: Matrix, B: Matrix):
        with T.Kernel(1, threads=8):
            B[0, 0] = A[0, 0]

    a, b = (copy.buffer_map[param] for param in copy.params)
    assert (a.name, b.name, b.dtype) == ("A", "B", "float16")
    assert a.shape[0].same_as(b.shape[0]) and a.strides[0].same_as(b.strides[0])


def test_a_function_that_was_built_without_the_mend_is_refused():
    handles = [tirx.Var(name, "handle") for name in "AB"]
    func = tirx.PrimFunc(handles, tirx.Evaluate(0), buffer_map=dict.fromkeys(handles, Rows))
    with pytest.raises(CompileError, match=r"^parameters 1 and 2 .* annotation"):
        emitted(func.with_attr("global_symbol", "main"))


@pytest.mark.parametrize("first", [lambda A: A[0], lambda A: 0], ids=["loaded", "constant"])
def test_a_constant_does_not_leave_its_branch(first):
    with pytest.raises(RuntimeError, match="`value` is used outside its defining region"):

        @T.prim_func
        def clamp(A: Rows):
            with T.Kernel(1, threads=1):
                value = first(A)
                if A[1] > 5:
                    value = 5
                A[0] = value


def test_constants_and_variables_that_are_bound_again_in_good_faith():
    @T.prim_func
    def fill(Out: Rows):
        with T.Kernel(1, threads=1):
            size, total = 1, T.alloc_var("float32", init=1)
            if Out[0] == 0:
                size = 2
                total = 7
                Out[1] = size
            size = 3
            if size == 3:
                size = 4
            for _ in T.serial(2):
                fresh = 9
            Out[2], Out[3], Out[4] = size, total, fresh

    out = np.zeros(32, np.float32)
    run_on_cpu(fill, out)
    assert out[:5].tolist() == [0, 2, 4, 7, 9]


def test_a_variable_is_assigned_while_the_cuda_backend_has_the_compile():
    with patching.originals():

        @T.prim_func
        def fill(Out: Rows):
            with T.Kernel(1, threads=1):
                total = T.alloc_var("float32", init=1)
                if Out[0] != 0:
                    total = 7
                Out[0] = total

    out = np.zeros(32, np.float32)
    run_on_cpu(fill, out)
    assert out[0] == 1


def test_a_literal_is_rounded_to_its_type_before_it_is_rounded_to_an_integer():
    @T.prim_func
    def whole(Out: T.Tensor((7,), "float32")):
        with T.Kernel(1, threads=1):
            Out[0] = T.ceil(T.float32(8388608.5))
            Out[1] = T.floor(T.float16(2.9999))
            Out[2] = T.trunc(T.bfloat16(-6.999))
            Out[3] = T.round(T.bfloat16(2.501))
            Out[4] = T.ceil(T.float16(1e-9))
            Out[5] = T.floor(T.float16(2.998))
            Out[6] = T.floor(T.float64(0.99999999999))

    out = np.ones(7, np.float32)
    run_on_cpu(whole, out)
    assert out.tolist() == [8388608, 3, -7, 2, 0, 2, 0]
