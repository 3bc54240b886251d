"""Products written the plain way, in many forms."""

from dataclasses import dataclass
from typing import Any

import tilelang.language as T
import torch

EPILOGUES = ("copy", "staged", "bias", "residual", "guarded", "rows", "scales")


@dataclass(frozen=True)
class Gemm:
    m: int
    n: int
    k: int
    tile: tuple[int, int, int] = (128, 128, 64)
    threads: int = 128
    stages: int = 3
    dtype: str = "bfloat16"
    out_dtype: str = "bfloat16"
    layout: str = "NN"
    """T for an operand that is stored transposed."""
    batch: int = 1
    epilogue: str = "copy"
    is_gated: bool = False
    """Two products of one A, joined by SiLU."""
    dynamic: str = ""
    """The sizes that only a call gives, such as "mn"."""

    def __str__(self) -> str:
        sizes = "x".join(f"{getattr(self, name)}{'?' * (name in self.dynamic)}" for name in "mnk")
        tile = f"{'x'.join(map(str, self.tile))}/{self.threads}/{self.stages}"
        parts = (f"{self.batch} x" * (self.batch > 1), sizes, self.dtype, self.layout, "gated" * self.is_gated)
        return " ".join(filter(None, (*parts, self.epilogue, tile)))

    @property
    def flops(self) -> float:
        return 2 * self.batch * self.m * self.n * self.k * (1 + self.is_gated)

    def arguments(self) -> list[torch.Tensor]:
        """The last is the output."""
        a, b = self._shapes(self.m, self.n, self.k)
        operands = [(randn(*shape) / self.k**0.25).to(getattr(torch, self.dtype)) for shape in (a, b, b)]
        out = randn(self.batch, self.m, self.n).to(getattr(torch, self.out_dtype))
        return [*operands, randn(self.m), randn(self.n), out]

    def _shapes(self, m: Any, n: Any, k: Any) -> tuple[Any, Any]:
        a, b = ((y, x) if form == "T" else (x, y) for form, (x, y) in zip(self.layout, ((m, k), (k, n)), strict=True))
        return (self.batch, *a), (self.batch, *b)

    def program(self) -> Any:
        m, n, k = (T.dynamic(name) if name in self.dynamic else getattr(self, name) for name in "mnk")
        (bm, bn, bk), (turn_a, turn_b) = self.tile, (form == "T" for form in self.layout)
        a_shape, b_shape = self._shapes(m, n, k)
        a_tile, b_tile = (shape[1:] for shape in self._shapes(bm, bn, bk))
        dtype, out_dtype, epilogue, batch = self.dtype, self.out_dtype, self.epilogue, self.batch

        @T.prim_func
        def product(
            A: T.Tensor(a_shape, dtype),
            B: T.Tensor(b_shape, dtype),
            Gate: T.Tensor(b_shape, dtype),
            Rows: T.Tensor((m,), "float32"),
            Columns: T.Tensor((n,), "float32"),
            C: T.Tensor((batch, m, n), out_dtype),
        ):
            with T.Kernel(T.ceildiv(n, bn), T.ceildiv(m, bm), batch, threads=self.threads) as (x, y, z):
                a, b = T.alloc_shared(a_tile, dtype), T.alloc_shared(b_tile, dtype)
                acc = T.alloc_fragment((bm, bn), "float32")
                T.clear(acc)
                if self.is_gated:
                    g, gate = T.alloc_shared(b_tile, dtype), T.alloc_fragment((bm, bn), "float32")
                    T.clear(gate)
                for step in T.Pipelined(T.ceildiv(k, bk), num_stages=self.stages):
                    T.copy(A[z, step * bk, y * bm] if turn_a else A[z, y * bm, step * bk], a)
                    T.copy(B[z, x * bn, step * bk] if turn_b else B[z, step * bk, x * bn], b)
                    if self.is_gated:
                        T.copy(Gate[z, x * bn, step * bk] if turn_b else Gate[z, step * bk, x * bn], g)
                        T.gemm(a, g, gate, transpose_A=turn_a, transpose_B=turn_b)
                    T.gemm(a, b, acc, transpose_A=turn_a, transpose_B=turn_b)
                if self.is_gated:
                    for i, j in T.Parallel(bm, bn):
                        acc[i, j] *= gate[i, j] / (1 + T.exp(-gate[i, j]))
                if epilogue == "bias":
                    for i, j in T.Parallel(bm, bn):
                        acc[i, j] = T.max(acc[i, j] + Columns[x * bn + j], 0)
                if epilogue in ("copy", "bias"):
                    T.copy(acc, C[z, y * bm, x * bn])
                elif epilogue == "staged":
                    out = T.alloc_shared((bm, bn), out_dtype)
                    T.copy(acc, out)
                    T.copy(out, C[z, y * bm, x * bn])
                else:
                    for i, j in T.Parallel(bm, bn):
                        row, column = y * bm + i, x * bn + j
                        if epilogue == "residual":
                            C[z, row, column] = acc[i, j] * 0.7 + T.float32(C[z, row, column]) * 0.3
                        elif epilogue == "scales":
                            C[z, row, column] = acc[i, j] * Rows[row] + Columns[column]
                        elif epilogue == "guarded":
                            if row < m and column < n:
                                C[z, row, column] = acc[i, j]
                        elif row < m - 3:
                            C[z, row, column] = acc[i, j]

        return product


