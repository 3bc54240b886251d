"""A persistent kernel with two GEMMs and two outputs, which is first called, and so tuned, inside `backward`."""

import tilelang
import tilelang.language as T
import torch

import tilelang_cutedsl

ROWS, FEATURES, HIDDEN = 8192, 1024, 2048
CONFIGS = [
    {"block_m": m, "block_n": n, "block_k": k, "stages": stages}
    for m in (64, 128)
    for n in (64, 128)
    for k in (32, 64)
    for stages in (2, 3, 4)
]


@tilelang.autotune(configs=CONFIGS, timeout=10)
@tilelang.jit
def input_gradients(G, W1, W2, grid, block_m=64, block_n=64, block_k=32, stages=2):
    """`G @ W1` and `G @ W2`, reading each tile of G once."""
    M, K, N = T.const("M, K, N")
    G: T.Tensor((M, K), "bfloat16")
    W1: T.Tensor((K, N), "bfloat16")
    W2: T.Tensor((K, N), "bfloat16")
    D1 = T.empty((M, N), "bfloat16")
    D2 = T.empty((M, N), "bfloat16")

    with T.Kernel(grid, threads=2 * block_m) as block:
        gs = T.alloc_shared((block_m, block_k), "bfloat16")
        ws1 = T.alloc_shared((block_k, block_n), "bfloat16")
        ws2 = T.alloc_shared((block_k, block_n), "bfloat16")
        total1 = T.alloc_fragment((block_m, block_n), "float32")
        total2 = T.alloc_fragment((block_m, block_n), "float32")
        for row, column in T.Persistent([T.ceildiv(M, block_m), T.ceildiv(N, block_n)], grid, block):
            T.clear(total1)
            T.clear(total2)
            for k in T.Pipelined(T.ceildiv(K, block_k), num_stages=stages):
                T.copy(G[row * block_m, k * block_k], gs)
                T.copy(W1[k * block_k, column * block_n], ws1)
                T.copy(W2[k * block_k, column * block_n], ws2)
                T.gemm(gs, ws1, total1)
                T.gemm(gs, ws2, total2)
            T.copy(total1, D1[row * block_m, column * block_n])
            T.copy(total2, D2[row * block_m, column * block_n])
    return D1, D2


def processors():
    return torch.cuda.get_device_properties(torch.cuda.current_device()).multi_processor_count


class TwoInputLinear(torch.autograd.Function):
    """`a @ w1.T + b @ w2.T`, with frozen weights."""

    @staticmethod
    def forward(ctx, a, b, w1, w2):
        ctx.save_for_backward(w1, w2)
        return a @ w1.T + b @ w2.T

    @staticmethod
    def backward(ctx, gradient):
        return *input_gradients(gradient.contiguous(), *ctx.saved_tensors, processors()), None, None


def inputs():
    w1, w2 = (torch.randn(FEATURES, HIDDEN, device="cuda", dtype=torch.bfloat16) / FEATURES**0.5 for _ in range(2))
    return torch.randn(ROWS, FEATURES, device="cuda", dtype=torch.bfloat16), w1, w2


def main():
    tilelang_cutedsl.enable()
    torch.manual_seed(0)
    gradient, w1, w2 = inputs()
    a, b = (torch.randn(ROWS, HIDDEN, device="cuda", dtype=torch.bfloat16, requires_grad=True) for _ in range(2))
    TwoInputLinear.apply(a, b, w1, w2).backward(gradient)
    torch.testing.assert_close((a.grad, b.grad), (gradient @ w1, gradient @ w2), rtol=2e-2, atol=2e-2)
    print(input_gradients.compile(gradient, w1, w2, processors()).tuning.table())


if __name__ == "__main__":
    main()
