"""Ops that Hopper runs and that ordinary kernels seldom reach. Every expected value is exact."""

import pytest
import tilelang
import tilelang.language as T
import torch
from gpu_checks import build, dev, same
from support.tensor_kernels import sparse_gemm
from tilelang import tvm

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def on_hopper():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper card")


def op(name, *args, dtype="handle"):
    return tvm.tirx.Call(dtype, tvm.ir.Op.get(name), list(args))


def integers(*shape):
    return torch.randint(-2, 3, shape).float()


@pytest.mark.parametrize("accumulator", ["float32", "float16"])
def test_sparse_wgmma_from_registers(accumulator):
    values, b = integers(128, 16, 2), integers(64, 64)
    positions = torch.rand(128, 16, 4).argsort(-1)[..., :2].sort(-1).values
    dense = torch.zeros(128, 16, 4).scatter(-1, positions, values).reshape(128, 64)
    kept = (positions.reshape(128, 4, 8) << 2 * torch.arange(8)).sum(-1).to(torch.int16)
    got = build(sparse_gemm(accumulator, from_registers=True))(
        *map(dev, (values.reshape(128, 32).half(), kept, b.half()))
    )
    same(got, (dense @ b).to(getattr(torch, accumulator)))


def one_warps_product():
    """C = A @ B.T, by TVM's own matrix ops."""

    @T.prim_func
    def product(A: T.Tensor((16, 16), "float16"), B: T.Tensor((16, 16), "float16"), C: T.Tensor((16, 16), "float32")):
        with T.Kernel(1, threads=32):
            lane = T.get_thread_binding()
            a_tile, b_tile = T.alloc_shared((256,), "float16"), T.alloc_shared((256,), "float16")
            a, b, c = T.alloc_local((8,), "float16"), T.alloc_local((8,), "float16"), T.alloc_local((8,), "float32")
            for i in T.Parallel(256):
                a_tile[i] = A[i // 16, i % 16]
                b_tile[i] = B[i // 16, i % 16]
            T.sync_threads()
            a_row, b_row = lane % 16 * 16 + lane // 16 * 8, (lane // 16 * 8 + lane % 8) * 16 + lane % 16 // 8 * 8
            for_a = False, 4, ".b16", a.data, 0, T.address_of(a_tile[0]), a_row
            for_b = False, 4, ".b16", b.data, 0, T.address_of(b_tile[0]), b_row
            T.evaluate(op("tirx.ptx_ldmatrix", *for_a, dtype="float16"))
            T.evaluate(op("tirx.ptx_ldmatrix", *for_b, dtype="float16"))
            T.evaluate(op("tirx.mma_fill", 8, c.data, 0))
            form = "m16n8k16", "row", "col", "fp16", "fp16", "fp32"
            for half in T.unroll(2):
                T.evaluate(op("tirx.ptx_mma", *form, a.data, 0, b.data, half * 4, c.data, half * 4, False))
            T.evaluate(op("tirx.mma_store", 16, 16, T.access_ptr(C[0, 0], "w", 256), c.data, 0, 16))

    return product


def test_tvms_matrix_ops():
    a, b = integers(16, 16), integers(16, 16)
    same(build(one_warps_product())(dev(a.half()), dev(b.half())), a @ b.T)


def set_bits(dtype):
    """Every third thread sets a bit in each of two words, and swaps its number into a slot of its own."""

    @T.prim_func
    def kernel(Bits: T.Tensor((2, 4), dtype), Slots: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            thread = T.get_thread_binding()
            if thread % 3 == 0:
                T.atomic_or(Bits[0, thread // 16], T.cast(1 << thread % 15, dtype))
                T.atomic_or(Bits[1, thread // 16], T.cast(1 << thread % 15, dtype), memory_order="acq_rel")
                T.call_extern("handle", "atomicExch", T.access_ptr(Slots[thread], "rw"), thread)

    return kernel


@pytest.mark.parametrize("dtype", ["int16", "int32", "int64"])
def test_atomic_or_and_exchange(dtype):
    bits, slots = torch.full((2, 4), 2, dtype=getattr(torch, dtype)), torch.full((64,), -1, dtype=torch.int32)
    got = dev(bits), dev(slots)
    tilelang.compile(set_bits(dtype))(*got)
    for thread in range(0, 64, 3):
        bits[:, thread // 16] |= 1 << thread % 15
        slots[thread] = thread
    same(got[0], bits)
    same(got[1], slots)


def copy_word(to, source, *condition):
    return op("tirx.ptx_cp_async", T.access_ptr(to, "w"), T.access_ptr(source, "r"), 4, *condition)


def guarded_loads():
    """Rows 0 and 1 get A's first 20 words and then zeros, each by another route. Row 2 gets all of A."""

    @T.prim_func
    def kernel(A: T.Tensor((32,), "float32"), Out: T.Tensor((3, 32), "float32")):
        with T.Kernel(1, threads=32):
            lane = T.get_thread_binding()
            word, staged = T.alloc_local((1,), "float32"), T.alloc_shared((2, 32), "float32")
            T.prefetch_l1(A[lane])
            T.prefetchu_l1(A[0])
            T.prefetch_l2(A[lane])
            T.prefetch_l2(A[lane], "evict_normal")
            T.prefetch_l2(A[lane], "evict_last")
            word[0] = -1
            staged[0, lane] = -1
            T.sync_threads()
            T.evaluate(op("tirx.ptx_ldg32", word.data, lane < 20, A[lane], 0))
            T.evaluate(copy_word(staged[0, lane], A[lane], lane < 20))
            T.evaluate(copy_word(staged[1, lane], A[lane]))
            T.ptx_commit_group()
            T.ptx_wait_group(0)
            T.sync_threads()
            Out[0, lane] = word[0]
            Out[1, lane] = staged[0, lane]
            Out[2, lane] = staged[1, lane]

    return kernel


def test_prefetches_and_guarded_loads():
    a = torch.arange(1.0, 33.0)
    guarded = torch.where(torch.arange(32) < 20, a, 0)
    same(build(guarded_loads())(dev(a)), torch.stack([guarded, guarded, a]))


def packed_bytes():
    @T.prim_func
    def kernel(A: T.Tensor((32, 4), "int8"), Out: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            lane = T.get_thread_binding()
            Out[lane] = op("tl.pack_b8x4", A[lane, 3], A[lane, 2], A[lane, 1], A[lane, 0], dtype="int32")

    return kernel


def test_pack_b8x4_puts_its_first_byte_lowest():
    a = torch.randint(-128, 128, (32, 4), dtype=torch.int8)
    same(build(packed_bytes())(dev(a)), a.flip(1).view(torch.int32).flatten())


def swap_rows():
    @T.prim_func
    def kernel(A: T.Tensor((2, 128), "float16"), B: T.Tensor((2, 128), "float16")):
        with T.ClusterKernel(2, threads=128, cluster_dims=(2, 1, 1)) as block:
            outbox, inbox = T.alloc_shared((128,), "float16"), T.alloc_shared((128,), "float16")
            T.cluster_arrive_relaxed()
            for i in T.Parallel(128):
                outbox[i] = A[block, i]
            T.cluster_wait()  # the other block has started, so its shared memory exists
            T.copy_cluster(outbox, inbox, dst_block=1 - T.block_rank_in_cluster())
            T.cluster_sync()
            for i in T.Parallel(128):
                B[block, i] = inbox[i]

    return kernel


def test_a_relaxed_arrival_before_writing_to_another_block():
    a = torch.randn(2, 128).half()
    same(build(swap_rows())(dev(a)), a.flip(0))
