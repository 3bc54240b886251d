"""Ops that an earlier TileLang spells or computes in another way mean what its CUDA backend makes them mean."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import tilelang
import tilelang.language as T
import torch
from support.compiling import built, emitted, run_on_cpu
from support.releases import is_before

from tilelang_cutedsl.compat import meanings
from tilelang_cutedsl.errors import UnsupportedError


def row_sums(threads, rows=1, dtype="float32"):
    @T.prim_func
    def sums(X: T.Tensor((rows, threads), dtype), Y: T.Tensor((rows,), dtype)):
        with T.Kernel(1, threads=threads):
            x, y = T.alloc_fragment((rows, threads), dtype), T.alloc_fragment((rows,), dtype)
            T.annotate_layout({x: T.Fragment((rows, threads), forward_fn=lambda i, j: (j, i))})
            T.copy(X, x)
            T.reduce_sum(x, y, dim=1)
            T.copy(y, Y)

    return sums


def test_the_order_of_a_sum_is_that_of_the_releases_header():
    header = (Path(tilelang.__file__).parent / "src/tl_templates/cuda/reduce.h").read_text()
    is_butterfly = "red_buf[(threadIdx.x - thread_offset) ^ offset]" in header
    assert is_butterfly == meanings.SUMS_WARPS_FIRST == ("warps_first=True" in emitted(row_sums(128)))


def test_summing_warps_first_needs_one_round_of_barriers(monkeypatch):
    monkeypatch.setattr(meanings, "SUMS_WARPS_FIRST", True)
    before_shuffles, *after = built(row_sums(256)).ptx.split("shfl.sync.bfly")
    assert (before_shuffles.count("bar.sync"), before_shuffles.count("ld.shared"), len(after)) == (2, 7, 5)
    assert "warps_first" not in emitted(row_sums(256, dtype="int32"))


@pytest.mark.gpu
@pytest.mark.parametrize(("threads", "rows"), [(64, 1), (256, 3), (1024, 1)])
def test_a_sum_has_the_cuda_backends_bits(threads, rows):
    x = torch.randn(rows, threads, device="cuda") * torch.logspace(-3, 3, threads, device="cuda")
    ours, theirs = (tilelang.compile(row_sums(threads, rows), [1], target=each) for each in ("cutedsl", "cuda"))
    assert all(torch.equal(ours(each), theirs(each)) for each in (x, x.flip(1), x.roll(37, 1), x * 1.1))


def column_scan():
    @T.prim_func
    def scan(X: T.Tensor((8, 48), "float32"), Y: T.Tensor((8, 48), "float32")):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((8, 48), "float32")
            T.copy(X, tile)
            T.cumsum(tile, dim=0)
            T.copy(tile, Y)

    return scan


def test_a_scan_of_a_matrix_has_its_rows_strides():
    assert "(8, 48), (48, 48), axis=0" in emitted(column_scan())


@pytest.mark.gpu
def test_a_scan_of_a_matrix_runs():
    x = torch.randint(-9, 9, (8, 48), device="cuda").float()
    assert torch.equal(tilelang.compile(column_scan(), [1])(x), x.cumsum(0))


def window_scan(source, result, op=T.cumsum):
    @T.prim_func
    def scan(X: T.Tensor((8, 48), "float32"), Y: T.Tensor((8, 48), "float32")):
        with T.Kernel(1, threads=64):
            tile, other = T.alloc_shared((8, 48), "float32"), T.alloc_shared((8, 48), "float32")
            T.copy(X, tile)
            T.copy(X, other)
            op(tile[source], other[result], dim=1)
            T.copy(other, Y)

    return scan


WINDOWS = [
    (np.s_[0:8, 0:40], np.s_[0:8, 0:40], "tile, other, (8, 40), (48, 48)"),
    (np.s_[2:6, 0:48], np.s_[0:4, 0:48], "tile + 96, other, (4, 48), (48, 48)"),
    (np.s_[0:1, 0:16], np.s_[0:1, 8:24], "tile, other + 8, (1, 16), (48, 48)"),
]


@pytest.mark.parametrize("op", [T.cumsum, T.cummax])
@pytest.mark.parametrize(("source", "result", "expected"), WINDOWS)
def test_a_scan_of_a_window_has_its_start_and_gaps_or_a_tile_of_its_own(source, result, expected, op):
    assert ("scanned, scanned" if is_before("0.1.13") else expected) in emitted(window_scan(source, result, op))


@pytest.mark.gpu
@pytest.mark.parametrize(("source", "result"), [each[:2] for each in WINDOWS])
def test_a_scan_of_a_window_runs(source, result):
    x = torch.randint(-9, 9, (8, 48), device="cuda").float()
    expected = x.clone()
    expected[result] = x[source].cumsum(1)
    assert torch.equal(tilelang.compile(window_scan(source, result), [1])(x), expected)


@pytest.mark.parametrize(("reduce", "op"), [(T.reduce_max, "max"), (T.reduce_absmax, "max"), (T.reduce_min, "min")])
def test_a_reduction_onto_old_values_keeps_its_nan(reduce, op):
    @T.prim_func
    def extrema(X: T.Tensor((8, 128), "float16"), Y: T.Tensor((8,), "float16")):
        with T.Kernel(1, threads=128):
            tile, best = T.alloc_fragment((8, 128), "float16"), T.alloc_fragment((8,), "float16")
            T.copy(X, tile)
            T.copy(Y, best)
            reduce(tile, best, dim=1, clear=False, nan_propagate=True)
            T.copy(best, Y)

    source = emitted(extrema)
    assert f"best[0] = tl.{op}_nan(best[0], " in source and f"best[0] = tl.{op}(" not in source


def test_a_scan_of_the_first_rows_stays_in_place():
    assert "tile, other, (4, 48), (48, 48)" in emitted(window_scan(np.s_[0:4, 0:48], np.s_[0:4, 0:48]))


def scans_by_the_second_warpgroup():
    @T.prim_func
    def scan(X: T.Tensor((9, 48), "int32"), Y: T.Tensor((9, 48), "int32")):
        with T.Kernel(1, threads=256):
            tile, line = T.alloc_shared((8, 48), "int32"), T.alloc_shared((48,), "int32")
            T.copy(X[0:8, :], tile)
            T.copy(X[8, :], line)
            T.sync_threads()
            with T.ws(1):
                T.cumsum(tile, dim=1)
                T.cumsum(line)
            T.sync_threads()
            T.copy(tile, Y[0:8, :])
            T.copy(line, Y[8, :])

    return scan


def test_a_scan_counts_its_threads_from_the_first_that_runs_it():
    func = scans_by_the_second_warpgroup()
    assert emitted(func).count("period=128" if is_before("0.1.16") else "first_thread=128") == 2
    assert "shfl.sync.up" in built(func).ptx


@pytest.mark.gpu
def test_scans_by_later_threads_run():
    x = torch.randint(-9, 9, (9, 48), device="cuda", dtype=torch.int32)
    assert tilelang.compile(scans_by_the_second_warpgroup(), [1])(x).tolist() == x.cumsum(1).tolist()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_clamp_keeps_a_nan_only_where_it_is_an_op(dtype):
    @T.prim_func
    def clamp(X: T.Tensor((3, 64), dtype), Y: T.Tensor((64,), dtype)):
        with T.Kernel(1, threads=16):
            for i in T.Parallel(64):
                Y[i] = T.clamp(X[0, i], X[1, i], X[2, i])

    x = np.array([*itertools.product([-2, 0.5, 3, np.nan], repeat=3)], dtype).T.copy()
    run_on_cpu(clamp, x, y := np.zeros(64, dtype))
    lower, higher = (np.minimum, np.maximum) if is_before("0.1.16") and not is_before("0.1.15") else (np.fmin, np.fmax)
    np.testing.assert_array_equal(y, lower(higher(x[0], x[1]), x[2]))


def test_a_refusal_has_the_users_line():
    @T.prim_func
    def kernel(A: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=32):
            A[0] = 1
            T.evaluate(tilelang.tvm.tirx.call_intrin("int32", "tirx.ptx_wait_barrier", 0))

    with pytest.raises(UnsupportedError, match=r'test_earlier_ops\.py:\d+\n +T\.evaluate.*"tirx\.ptx_wait_barrier"'):
        emitted(kernel)


def test_branches_on_a_truncating_division_of_negative_numbers():
    @T.prim_func
    def kernel(Y: T.Tensor((3, 2), "int32")):
        with T.Kernel(1, threads=3):
            t = T.get_thread_binding()
            if T.truncdiv(t - 3, 6) + T.truncdiv(t - 3, 2) != 0:
                Y[t, 0] = 1
            if T.truncmod(t - 3, 6) + T.truncmod(t - 3, 2) > 0:
                Y[t, 1] = 1

    run_on_cpu(kernel, y := np.zeros((3, 2), np.int32))
    assert y.tolist() == [[1, 0], [1, 0], [0, 0]]
