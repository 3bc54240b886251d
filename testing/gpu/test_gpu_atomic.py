"""Atomics under contention. Every sum is exact, so the order of the threads does not show."""

import pytest
import tilelang
import tilelang.language as T
import torch
from gpu_checks import dev, rng, same

pytestmark = pytest.mark.gpu

BLOCKS, THREADS = 3, 40
COUNT = BLOCKS * THREADS


def scalar_updates(dtype):
    @T.prim_func
    def kernel(X: T.Tensor((COUNT,), dtype), Cells: T.Tensor((8,), dtype), Seen: T.Tensor((3, COUNT), dtype)):
        with T.Kernel(BLOCKS, threads=THREADS) as block:
            i = block * THREADS + T.get_thread_binding()
            Seen[0, i] = T.atomic_add(Cells[1], 1, return_prev=True)
            Seen[1, i] = T.atomic_max(Cells[2], X[i], memory_order="acq_rel", return_prev=True)
            Seen[2, i] = T.atomic_min(Cells[3], X[i], return_prev=True)
            T.atomic_add(Cells[4], 1, memory_order="release")
            T.atomic_max(Cells[5], X[i], memory_order="seq_cst")
            T.atomic_store(Cells[6], T.atomic_load(Cells[0], "acquire"), "release")

    return kernel


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"])
def test_contended_updates_lose_nothing_and_return_the_previous_value(dtype):
    x = (torch.randperm(COUNT, generator=rng()) - 60).to(getattr(torch, dtype))
    cells, seen = dev(torch.tensor([7, 0, -100, 100, 0, -100, 0, 7], dtype=x.dtype)), dev(x.new_zeros(3, COUNT))
    tilelang.compile(scalar_updates(dtype))(dev(x), cells, seen)
    assert cells.tolist() == [7, COUNT, 59, -60, COUNT, 59, 7, 7]
    tickets, below, above = seen.tolist()
    assert sorted(tickets) == list(range(COUNT))
    for previous, sign in ((below, 1), (above, -1)):
        # The threads that moved the cell form one chain, from its first value to its last.
        moves = sorted((sign * old, sign * new) for old, new in zip(previous, x.tolist(), strict=True))
        olds, news = zip(*(move for move in moves if move[0] < move[1]), strict=True)
        assert olds == (-100, *news[:-1]) and news[-1] == (sign * x).max()


def vector_adds(dtype):
    @T.prim_func
    def kernel(
        Steps: T.Tensor((4,), dtype),
        Cells: T.Tensor((12,), dtype),
        Seen: T.Tensor((COUNT, 4), dtype),
        Tile: T.Tensor((THREADS, 8), dtype),
        Sums: T.Tensor((THREADS, 8), dtype),
    ):
        with T.Kernel(BLOCKS, threads=THREADS) as block:
            i = block * THREADS + T.get_thread_binding()
            T.atomic_addx2(Cells[2], Steps[2])
            T.atomic_addx4(Cells[4], Steps[0])
            Seen[i, 0:4] = T.atomic_addx4(Cells[8], Steps[0], return_prev=True)
            T.atomic_add(Sums, Tile)

    return kernel


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_vector_adds(dtype):
    steps = torch.tensor([1, 2, 4, 8], dtype=getattr(torch, dtype))
    tile = torch.randint(-40, 40, (THREADS, 8), generator=rng()).to(steps.dtype)
    cells, seen, sums = (dev(steps.new_zeros(shape)) for shape in (12, (COUNT, 4), (THREADS, 8)))
    tilelang.compile(vector_adds(dtype))(dev(steps), cells, seen, dev(tile), sums)
    assert cells.tolist() == [COUNT * step for step in (0, 0, 4, 8, 1, 2, 4, 8, 1, 2, 4, 8)]
    same(seen.cpu().sort(0).values, torch.arange(COUNT).to(steps.dtype)[:, None] * steps)
    same(sums, tile * BLOCKS)


def shared_updates(dtype):
    @T.prim_func
    def kernel(X: T.Tensor((THREADS,), dtype), Cells: T.Tensor((4,), dtype), Tickets: T.Tensor((THREADS,), dtype)):
        with T.Kernel(1, threads=THREADS):
            i = T.get_thread_binding()
            cells = T.alloc_shared((4,), dtype)
            if i < 4:
                cells[i] = 0
            T.sync_threads()
            Tickets[i] = T.atomic_add(cells[0], 1, return_prev=True)
            T.atomic_add(cells[1], X[i])
            T.atomic_max(cells[2], X[i])
            T.atomic_min(cells[3], X[i])
            T.sync_threads()
            if i < 4:
                Cells[i] = cells[i]

    return kernel


@pytest.mark.parametrize("dtype", ["int8", "int32", "bfloat16", "float32"])
def test_updates_of_shared_memory(dtype):
    x = (torch.arange(THREADS) % 8 - 3).to(getattr(torch, dtype))
    cells, tickets = dev(x.new_zeros(4)), dev(x.new_zeros(THREADS))
    tilelang.compile(shared_updates(dtype))(dev(x), cells, tickets)
    assert cells.tolist() == [THREADS, x.sum(), 4, -3]
    assert sorted(tickets.tolist()) == list(range(THREADS))
