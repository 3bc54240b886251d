"""Ordinary TileLang programs that the benchmarks and the GPU tests share. Each function returns a PrimFunc."""

# TileLang declares tensors with calls in annotations.
# mypy: disable-error-code="valid-type, no-untyped-def"

from typing import Any

import tilelang.language as T

BF16, F32 = "bfloat16", "float32"


def affine(width: int, scale: float = 2.0, shift: float = 1.0, block_rows: int = 4, threads: int = 128) -> Any:
    """Y = X * scale + shift, any number of rows."""
    rows = T.dynamic("rows")

    @T.prim_func
    def affine_rows(X: T.Tensor((rows, width), F32), Y: T.Tensor((rows, width), F32)):
        with T.Kernel(T.ceildiv(rows, block_rows), threads=threads) as b:
            for i, j in T.Parallel(block_rows, width):
                Y[b * block_rows + i, j] = X[b * block_rows + i, j] * scale + shift

    return affine_rows


def linear(
    M: int | None,
    N: int,
    K: int,
    block_m: int = 128,
    block_n: int = 128,
    block_k: int = 64,
    stages: int = 3,
    threads: int = 128,
) -> Any:
    """Y = X @ W.T in bf16; M=None leaves the token count dynamic."""
    tokens = T.dynamic("tokens") if M is None else M

    @T.prim_func
    def linear_bf16(X: T.Tensor((tokens, K), BF16), W: T.Tensor((N, K), BF16), Y: T.Tensor((tokens, N), BF16)):
        with T.Kernel(T.ceildiv(N, block_n), T.ceildiv(tokens, block_m), threads=threads) as (bn, bm):
            xs = T.alloc_shared((block_m, block_k), BF16)
            ws = T.alloc_shared((block_n, block_k), BF16)
            ys = T.alloc_shared((block_m, block_n), BF16)
            acc = T.alloc_fragment((block_m, block_n), F32)
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=stages):
                T.copy(X[bm * block_m, k * block_k], xs)
                T.copy(W[bn * block_n, k * block_k], ws)
                T.gemm(xs, ws, acc, transpose_B=True)
            T.copy(acc, ys)
            T.copy(ys, Y[bm * block_m, bn * block_n])

    return linear_bf16


def causal_attention(
    batch: int,
    heads: int,
    seq: int,
    dim: int,
    block_q: int = 128,
    block_kv: int = 128,
    stages: int = 2,
    threads: int = 256,
) -> Any:
    """Causal flash attention forward on (batch, heads, seq, dim) bf16 tensors."""
    shape = (batch, heads, seq, dim)
    to_log2 = 1.4426950408889634 / dim**0.5

    @T.prim_func
    def attention(
        Q: T.Tensor(shape, BF16), K: T.Tensor(shape, BF16), V: T.Tensor(shape, BF16), Out: T.Tensor(shape, BF16)
    ):
        with T.Kernel(T.ceildiv(seq, block_q), heads, batch, threads=threads) as (bq, h, b):
            qs = T.alloc_shared((block_q, dim), BF16)
            ks = T.alloc_shared((block_kv, dim), BF16)
            vs = T.alloc_shared((block_kv, dim), BF16)
            outs = T.alloc_shared((block_q, dim), BF16)
            logits = T.alloc_fragment((block_q, block_kv), F32)
            probs = T.alloc_fragment((block_q, block_kv), BF16)
            acc = T.alloc_fragment((block_q, dim), F32)
            peak = T.alloc_fragment((block_q,), F32)
            tile_peak = T.alloc_fragment((block_q,), F32)
            decay = T.alloc_fragment((block_q,), F32)
            mass = T.alloc_fragment((block_q,), F32)
            tile_mass = T.alloc_fragment((block_q,), F32)

            T.copy(Q[b, h, bq * block_q : (bq + 1) * block_q, :], qs)
            T.clear(acc)
            T.clear(mass)
            T.fill(peak, -1e30)
            for t in T.Pipelined(T.ceildiv((bq + 1) * block_q, block_kv), num_stages=stages):
                T.copy(K[b, h, t * block_kv : (t + 1) * block_kv, :], ks)
                for i, j in T.Parallel(block_q, block_kv):
                    logits[i, j] = T.if_then_else(t * block_kv + j > bq * block_q + i, -T.infinity(F32), 0)
                T.gemm(qs, ks, logits, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
                T.reduce_max(logits, tile_peak, dim=1)
                for i in T.Parallel(block_q):
                    decay[i] = T.exp2((peak[i] - T.max(peak[i], tile_peak[i])) * to_log2)
                    peak[i] = T.max(peak[i], tile_peak[i])
                for i, j in T.Parallel(block_q, block_kv):
                    logits[i, j] = T.exp2((logits[i, j] - peak[i]) * to_log2)
                T.reduce_sum(logits, tile_mass, dim=1)
                for i in T.Parallel(block_q):
                    mass[i] = mass[i] * decay[i] + tile_mass[i]
                T.copy(logits, probs)
                for i, d in T.Parallel(block_q, dim):
                    acc[i, d] *= decay[i]
                T.copy(V[b, h, t * block_kv : (t + 1) * block_kv, :], vs)
                T.gemm(probs, vs, acc, policy=T.GemmWarpPolicy.FullRow)
            for i, d in T.Parallel(block_q, dim):
                acc[i, d] /= mass[i]
            T.copy(acc, outs)
            T.copy(outs, Out[b, h, bq * block_q : (bq + 1) * block_q, :])

    return attention
