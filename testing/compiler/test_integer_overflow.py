"""Integers overflow as they do in torch, inside an index and outside one."""

import numpy as np
import pytest
import tilelang.language as T
from support.compiling import built, emitted, run_on_cpu
from support.integer_shapes import BUCKETS, EXPRESSIONS, LCG, arguments_and_results, lookups
from support.releases import since


@since("0.1.15", "loops over Python's iterables")
def test_expressions_have_their_value_everywhere():
    expressions = list(EXPRESSIONS.values())
    arguments, want = arguments_and_results(expressions)
    run_on_cpu(lookups(expressions), *arguments)
    assert [name for name, a, b in zip(EXPRESSIONS, arguments[3], want, strict=True) if (a != b).any()] == []


@pytest.mark.parametrize(
    "index",
    [lambda k: k * k, lambda k: k * LCG + 5, lambda k: k * 31 - k * 31 // BUCKETS * BUCKETS],
    ids=["square", "product", "remainder by hand"],
)
def test_the_guard_sees_the_index_that_has_wrapped(index):
    @T.prim_func
    def gather(Key: T.Tensor((32,), "int32"), Table: T.Tensor((BUCKETS,), "int32"), Out: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            key = Key[t]
            Out[t] = Table[index(key)]

    steps = np.arange(8, dtype=np.int64)
    landing = [steps, steps + 2**31, steps * pow(LCG, -1, 2**32), steps + 50000]
    key, out = np.concatenate(landing).astype(np.int32), np.zeros(32, np.int32)
    run_on_cpu(gather, key, np.arange(BUCKETS, dtype=np.int32) + 1, out)
    assert out.tolist() == [at + 1 if 0 <= at < BUCKETS else 0 for at in index(key).tolist()]


@pytest.mark.parametrize("indexes_first", [True, False])
def test_an_index_makes_no_promise_for_other_uses_of_its_terms(indexes_first):
    @T.prim_func
    def both(Key: T.Tensor((32,), "int32"), Table: T.Tensor((64,), "int32"), Out: T.Tensor((2, 32), "int32")):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            shared = Key[t] * 4096
            if indexes_first:
                Out[0, t] = Table[shared]
            Out[1, t] = shared // 4096
            if not indexes_first:
                Out[0, t] = Table[shared]

    key, out = np.arange(32, dtype=np.int32) * 1234567, np.zeros((2, 32), np.int32)
    run_on_cpu(both, key, np.zeros(64, np.int32), out)
    assert out[1].tolist() == (key * 4096 // 4096).tolist()


def test_positions_are_left_in_sight():
    rows, total = T.dynamic("rows"), T.dynamic("total")

    @T.prim_func
    def copy(
        Starts: T.Tensor((rows,), "int32"),
        X: T.Tensor((total,), "float32"),
        Y: T.Tensor((total,), "float32"),
        stride: T.int32,
    ):
        with T.Kernel(rows - 1, threads=128) as row:
            start, end = Starts[row], Starts[row + 1]
            for step in T.serial(T.ceildiv(end - start, 128)):
                at = start + step * 128 + T.get_thread_binding()
                if at < end:
                    Y[at] = X[Starts[row] * stride + at // 2] + X[(row * 128 + step) % total]

    assert "wrapped" not in emitted(copy)


def test_a_hash_and_a_row_that_may_wrap_are_still_vectors():
    @T.prim_func
    def scramble(Row: T.Tensor((1,), "int32"), X: T.Tensor((1 << 20,), "int32"), Y: T.Tensor((512,), "int32")):
        with T.Kernel(1, threads=128):
            row = Row[0]
            for i in T.Parallel(512):
                Y[i] = X[(row * 4096) // 8 + i] * LCG % BUCKETS

    ptx = built(scramble).ptx
    assert "ld.global.nc.v4" in ptx and "st.global.v4" in ptx


def test_a_sum_that_is_too_deep_for_pythons_stack():
    @T.prim_func
    def add_up(X: T.Tensor((600,), "int32"), Out: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            Out[0] = sum(map(X.__getitem__, np.arange(600).tolist())) >> 1

    assert emitted(add_up).count("X[") == 600


def test_shifts_and_unsigned_sums_keep_no_marker():
    @T.prim_func
    def fields(X: T.Tensor((32,), "uint32"), Out: T.Tensor((2, 32), "int32")):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            byte = X[t] & 255
            Out[0, t] = T.min((byte - 1) >> 23, 300)
            Out[1, t] = T.min(T.reinterpret(X[t], "int32") << 1, 0)

    x, out = np.arange(32, dtype=np.uint32) << 26, np.zeros((2, 32), np.int32)
    run_on_cpu(fields, x, out)
    assert out.tolist() == [[300] * 32, np.minimum(x.view(np.int32) << 1, 0).tolist()]
    assert "tl.wrapped" not in emitted(fields)