@dataclass(frozen=True)
class Chain:
    """relu(X @ Up) @ Down, whose middle stays in registers."""

    m: int
    width: int
    hidden: int
    tile: tuple[int, int] = (64, 64)
    stages: int = 2

    def __str__(self) -> str:
        return f"{self.m}x{self.width}x{self.hidden} two in a chain {self.tile[0]}x{self.tile[1]}/{self.stages}"

    @property
    def flops(self) -> float:
        return 4 * self.m * self.width * self.hidden

    def arguments(self) -> list[torch.Tensor]:
        shapes = (self.m, self.width), (self.width, self.hidden), (self.hidden, self.width), (self.m, self.width)
        return [(randn(*shape) / 4).half() for shape in shapes]

    def program(self) -> Any:
        m, width, hidden, (bm, bh) = self.m, self.width, self.hidden, self.tile

        @T.prim_func
        def chain(
            X: T.Tensor((m, width), "float16"),
            Up: T.Tensor((width, hidden), "float16"),
            Down: T.Tensor((hidden, width), "float16"),
            Out: T.Tensor((m, width), "float16"),
        ):
            with T.Kernel(T.ceildiv(m, bm), threads=128) as block:
                x = T.alloc_shared((bm, width), "float16")
                up, down = T.alloc_shared((width, bh), "float16"), T.alloc_shared((bh, width), "float16")
                middle, narrow = T.alloc_fragment((bm, bh), "float32"), T.alloc_fragment((bm, bh), "float16")
                acc = T.alloc_fragment((bm, width), "float32")
                T.copy(X[block * bm, 0], x)
                T.clear(acc)
                for step in T.Pipelined(T.ceildiv(hidden, bh), num_stages=self.stages):
                    T.copy(Up[0, step * bh], up)
                    T.gemm(x, up, middle, clear_accum=True)
                    for i, j in T.Parallel(bm, bh):
                        narrow[i, j] = T.max(middle[i, j], 0)
                    T.copy(Down[step * bh, 0], down)
                    T.gemm(narrow, down, acc)
                T.copy(acc, Out[block * bm, 0])

        return chain


@dataclass(frozen=True)
class Attention:
    heads: int
    seq: int
    dim: int
    is_causal: bool = False
    tile: tuple[int, int] = (64, 64)
    threads: int = 128
    stages: int = 1
    has_sink: bool = False
    """A logit of 1 that takes its share of the weight, and has no value."""

    def __str__(self) -> str:
        tile = f"{self.tile[0]}x{self.tile[1]}/{self.threads}/{self.stages}"
        return f"{self.heads}x{self.seq}x{self.dim} {'causal ' * self.is_causal}attention {tile}"

    @property
    def flops(self) -> float:
        return (2 if self.is_causal else 4) * self.heads * self.seq**2 * self.dim

    def arguments(self) -> list[torch.Tensor]:
        return [*randn(4, self.heads, self.seq, self.dim).bfloat16()]

    def program(self) -> Any:
        heads, seq, dim, (bm, bn), is_causal = self.heads, self.seq, self.dim, self.tile, self.is_causal
        shape, scale, by_rows = (heads, seq, dim), 1.44269504 / dim**0.5, T.GemmWarpPolicy.FullRow

        @T.prim_func
        def attention(
            Q: T.Tensor(shape, "bfloat16"),
            K: T.Tensor(shape, "bfloat16"),
            V: T.Tensor(shape, "bfloat16"),
            Out: T.Tensor(shape, "bfloat16"),
        ):
            with T.Kernel(T.ceildiv(seq, bm), heads, threads=self.threads) as (block, head):
                q = T.alloc_shared((bm, dim), "bfloat16")
                k, v = T.alloc_shared((bn, dim), "bfloat16"), T.alloc_shared((bn, dim), "bfloat16")
                scores, weights = T.alloc_fragment((bm, bn), "float32"), T.alloc_fragment((bm, bn), "bfloat16")
                acc = T.alloc_fragment((bm, dim), "float32")
                best, decay = T.alloc_fragment((bm,), "float32"), T.alloc_fragment((bm,), "float32")
                part, total = T.alloc_fragment((bm,), "float32"), T.alloc_fragment((bm,), "float32")
                T.copy(Q[head, block * bm, 0], q)
                T.clear(acc)
                T.clear(total)
                T.fill(best, -T.infinity("float32"))
                keys = T.min((block + 1) * bm, seq) if is_causal else seq
                for step in T.Pipelined(T.ceildiv(keys, bn), num_stages=self.stages):
                    T.copy(K[head, step * bn, 0], k)
                    for i, j in T.Parallel(bm, bn):
                        last = block * bm + i if is_causal else seq - 1
                        scores[i, j] = T.if_then_else(step * bn + j <= last, 0, -T.infinity("float32"))
                    T.gemm(q, k, scores, transpose_B=True, policy=by_rows)
                    T.copy(best, decay)
                    T.reduce_max(scores, best, dim=1, clear=False)
                    for i in T.Parallel(bm):
                        decay[i] = T.exp2((decay[i] - best[i]) * scale)
                    for i, j in T.Parallel(bm, bn):
                        scores[i, j] = T.exp2(scores[i, j] * scale - best[i] * scale)
                    T.reduce_sum(scores, part, dim=1)
                    for i in T.Parallel(bm):
                        total[i] = total[i] * decay[i] + part[i]
                    T.copy(scores, weights)
                    for i, j in T.Parallel(bm, dim):
                        acc[i, j] *= decay[i]
                    T.copy(V[head, step * bn, 0], v)
                    T.gemm(weights, v, acc, policy=by_rows)
                if self.has_sink:
                    for i in T.Parallel(bm):
                        total[i] += T.exp2(1.44269504 - best[i] * scale)
                for i, j in T.Parallel(bm, dim):
                    acc[i, j] /= total[i]
                T.copy(acc, Out[head, block * bm, 0])

        return attention


def randn(*shape: int) -> torch.Tensor:
    return torch.randn(*shape, device="cuda")
