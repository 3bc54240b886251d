"""Control flow, addressing and launches that users have reported broken in tile-kernel compilers."""

import pytest
import tilelang
import tilelang.language as T
import torch
from gpu_checks import dev, rng, same

pytestmark = pytest.mark.gpu


def build_unrolled_break(n=32, steps=6):
    @T.prim_func
    def main(A: T.Tensor((n, steps), "int32"), Out: T.Tensor((n,), "int32")):
        with T.Kernel(1, threads=n):
            t = T.get_thread_binding()
            total = T.alloc_var("int32", init=0)
            for j in T.unroll(steps):
                if A[t, j] < 0:
                    T.loop_break()
                total += A[t, j]
            Out[t] = total

    return main


def test_break_in_unrolled_loop():
    """A break in an unrolled loop skips the rest of that step and all later steps."""
    a = torch.randint(-3, 12, (32, 6), generator=rng(), dtype=torch.int32)
    out = dev(torch.zeros(32, dtype=torch.int32))
    tilelang.compile(build_unrolled_break())(dev(a), out)
    same(out, (a * (a >= 0).long().cumprod(1)).sum(1).int())


def build_variable_snapshots(n=32):
    @T.prim_func
    def main(A: T.Tensor((n,), "int32"), Out: T.Tensor((n, 3), "int32")):
        with T.Kernel(1, threads=n):
            t = T.get_thread_binding()
            running = T.alloc_var("int32", init=A[t] * 3)
            for j in T.serial(3):
                before = T.alloc_var("int32", init=running)
                fresh = T.alloc_var("int32", init=10)
                running += j + 1
                fresh += before
                Out[t, j] = fresh

    return main


def test_variable_initialisers():
    """A variable takes its initial value where it is declared, again on every loop step."""
    a = torch.arange(-16, 16, dtype=torch.int32)
    out = dev(torch.zeros(32, 3, dtype=torch.int32))
    tilelang.compile(build_variable_snapshots())(dev(a), out)
    same(out, a[:, None] * 3 + torch.tensor([10, 11, 13], dtype=torch.int32))


def build_guarded_gather(n=64):
    @T.prim_func
    def main(Table: T.Tensor((n,), "float16"), Index: T.Tensor((n,), "int32"), Out: T.Tensor((n,), "float32")):
        with T.Kernel(1, threads=n):
            for i in T.Parallel(n):
                Out[i] = T.if_then_else(Index[i] >= 0, Table[Index[i]], T.float32(-7.25))

    return main


def test_untaken_branch_does_not_load():
    """if_then_else reads only the chosen side, even when the two sides differ in type."""
    table = torch.randn(64, generator=rng()).half()
    index = torch.randperm(64, generator=rng(1)).int()
    index[::3] = -(2**31) + 8
    out = dev(torch.zeros(64))
    tilelang.compile(build_guarded_gather())(dev(table), dev(index), out)
    same(out, torch.where(index >= 0, table.float()[index.clamp(min=0).long()], -7.25))


