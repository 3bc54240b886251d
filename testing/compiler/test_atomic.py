"""Atomics: their results on the CPU, and the instructions that they become."""

import re

import ml_dtypes  # noqa: F401 - it gives numpy the narrow types
import numpy as np
import pytest
import tilelang.language as T
from support.compiling import built, emitted, run_on_cpu
from support.releases import since

from tilelang_cutedsl.errors import UnsupportedError

THREADS = 12
ORDERS = ("relaxed", "consume", "acquire", "release", "acq_rel", "seq_cst")


def instructions(func, arch="sm_90a"):
    return re.findall(r"\b(?:red|atom|fence|(?:ld|st)\.(?:relaxed|acquire|release))\.[\w.]+", built(func, arch).ptx)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64", "float16", "bfloat16", "float32", "float64"])
def test_updates_return_the_previous_value_and_spare_their_neighbours(dtype):
    @T.prim_func
    def kernel(X: T.Tensor((THREADS,), dtype), Cells: T.Tensor((8,), dtype), Seen: T.Tensor((3, THREADS), dtype)):
        with T.Kernel(1, threads=THREADS):
            i = T.get_thread_binding()
            Seen[0, i] = T.atomic_add(Cells[1], X[i], return_prev=True)
            Seen[1, i] = T.atomic_max(Cells[2], X[i], memory_order="acq_rel", return_prev=True)
            Seen[2, i] = T.atomic_min(Cells[3], X[i], return_prev=True)
            T.atomic_store(Cells[5], T.atomic_load(Cells[1]))

    x = np.random.default_rng(0).integers(-100, 100, THREADS).astype(dtype)
    cells, seen = np.full(8, 7, dtype), np.zeros((3, THREADS), dtype)
    history = [f.accumulate(np.concatenate([cells[:1], x]), dtype=dtype) for f in (np.add, np.maximum, np.minimum)]
    run_on_cpu(kernel, x, cells, seen)
    assert seen.tolist() == [values[:-1].tolist() for values in history]
    total, largest, smallest = (values[-1] for values in history)
    assert cells.tolist() == [7, total, largest, smallest, 7, total, 7, 7]


def test_a_nan_neither_wins_nor_loses_a_maximum():
    @T.prim_func
    def kernel(X: T.Tensor((3,), "float32"), Cells: T.Tensor((3,), "float32")):
        with T.Kernel(1, threads=3):
            T.atomic_max(Cells[T.get_thread_binding()], X[T.get_thread_binding()])

    cells = np.array([1, np.nan, -np.inf], np.float32)
    run_on_cpu(kernel, np.array([np.nan, 1, -2], np.float32), cells)
    np.testing.assert_array_equal(cells, [1, np.nan, -2])


@since("0.1.13", "vector adds that return")
@pytest.mark.parametrize("source", ["float16", "float32"])
def test_vector_adds_convert_their_source(source):
    @T.prim_func
    def kernel(X: T.Tensor((8,), source), Cells: T.Tensor((8,), "float16"), Seen: T.Tensor((4,), "float16")):
        with T.Kernel(1, threads=1):
            T.atomic_addx2(Cells[2], X[0])
            Seen[0:4] = T.atomic_addx4(Cells[4], X[4], return_prev=True)

    cells, seen = np.arange(8, dtype=np.float16), np.zeros(4, np.float16)
    run_on_cpu(kernel, np.arange(10, 18).astype(source), cells, seen)
    assert (cells.tolist(), seen.tolist()) == ([0, 1, 12, 14, 18, 20, 22, 24], [4, 5, 6, 7])


CUDA_FUNCTIONS = {
    ("atomicAdd", 3): (9, "atom.relaxed.gpu.global.add.u32"),
    ("atomicSub_block", 7): (2**32 - 1, "atom.relaxed.cta.global.add.u32"),
    ("atomicExch_system", 3): (3, "atom.relaxed.sys.global.exch.b32"),
    ("atomicMax", -1): (2**32 - 1, "atom.relaxed.gpu.global.max.u32"),
    ("atomicMin", 3): (3, "atom.relaxed.gpu.global.min.u32"),
    ("atomicAnd", 3): (2, "atom.relaxed.gpu.global.and.b32"),
    ("atomicOr", 3): (7, "atom.relaxed.gpu.global.or.b32"),
    ("atomicXor", 3): (5, "atom.relaxed.gpu.global.xor.b32"),
    ("atomicInc", 6): (0, "atom.relaxed.gpu.global.inc.u32"),
    ("atomicDec", 3): (3, "atom.relaxed.gpu.global.dec.u32"),
    ("atomicCAS", 6, 1): (1, "atom.relaxed.gpu.global.cas.b32"),
    ("atomicCAS", 5, 1): (6, "atom.relaxed.gpu.global.cas.b32"),
    ("AtomicAddRet", 1, 3): (7, "atom.release.gpu.global.add.u32"),
}


def for_each(items, body):
    """Repeats a piece of a kernel while the kernel is being defined."""
    for index, item in enumerate(items):
        T.macro(body)(index, item)


