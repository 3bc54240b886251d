"""Nothing is read or written past a tensor's end, and what lies before the end is."""

import math

import numpy as np
import pytest
import tilelang.language as T
from support.compiling import built, emitted, run_on_cpu
from support.end_shapes import THREADS, adding, copying, padding, slicing
from support.lone_thread import run_alone
from support.releases import since


@pytest.mark.parametrize(
    ("shape", "dtype", "count", "safe_value", "skips"),
    [
        ((10,), "float32", 4, None, None),
        ((19,), "float16", 8, None, 1),
        ((3, 3), "uint8", 4, None, None),
        ((10,), "float32", 4, -5.0, None),
        ((8,), "float32", 4, -5.0, 0),
    ],
)
def test_a_copy_fills_what_lies_past_the_end(shape, dtype, count, safe_value, skips):
    memory = np.arange(1, THREADS * count + 1).astype(dtype)
    want, out = memory.copy(), np.zeros_like(memory)
    want[math.prod(shape) :] = safe_value or 0
    if skips is not None:
        want[skips * count : (skips + 1) * count] = 0
    run_alone(copying(shape, dtype, count, safe_value, skips), memory, out)
    assert out.tolist() == want.tolist()


def test_the_instruction_is_told_how_much_to_read():
    (line,) = (
        line for line in built(copying((T.dynamic("n"),), "float32", 4)).ptx.splitlines() if ".cg.shared" in line
    )
    assert ", 16, %r" in line


@pytest.mark.parametrize("shape", [(12,), (T.dynamic("rows"), 8)], ids=["static", "dynamic rows"])
def test_whole_chunks_need_no_count(shape):
    assert "tl.min" not in emitted(copying(shape, "float32", 4))


@pytest.mark.parametrize("returns", [False, pytest.param(True, marks=since("0.1.13", "vector results"))])
@pytest.mark.parametrize(("length", "lanes"), [(5, 2), (10, 4)])
def test_a_vector_atomic_stops_at_the_end(length, lanes, returns):
    memory, before = np.ones(THREADS * lanes, np.float32), np.zeros(THREADS * lanes, np.float32)
    run_on_cpu(adding(length, lanes, returns), memory, before)
    assert memory.tolist() == [1 + at * (at < length) for at in range(memory.size)]
    assert before.tolist() == [returns and at < length for at in range(memory.size)]


def test_an_atomic_or_is_guarded_like_the_others():
    @T.prim_func
    def mark(Flags: T.Tensor((5,), "int32")):
        with T.Kernel(1, threads=8):
            T.atomic_or(Flags[T.get_thread_binding()], 2)

    memory = np.ones(8, np.int32)
    run_on_cpu(mark, memory)
    assert memory.tolist() == [3] * 5 + [1] * 3


def test_a_pipeline_fills_with_the_safe_value():
    a, out = np.arange(48, dtype=np.float32).reshape(6, 8), np.zeros((10, 8), np.float32)
    run_alone(padding(5, 8, 1), a, out)
    assert out.tolist() == a.tolist() + [[-9] * 8] * 4


@pytest.mark.parametrize("safe_value", [0, -5])
def test_a_copy_through_a_buffers_own_pointer(safe_value):
    @T.prim_func
    def copy(A: T.Tensor((2, 5), "int32"), Out: T.Tensor((16,), "int32")):
        with T.Kernel(1, threads=4):
            at, tile = T.get_thread_binding() * 4, T.alloc_shared((16,), "int32")
            T.annotate_safe_value({A: safe_value})
            T.ptx_cp_async(tile.access_ptr("w", offset=at), A.access_ptr("r", offset=at), 4)
            T.ptx_commit_group()
            T.ptx_wait_group(0)
            for i in T.serial(4):
                Out[at + i] = tile[at + i]

    out = np.zeros(16, np.int32)
    run_alone(copy, np.arange(16, dtype=np.int32), out)
    assert out.tolist() == [*range(10), *[safe_value] * 6]


@since("0.1.13", "guards on slices of any tensor")
@pytest.mark.parametrize("length", [10, T.dynamic("n")], ids=["static", "dynamic"])
def test_a_slice_keeps_the_elements_before_the_end(length):
    memory, out, back = np.arange(1, 17, dtype=np.float32), np.ones(16, np.float32), np.zeros(16, np.float32)
    run_on_cpu(slicing(length), memory[:10], out, back[:10])
    assert out.tolist() == back.tolist() == (memory * (memory <= 10)).tolist()
