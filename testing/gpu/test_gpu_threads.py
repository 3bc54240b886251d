"""Threads working together: shuffles, votes, reductions, scans and the grid barrier."""

import pytest
import tilelang
import tilelang.language as T
import torch

import tilelang_cutedsl

pytestmark = pytest.mark.gpu


def shuffles():
    @T.prim_func
    def exchange(X: T.Tensor((32,), "int64"), Y: T.Tensor((8, 32), "int64")):
        with T.Kernel(1, threads=32):
            lane = T.get_thread_binding()
            Y[0, lane] = T.shfl_sync(X[lane], 3, width=8)
            Y[1, lane] = T.shfl_xor(X[lane], 5)
            Y[2, lane] = T.shfl_up(X[lane], 2)
            Y[3, lane] = T.shfl_down(X[lane], 2)
            Y[4, lane] = T.ballot_sync(lane % 3 == 0)
            Y[5, lane] = T.match_any_sync(lane // 4)
            Y[6, lane] = T.any_sync(lane == 7)
            Y[7, lane] = T.all_sync(lane != 7)

    return exchange


def test_shuffles_and_votes():
    x, lane = torch.randint(-(2**62), 2**62, (32,), device="cuda"), torch.arange(32, device="cuda")
    expected = [
        x[lane // 8 * 8 + 3],
        x[lane ^ 5],
        x[torch.where(lane >= 2, lane - 2, lane)],
        x[torch.where(lane < 30, lane + 2, lane)],
        torch.full_like(x, 0x49249249),
        15 << lane // 4 * 4,
        torch.ones_like(x),
        torch.zeros_like(x),
    ]
    assert tilelang.compile(shuffles(), out_idx=1)(x).tolist() == torch.stack(expected).tolist()


def reductions(rows, columns, threads, dim, dtype):
    kept = (columns, rows)[dim]

    @T.prim_func
    def reduce(X: T.Tensor((rows, columns), dtype), Y: T.Tensor((3, kept), dtype)):
        with T.Kernel(1, threads=threads):
            tile = T.alloc_fragment((rows, columns), dtype)
            total, most, least = (T.alloc_fragment((kept,), dtype) for _ in range(3))
            T.copy(X, tile)
            T.reduce_sum(tile, total, dim=dim)
            T.reduce_max(tile, most, dim=dim)
            T.reduce_min(tile, least, dim=dim)
            T.copy(total, Y[0, :])
            T.copy(most, Y[1, :])
            T.copy(least, Y[2, :])

    return reduce


SHAPES = [(1, 32, 32, 1), (4, 1024, 128, 1), (1, 4096, 1024, 1), (2, 2048, 256, 1), (64, 32, 256, 0), (16, 256, 512, 0)]


@pytest.mark.parametrize("dtype", ["float32", "int32", "bfloat16", "int64"])
@pytest.mark.parametrize(("rows", "columns", "threads", "dim"), SHAPES)
def test_reductions(rows, columns, threads, dim, dtype):
    # Few enough non-zero terms that every partial sum is exact in each type.
    x = torch.randint(-3, 4, (rows, columns), device="cuda")
    x = (x * (torch.rand(rows, columns, device="cuda") < 16 / x.shape[dim])).to(getattr(torch, dtype))
    expected = [x.double().sum(dim), x.amax(dim).double(), x.amin(dim).double()]
    result = tilelang.compile(reductions(rows, columns, threads, dim, dtype), out_idx=1)(x)
    assert result.double().tolist() == torch.stack(expected).tolist()


def test_float_sums_have_the_cuda_backends_bits():
    x = torch.randn(2, 2048, device="cuda")
    ours = tilelang.compile(reductions(2, 2048, 256, 1, "float32"), out_idx=1)
    theirs = tilelang.compile(reductions(2, 2048, 256, 1, "float32"), out_idx=1, target="cuda")
    assert "__global__" in theirs.get_kernel_source()
    assert torch.equal(ours(x), theirs(x))


def test_extremes_ignore_nan_and_order_negative_numbers():
    x = -torch.rand(4, 1024, device="cuda") - 1
    x[0, ::3], x[1, 5], x[2, 7] = float("nan"), float("-inf"), float("inf")
    result = tilelang.compile(reductions(4, 1024, 128, 1, "float32"), out_idx=1)(x)
    assert torch.equal(result[1], torch.where(x.isnan(), -9.0, x).amax(1))
    assert torch.equal(result[2], torch.where(x.isnan(), 9.0, x).amin(1))


def scans(dim, reverse):
    @T.prim_func
    def scan(X: T.Tensor((37, 70), "int32"), Y: T.Tensor((37, 70), "int32")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((37, 70), "int32")
            T.copy(X, tile)
            T.cumsum(tile, dim=dim, reverse=reverse)
            T.copy(tile, Y)

    return scan


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("dim", [0, 1])
def test_scans_at_odd_sizes(dim, reverse):
    x = torch.randint(-99, 99, (37, 70), dtype=torch.int32, device="cuda")
    expected = x.flip(dim).cumsum(dim).flip(dim) if reverse else x.cumsum(dim)
    assert tilelang.compile(scans(dim, reverse), out_idx=1)(x).tolist() == expected.tolist()


ROUNDS = 50


def relay():
    blocks = T.dynamic("blocks")

    @T.prim_func
    def pass_along(X: T.Tensor((blocks, 128), "int32")):
        with T.Kernel(blocks, threads=128) as block:
            thread = T.get_thread_binding()
            held = T.alloc_local((1,), "int32")
            for _ in T.serial(ROUNDS):
                held[0] = X[(block + 1) % blocks, (thread + 33) % 128]
                T.sync_grid()
                X[block, thread] = held[0] + 1
                T.sync_grid()

    return pass_along


def test_grid_barrier_relaunched_replayed_and_on_two_streams():
    kernel = tilelang.compile(relay())
    start = torch.arange(100 * 128, dtype=torch.int32, device="cuda").view(100, 128)

    def after(launches):
        return start.roll((-ROUNDS * launches, -33 * ROUNDS * launches), (0, 1)) + ROUNDS * launches

    tensors, streams = [start.clone() for _ in range(3)], [torch.cuda.Stream() for _ in range(2)]
    torch.cuda.synchronize()
    for _ in range(5):
        for x, stream in zip(tensors, streams, strict=False):
            with torch.cuda.stream(stream):
                kernel(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kernel(tensors[2])
    for _ in range(5):
        graph.replay()
    torch.cuda.synchronize()
    assert all(torch.equal(x, after(5)) for x in tensors)
    with pytest.raises(tilelang_cutedsl.LaunchError, match="resident"):
        kernel(torch.zeros(100_000, 128, dtype=torch.int32, device="cuda"))