def build_tickets(n=128):
    @T.prim_func
    def main(Counter: T.Tensor((1,), "int32"), Owner: T.Tensor((n,), "int32"), Ticket: T.Tensor((n,), "int32")):
        with T.Kernel(n // 32, threads=32) as b:
            me = b * 32 + T.get_thread_binding()
            slot = T.atomic_add(Counter[0], 1, return_prev=True)
            if slot < n:
                Owner[slot] = me
                Ticket[me] = slot

    return main


def test_atomic_result_is_evaluated_once():
    """An atomic whose result is used several times runs once per thread."""
    counter = dev(torch.zeros(1, dtype=torch.int32))
    owner, ticket = (dev(torch.full((128,), -1, dtype=torch.int32)) for _ in range(2))
    tilelang.compile(build_tickets())(counter, owner, ticket)
    assert counter.item() == 128
    same(ticket.cpu().sort().values, torch.arange(128, dtype=torch.int32))
    same(owner.cpu()[ticket.cpu().long()], torch.arange(128, dtype=torch.int32))


def build_far_offsets(far=2**31):
    @T.prim_func
    def main(A: T.Tensor((T.int64(far + 64),), "uint8"), Out: T.Tensor((33,), "uint8")):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            Out[t] = A[T.int64(far) + T.cast(t, "int64")]
            if t == 0:
                Out[32] = A[T.int64(far + 40)]

    return main


def test_offsets_beyond_int32():
    """Constant and computed offsets of 2**31 or more reach the right element."""
    far = 2**31
    # The spare first half keeps a wrapped offset inside the allocation.
    backing = torch.empty(2 * far + 64, dtype=torch.uint8, device="cuda")
    backing[:64] = 0
    marks = torch.arange(100, 164, dtype=torch.uint8)
    backing[2 * far :] = dev(marks)
    out = dev(torch.zeros(33, dtype=torch.uint8))
    tilelang.compile(build_far_offsets())(backing[far:], out)
    same(out, torch.cat([marks[:32], marks[40:41]]))


def build_optional_inputs():
    n, extra = T.dynamic("n"), T.dynamic("extra")

    @T.prim_func
    def main(
        Spare: T.Tensor((n,), "float32"),
        Left: T.Tensor((extra,), "int32"),
        Right: T.Tensor((extra,), "int32"),
        A: T.Tensor((n,), "float32"),
        Out: T.Tensor((n,), "float32"),
    ):
        with T.Kernel(T.ceildiv(n, 64), threads=64) as b:
            for i in T.Parallel(64):
                Out[b * 64 + i] = A[b * 64 + i] * 2

    return main


def test_unused_tensors_may_be_none():
    """Unused tensors may be None, whichever other tensors share their dynamic size."""
    kernel = tilelang.compile(build_optional_inputs())
    for n in (1, 150):
        a = torch.randn(n, generator=rng())
        out = dev(torch.zeros(n))
        kernel(None, None, None, dev(a), out)
        same(out, a * 2)


def build_host_scalars():
    @T.prim_func
    def main(Out: T.Tensor((256,), "int32"), count: T.int32):
        blocks = (count + 31) // 32
        base = blocks * 100 - count
        with T.Kernel(blocks, threads=32) as b:
            i = b * 32 + T.get_thread_binding()
            if i < count:
                Out[i] = base + i

    return main


def test_scalars_computed_before_the_launch():
    """Values derived from a scalar argument outside the kernel reach the grid and the body."""
    kernel = tilelang.compile(build_host_scalars())
    for count in (5, 200):
        want = torch.full((256,), -1, dtype=torch.int32)
        out = dev(want)
        kernel(out, count)
        want[:count] = torch.arange(count) + (count + 31) // 32 * 100 - count
        same(out, want)


def build_two_matmuls(n=128):
    @T.macro
    def product(X, Y, Z):
        with T.Kernel(n // 64, n // 64, threads=128) as (bx, by):
            x = T.alloc_shared((64, 32), "float16")
            y = T.alloc_shared((32, 64), "float16")
            acc = T.alloc_fragment((64, 64), "float32")
            T.clear(acc)
            for k in T.Pipelined(n // 32, num_stages=2):
                T.copy(X[by * 64, k * 32], x)
                T.copy(Y[k * 32, bx * 64], y)
                T.gemm(x, y, acc)
            T.copy(acc, Z[by * 64, bx * 64])

    @T.prim_func
    def main(
        A: T.Tensor((n, n), "float16"),
        B: T.Tensor((n, n), "float16"),
        Mid: T.Tensor((n, n), "float16"),
        Out: T.Tensor((n, n), "float32"),
    ):
        product(A, B, Mid)
        product(Mid, A, Out)

    return main


def test_two_pipelined_kernels_in_one_program():
    """Two pipelined kernels in one program run in order and read each call's own tensors."""
    kernel = tilelang.compile(build_two_matmuls())
    alive = []
    for seed in (0, 1):
        a, b = torch.randint(-2, 3, (2, 128, 128), generator=rng(seed)).float()
        args = dev(a.half()), dev(b.half()), dev(torch.zeros(128, 128).half()), dev(torch.zeros(128, 128))
        alive.append(args)
        kernel(*args)
        same(args[-1], a @ b @ a)


def build_accumulate(n=256):
    @T.prim_func
    def main(A: T.Tensor((n,), "float32"), Total: T.Tensor((n,), "float32")):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(n):
                Total[i] += A[i]

    return main


def test_graph_capture_after_a_warm_call():
    """A call captured in a graph after a warm-up call does its work on every replay."""
    kernel = tilelang.compile(build_accumulate())
    a, total = dev(torch.ones(256)), dev(torch.zeros(256))
    kernel(a, total)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel(a, total)
    a.fill_(10)
    for _ in range(3):
        graph.replay()
    torch.cuda.synchronize()
    same(total, torch.full((256,), 31.0))
