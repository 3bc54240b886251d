"""Nothing is read or written past a tensor's end, and what lies before the end is."""

import math

import numpy as np
import pytest
import tilelang.language as T
from support.compiling import built, emitted, run_on_cpu
from support.end_shapes import THREADS, adding, copying, padding
from support.lone_thread import run_alone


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


@pytest.mark.parametrize("returns", [False, True])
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
