"""`2 * x * sigmoid(x @ w)`, with hard-coded configs that do not fit the card. The declared space takes over."""

import tilelang
import tilelang.language as T
import torch

import tilelang_cutedsl
from tilelang_cutedsl import autotune

ROWS, WIDTH = 1_152_000, 384
SPACE = autotune.SearchSpace(
    {"block_m": [64, 128], "block_n": [64, 128, 192], "block_k": [32, 64], "stages": [2, 3]},
    pinned=[
        {"block_m": 128, "block_n": 384, "block_k": 192, "stages": 3},
        {"block_m": 128, "block_n": 192, "block_k": 128, "stages": 3},
    ],
)


@tilelang.autotune(configs=SPACE)
@tilelang.jit
def self_gate(X, W, block_m=64, block_n=64, block_k=32, stages=2):
    rows, width = T.const("rows, width")
    X: T.Tensor((rows, width), "bfloat16")
    W: T.Tensor((width, width), "bfloat16")
    Y = T.empty((rows, width), "bfloat16")

    with T.Kernel(T.ceildiv(width, block_n), T.ceildiv(rows, block_m), threads=2 * block_m) as (column, row):
        xs = T.alloc_shared((block_m, block_k), "bfloat16")
        ws = T.alloc_shared((block_k, block_n), "bfloat16")
        ys = T.alloc_shared((block_m, block_n), "bfloat16")
        total = T.alloc_fragment((block_m, block_n), "float32")
        T.copy(X[row * block_m, column * block_n], ys)
        T.clear(total)
        for k in T.Pipelined(T.ceildiv(width, block_k), num_stages=stages):
            T.copy(X[row * block_m, k * block_k], xs)
            T.copy(W[k * block_k, column * block_n], ws)
            T.gemm(xs, ws, total)
        for i, j in T.Parallel(block_m, block_n):
            ys[i, j] = 2 * ys[i, j] * T.sigmoid(total[i, j])
        T.copy(ys, Y[row * block_m, column * block_n])
    return Y


def inputs():
    x = torch.randn(ROWS, WIDTH, device="cuda", dtype=torch.bfloat16)
    return x, torch.randn(WIDTH, WIDTH, device="cuda", dtype=torch.bfloat16) / WIDTH**0.5


def main():
    tilelang_cutedsl.enable()
    torch.manual_seed(0)
    x, w = inputs()
    y = self_gate(x, w)
    for rows in (slice(4096), slice(-4096, None)):
        part = x[rows].float()
        torch.testing.assert_close(y[rows].float(), 2 * part * torch.sigmoid(part @ w.float()), rtol=2e-2, atol=2e-2)
    print(self_gate.compile(x, w).tuning.table())


if __name__ == "__main__":
    main()
