"""Ordinary TileLang programs for the GPU tests. Most functions return a PrimFunc."""

import tilelang
import tilelang.language as T

from benchmarks.kernels import affine as affine
from benchmarks.kernels import causal_attention as causal_attention
from benchmarks.kernels import linear as linear

BF16, F32, I32, FP8 = "bfloat16", "float32", "int32", "float8_e4m3fn"


def scaled_fp8_linear(M, N, K):
    """fp8 GEMM with one activation scale per 1x128 block and one weight scale per 128x128 block."""
    block_m, group = 64, 128

    @T.prim_func
    def linear_fp8(
        X: T.Tensor((M, K), FP8),
        XScale: T.Tensor((M, K // group), F32),
        W: T.Tensor((N, K), FP8),
        WScale: T.Tensor((N // group, K // group), F32),
        Y: T.Tensor((M, N), BF16),
    ):
        with T.Kernel(N // group, T.ceildiv(M, block_m), threads=128) as (bn, bm):
            xs = T.alloc_shared((block_m, group), FP8)
            ws = T.alloc_shared((group, group), FP8)
            part = T.alloc_fragment((block_m, group), F32)
            total = T.alloc_fragment((block_m, group), F32)
            T.clear(total)
            for k in T.Pipelined(K // group, num_stages=2):
                T.copy(X[bm * block_m, k * group], xs)
                T.copy(W[bn * group, k * group], ws)
                T.gemm(xs, ws, part, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(block_m, group):
                    total[i, j] += part[i, j] * (XScale[bm * block_m + i, k] * WScale[bn, k])
            T.copy(total, Y[bm * block_m, bn * group])

    return linear_fp8


def expert_linear(experts, N, K, block_m=64, block_n=128, block_k=64):
    """Grouped GEMM. Each row of Tiles is (expert, first token, end of that expert's tokens)."""
    tokens, tiles = T.dynamic("tokens"), T.dynamic("tiles")

    @T.prim_func
    def grouped(
        X: T.Tensor((tokens, K), BF16),
        W: T.Tensor((experts, N, K), BF16),
        Tiles: T.Tensor((tiles, 3), I32),
        Y: T.Tensor((tokens, N), BF16),
    ):
        with T.Kernel(tiles, N // block_n, threads=128) as (t, bn):
            xs = T.alloc_shared((block_m, block_k), BF16)
            ws = T.alloc_shared((block_n, block_k), BF16)
            acc = T.alloc_fragment((block_m, block_n), F32)
            expert = Tiles[t, 0]
            first = Tiles[t, 1]
            end = Tiles[t, 2]
            T.clear(acc)
            for k in T.Pipelined(K // block_k, num_stages=2):
                T.copy(X[first, k * block_k], xs)
                T.copy(W[expert, bn * block_n, k * block_k], ws)
                T.gemm(xs, ws, acc, transpose_B=True)
            for i, j in T.Parallel(block_m, block_n):
                if first + i < end:
                    Y[first + i, bn * block_n + j] = acc[i, j]

    return grouped


def ring_exchange(blocks, width, rounds):
    """Persistent kernel: every round each block reads what other blocks wrote, across two grid barriers."""

    @T.prim_func
    def ring(State: T.Tensor((blocks, width), I32), Scratch: T.Tensor((blocks, width), I32)):
        with T.Kernel(blocks, threads=128) as b:
            for r in T.serial(rounds):
                for j in T.Parallel(width):
                    Scratch[b, j] = State[(b + 1) % blocks, j] + b
                T.sync_grid()
                for j in T.Parallel(width):
                    State[b, j] = (Scratch[(b + 7) % blocks, j] * 3 + r) & 0xFFFF
                T.sync_grid()

    return ring


def center_columns(rows, cols):
    """Two launches with different grids and block sizes: column means, then X minus them."""

    @T.prim_func
    def center(X: T.Tensor((rows, cols), F32), Mean: T.Tensor((cols,), F32), Y: T.Tensor((rows, cols), F32)):
        with T.Kernel(cols // 32, threads=128) as c:
            tile = T.alloc_fragment((rows, 32), F32)
            sums = T.alloc_fragment((32,), F32)
            T.copy(X[0, c * 32], tile)
            T.reduce_sum(tile, sums, dim=0)
            for j in T.Parallel(32):
                Mean[c * 32 + j] = sums[j] / rows
        with T.Kernel(rows, threads=64) as r:
            for j in T.Parallel(cols):
                Y[r, j] = X[r, j] - Mean[j]

    return center


def silu(width):
    rows = T.dynamic("rows")

    @T.prim_func
    def silu_forward(X: T.Tensor((rows, width), F32), Y: T.Tensor((rows, width), F32)):
        with T.Kernel(rows, threads=128) as r:
            for j in T.Parallel(width):
                Y[r, j] = X[r, j] / (1.0 + T.exp(-X[r, j]))

    return silu_forward


def silu_grad(rows, width, threads=128):
    @T.prim_func
    def silu_backward(
        X: T.Tensor((rows, width), F32), DY: T.Tensor((rows, width), F32), DX: T.Tensor((rows, width), F32)
    ):
        with T.Kernel(rows, threads=threads) as r:
            for j in T.Parallel(width):
                gate = 1.0 / (1.0 + T.exp(-X[r, j]))
                DX[r, j] = DY[r, j] * gate * (1.0 + X[r, j] * (1.0 - gate))

    return silu_backward


def double_strided(width):
    rows, pitch = T.dynamic("rows"), T.dynamic("pitch")

    @T.prim_func
    def double(X: T.StridedTensor((rows, width), (pitch, 1), BF16), Y: T.Tensor((rows, width), BF16)):
        with T.Kernel(rows, threads=64) as r:
            for j in T.Parallel(width):
                Y[r, j] = X[r, j] + X[r, j]

    return double


def scale_with_residual(width, has_residual):
    rows = T.dynamic("rows")

    @T.prim_func
    def scale(
        Res: T.Tensor((rows, width), F32),
        X: T.Tensor((rows, width), F32),
        alpha: T.float32,
        Y: T.Tensor((rows, width), F32),
    ):
        with T.Kernel(rows, threads=64) as r:
            for j in T.Parallel(width):
                if has_residual:
                    Y[r, j] = X[r, j] * alpha + Res[r, j]
                else:
                    Y[r, j] = X[r, j] * alpha

    return scale


def flip_bits(rows, width):
    """Y = X ^ 0x55 on int8; rows=None leaves the row count dynamic."""
    count = T.dynamic("rows") if rows is None else rows

    @T.prim_func
    def flip(X: T.Tensor((count, width), "int8"), Y: T.Tensor((count, width), "int8")):
        with T.Kernel(count, threads=256) as r:
            for j in T.Parallel(width):
                Y[r, j] = X[r, j] ^ T.int8(0x55)

    return flip


def faulty_increment(n, fault="none", threads=128):
    """Y = X + 1, with a bug on request: "trap" asserts, "wild_read" reads 1 TiB past X."""

    @T.prim_func
    def increment(X: T.Tensor((n,), F32), Skip: T.Tensor((1,), "int64"), Y: T.Tensor((n,), F32)):
        with T.Kernel(n // threads, threads=threads) as b:
            i = b * threads + T.get_thread_binding()
            if fault == "trap":
                T.device_assert(Skip[0] == 0, no_stack_info=True)
            if fault == "wild_read":
                Y[i] = X[Skip[0] + i] + 1.0
            else:
                Y[i] = X[i] + 1.0

    return increment


def stalling_increment(n, stall=False, threads=128):
    """Y = X + 1. With stall, one thread first runs Spins[0] dependent steps, so it always ends."""

    @T.prim_func
    def increment(X: T.Tensor((n,), I32), Spins: T.Tensor((1,), I32), Y: T.Tensor((n,), I32)):
        with T.Kernel(n // threads, threads=threads) as b:
            i = b * threads + T.get_thread_binding()
            noise = T.alloc_var("uint32", init=1)
            if stall:  # noqa: SIM102 (decided while tracing; the inner test runs on the card)
                if i == 0:
                    for _ in T.serial(Spins[0]):
                        noise = noise ^ (noise << 13)
                        noise = noise ^ (noise >> 17)
                        noise = noise ^ (noise << 5)
            # The steps never reach zero, but a compiler cannot know that and drop the loop.
            Y[i] = X[i] + T.if_then_else(noise == 0, 2, 1)

    return increment


@tilelang.jit
def rms_norm(X, Gain, eps: float = 1e-6, threads: int = 128):
    rows = T.dynamic("rows")
    width = T.const("width")
    X: T.Tensor((rows, width), T.bfloat16)
    Gain: T.Tensor((width,), T.float32)
    Y = T.empty((rows, width), T.bfloat16)
    with T.Kernel(rows, threads=threads) as r:
        squares = T.alloc_fragment((width,), T.float32)
        total = T.alloc_fragment((1,), T.float32)
        for j in T.Parallel(width):
            squares[j] = T.cast(X[r, j], T.float32) * T.cast(X[r, j], T.float32)
        T.reduce_sum(squares, total, dim=0)
        for j in T.Parallel(width):
            Y[r, j] = T.cast(X[r, j], T.float32) * T.rsqrt(total[0] / width + eps) * Gain[j]
    return Y


@tilelang.jit
def accumulate(Total, Delta, threads: int = 128):
    n = T.const("n")
    Total: T.Tensor((n,), T.float32)
    Delta: T.Tensor((n,), T.float32)
    with T.Kernel(n // 1024, threads=threads) as b:
        for j in T.Parallel(1024):
            Total[b * 1024 + j] += Delta[b * 1024 + j]
