"""Loads, stores and barriers: their width and kind in the PTX, and their effect when run."""

import re

import numpy as np
import pytest
import tilelang.language as T
from support.compiling import built, run_on_cpu


def copy(dtype, count):
    @T.prim_func
    def copy_rows(X: T.Tensor((64, 128 * count), dtype), Y: T.Tensor((64, 128 * count), dtype)):
        with T.Kernel(64, threads=128) as row:
            thread = T.get_thread_binding()
            for k in T.vectorized(count):
                Y[row, thread * count + k] = X[row, thread * count + k]

    return copy_rows


def access_bits(ptx, prefix):
    found = re.findall(rf"\b{re.escape(prefix)}(?:\.v(\d))?\.[bufs](\d+)", ptx)
    return [int(lanes or 1) * int(bits) for lanes, bits in found]


@pytest.mark.parametrize(
    ("dtype", "count", "bits"),
    [
        ("float32", 4, 128),
        ("bfloat16", 8, 128),
        ("float16", 2, 32),
        ("float8_e4m3fn", 8, 64),
        ("float4_e2m1fn", 32, 128),
        ("float4_e2m1fn", 2, 8),
        ("int8", 16, 128),
    ],
)
def test_a_vector_moves_in_one_access_through_the_read_only_cache(dtype, count, bits):
    ptx = built(copy(dtype, count)).ptx
    assert access_bits(ptx, "ld.global.nc") == [bits]
    assert access_bits(ptx, "st.global") == [bits]
    assert "%ctaid.x" in ptx


def test_a_tensor_that_is_written_is_not_read_through_the_read_only_cache():
    @T.prim_func
    def double(X: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=128):
            thread = T.get_thread_binding()
            X[thread] = X[thread] * 2

    ptx = built(double).ptx
    assert access_bits(ptx, "ld.global") == [32]
    assert ".nc" not in ptx


def test_a_value_is_loaded_again_after_a_barrier():
    @T.prim_func
    def relay(X: T.Tensor((128,), "int32"), Y: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=128):
            thread = T.get_thread_binding()
            Y[thread] = X[0]
            T.sync_threads()
            if thread == 5:
                X[0] = 7
            T.sync_threads()
            Y[thread] += X[0]

    after_barriers = re.split(r"\bbar(?:rier)?\.\S*sync", built(relay).ptx)[-1]
    assert "ld.global" in after_barriers


def test_every_thread_fences_around_the_grid_barrier():
    @T.prim_func
    def rotate(X: T.Tensor((8, 32), "int32"), Y: T.Tensor((8, 32), "int32")):
        with T.Kernel(8, threads=32) as block:
            thread = T.get_thread_binding()
            X[block, thread] = block
            T.sync_grid()
            Y[block, thread] = X[(block + 1) % 8, thread]

    steps = re.findall(
        r"\b(st\.global|ld\.global\S*?(?=\.[bu]32)|fence\.\w+\.gpu|atom|ld\.acquire|bra)", built(rotate).ptx
    )
    straight = [step for step in steps if step != "bra"]
    assert steps[:2] == ["st.global", "fence.acq_rel.gpu"]
    assert straight[2:] == ["atom", "ld.acquire", "fence.acquire.gpu", "ld.global", "st.global"]


def test_storing_a_nibble_keeps_its_neighbour():
    @T.prim_func
    def scatter(
        Where: T.Tensor((5,), "int32"), X: T.Tensor((16,), "float4_e2m1fn"), Y: T.Tensor((16,), "float4_e2m1fn")
    ):
        with T.Kernel(1, threads=5):
            thread = T.get_thread_binding()
            Y[Where[thread]] = X[thread * 3]

    def pack(nibbles):
        return (nibbles[::2] | nibbles[1::2] << 4).astype(np.uint8)

    where, source, expected = np.array([0, 3, 6, 7, 15], np.int32), np.arange(16), np.full(16, 10)
    packed = pack(expected)
    run_on_cpu(scatter, where, pack(source), packed)
    expected[where] = source[::3][:5]
    assert packed.tolist() == pack(expected).tolist()


def test_the_side_not_taken_touches_no_memory():
    @T.prim_func
    def gather(Table: T.Tensor((4,), "int64"), Y: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=4):
            thread = T.get_thread_binding()
            Source = T.make_tensor(T.reinterpret(Table[thread], "handle"), (1,), "int32")
            Y[thread] = T.if_then_else(Table[thread] != 0 and Source[0] > 0, Source[0], -1)

    values, result = np.array([11, -22], np.int32), np.zeros(4, np.int32)
    run_on_cpu(gather, np.array([0, values.ctypes.data, 0, values.ctypes.data + 4]), result)
    assert result.tolist() == [-1, 11, -1, -1]


def test_fragments_stay_in_registers():
    @T.prim_func
    def normalise(X: T.Tensor((64, 1024), "bfloat16"), Y: T.Tensor((64, 1024), "bfloat16")):
        with T.Kernel(16, threads=128) as block:
            rows, peak = T.alloc_fragment((4, 1024), "float32"), T.alloc_fragment((4,), "float32")
            T.copy(X[block * 4, 0], rows)
            T.reduce_absmax(rows, peak, dim=1)
            for i, j in T.Parallel(4, 1024):
                Y[block * 4 + i, j] = rows[i, j] * peak[i]

    binary = built(normalise)
    assert binary.kernels[0].local_bytes == 0
    assert set(access_bits(binary.ptx, "ld.global.nc") + access_bits(binary.ptx, "st.global")) == {128}


def test_branches_that_end_alike_keep_their_own_arrays_in_registers():
    @T.prim_func
    def either(X: T.Tensor((32,), "float32"), Y: T.Tensor((32,), "float32"), flag: T.int32):
        with T.Kernel(1, threads=32):
            thread = T.get_thread_binding()
            first, second = T.alloc_local((4,), "float32"), T.alloc_local((4,), "float32")
            if flag > 0:
                for k in T.unroll(4):
                    first[k] = X[thread] + k
                first[0] = first[1] * first[2]
                Y[thread] = first[0]
            else:
                for k in T.unroll(4):
                    second[k] = X[thread] * k
                second[0] = second[1] * second[2]
                Y[thread] = second[0]

    assert "local_depot" not in built(either).ptx