def test_cuda_functions():
    count = len(CUDA_FUNCTIONS)

    def calls(cells, seen):
        def call(i, function):
            seen[i] = T.call_extern("uint32", function[0], T.address_of(cells[i]), *function[1:])

        for_each(CUDA_FUNCTIONS, call)

    @T.prim_func
    def kernel(Cells: T.Tensor((count,), "uint32"), Seen: T.Tensor((count,), "uint32")):
        with T.Kernel(1, threads=1):
            calls(Cells, Seen)

    cells, seen = np.full(count, 6, np.uint32), np.zeros(count, np.uint32)
    run_on_cpu(kernel, cells, seen)
    assert list(zip(cells.tolist(), instructions(kernel), strict=True)) == list(CUDA_FUNCTIONS.values())
    assert seen.tolist() == [6] * count


def test_memory_orders():
    def updates(cells):
        def update(i, order):
            T.atomic_or(cells[i], 1, memory_order=order)

        for_each(ORDERS, update)

    @T.prim_func
    def kernel(A: T.Tensor((8,), "int64"), B: T.Tensor((2,), "int8")):
        with T.Kernel(1, threads=1):
            updates(A)
            T.atomic_store(A[6], T.atomic_load(A[7], "acquire"), "release")
            T.atomic_store(B[0], T.atomic_load(B[1]))

    assert [name.replace(".gpu.global", "") for name in instructions(kernel)] == [
        *("red.relaxed.or.b64", "atom.acquire.or.b64", "atom.acquire.or.b64", "red.release.or.b64"),
        *("atom.acq_rel.or.b64", "fence.sc.gpu", "atom.acq_rel.or.b64", "ld.acquire.u64", "st.release.b64"),
        *("fence.sc.gpu", "ld.acquire.u8", "fence.sc.gpu", "st.relaxed.b8"),
    ]


def adds_of_each_width(dtype):
    @T.prim_func
    def kernel(X: T.Tensor((4,), dtype), A: T.Tensor((8,), dtype)):
        with T.Kernel(1, threads=1):
            shared = T.alloc_shared((4,), dtype)
            T.atomic_add(A[0], X[0])
            T.atomic_addx2(A[0], X[0])
            T.atomic_addx4(A[0], X[0])
            T.atomic_addx2(shared[0], X[0])
            A[4:8] = T.atomic_addx4(A[0], X[0], return_prev=True)

    return kernel


@since("0.1.13", "vector adds that return")
@pytest.mark.parametrize(
    ("dtype", "arch", "expected"),
    [
        ("float32", "sm_90a", "red.f32 red.v2.f32 red.v4.f32" + " red.shared.f32" * 2 + " atom.v4.f32"),
        ("float32", "sm_80", "red.f32 " * 7 + "red.shared.f32 " * 2 + "atom.f32 " * 4),
        ("bfloat16", "sm_90a", "red.bf16 red.bf16x2 red.v2.bf16x2 red.shared.bf16x2 atom.bf16x2 atom.bf16x2"),
        ("float16", "sm_80", "red.f16" + " red.f16x2" * 3 + " red.shared.f16x2" + " atom.f16x2" * 2),
    ],
)
def test_adds_are_as_wide_as_the_card_allows(dtype, arch, expected):
    found = instructions(adds_of_each_width(dtype), arch)
    assert [re.sub(r"\.(relaxed|gpu|global|add|noftz)", "", name) for name in found] == expected.split()


def test_adding_a_tile_fetches_nothing():
    @T.prim_func
    def kernel(X: T.Tensor((32, 4), "float32"), Sums: T.Tensor((32, 4), "float32")):
        with T.Kernel(1, threads=32):
            T.atomic_add(Sums, X)

    assert instructions(kernel) == ["red.relaxed.gpu.global.add.v4.f32"]


@since("0.1.13", "vector adds that return")
def test_ampere_adds_bfloat16_by_compare_and_swap():
    found = instructions(adds_of_each_width("bfloat16"), "sm_80")
    assert {name.split(".", 4)[-1] for name in found} == {"u16", "cas.b16"}


def test_an_atomic_on_a_local_array_is_plain_arithmetic():
    @T.prim_func
    def kernel(A: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=1):
            own = T.alloc_local((1,), "int32")
            own[0] = A[0]
            A[1] = T.atomic_add(own[0], 5, return_prev=True)
            A[0] = own[0]

    cells = np.array([3, 0], np.int32)
    run_on_cpu(kernel, cells)
    assert cells.tolist() == [8, 3]
    assert not instructions(kernel)


def test_a_bitwise_update_of_a_float_is_refused():
    @T.prim_func
    def kernel(A: T.Tensor((2,), "float32")):
        with T.Kernel(1, threads=1):
            T.atomic_or(A[0], 1)

    with pytest.raises(UnsupportedError, match="no atomic or of f32"):
        emitted(kernel)


def test_an_exchange_whose_result_is_unused():
    @T.prim_func
    def kernel(A: T.Tensor((1,), "uint32")):
        with T.Kernel(1, threads=1):
            T.call_extern("handle", "atomicExch", T.address_of(A[0]), 3)

    assert instructions(kernel) == ["atom.relaxed.gpu.global.exch.b32"]


def test_a_pointer_with_no_type_is_not_taken_for_one_to_bytes():
    @T.prim_func
    def kernel(A: T.Tensor((1,), "int32"), B: T.Tensor((1,), "int32"), which: T.int32):
        with T.Kernel(1, threads=1):
            T.call_extern("handle", "atomicAdd", T.Select(which == 0, T.address_of(A[0]), T.address_of(B[0])), 1000)

    with pytest.raises(UnsupportedError, match=r"(?s)atomicAdd.*no element type.*test_atomic\.py:\d+"):
        emitted(kernel)
