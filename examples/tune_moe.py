"""Tune a mixture of experts' two hot kernels: top-k gating with the decorator, the grouped GEMM with `tune`."""

import tilelang
import tilelang.language as T
import torch
from moe_quant import EXPERTS, TOKENS, TOP_K, route, route_in_torch

import tilelang_cutedsl
from tilelang_cutedsl import autotune

LOCAL_EXPERTS, HIDDEN, FEATURES = 8, 2048, 2048

GATING_CONFIGS = [
    {"block": rows * warps, "threads": 32 * warps} for warps in (1, 2, 4, 8) for rows in (1, 2, 3, 4, 6, 8)
]
gating = tilelang.autotune(configs=GATING_CONFIGS)(tilelang.jit(out_idx=[1, 2])(route))


@tilelang.jit(out_idx=[-1])
def grouped_gemm(experts, hidden, features, block_m=64, block_n=128, block_k=64, stages=2):
    """Tokens are sorted by expert, and `Ends` has where each expert's tokens end."""
    tokens = T.dynamic("tokens")

    @T.prim_func
    def grouped_gemm(
        X: T.Tensor((tokens, hidden), "bfloat16"),
        W: T.Tensor((experts, features, hidden), "bfloat16"),
        Ends: T.Tensor((experts,), "int32"),
        Y: T.Tensor((tokens, features), "bfloat16"),
    ):
        # Each expert has at most one partial tile.
        with T.Kernel(features // block_n, tokens // block_m + experts, threads=2 * block_m) as (column, tile):
            xs = T.alloc_shared((block_m, block_k), "bfloat16")
            ws = T.alloc_shared((block_n, block_k), "bfloat16")
            total = T.alloc_fragment((block_m, block_n), "float32")
            expert = T.alloc_var("int32", init=0)
            first = T.alloc_var("int32", init=0)
            end = T.alloc_var("int32", init=0)
            start = T.alloc_var("int32", init=0)
            tiles_before = T.alloc_var("int32", init=0)
            for e in T.serial(experts):
                if tile >= tiles_before:
                    expert = e
                    first = start + (tile - tiles_before) * block_m
                    end = Ends[e]
                tiles_before += T.ceildiv(Ends[e] - start, block_m)
                start = Ends[e]

            T.clear(total)
            for k in T.Pipelined(hidden // block_k, num_stages=stages):
                T.copy(X[first, k * block_k], xs)
                T.copy(W[expert, column * block_n, k * block_k], ws)
                T.gemm(xs, ws, total, transpose_B=True)
            for i, j in T.Parallel(block_m, block_n):
                if first + i < end:
                    Y[first + i, column * block_n + j] = total[i, j]

    return grouped_gemm


GEMM_SPACE = autotune.SearchSpace(
    {"block_m": [64, 128], "block_n": [128, 256], "block_k": [32, 64], "stages": [2, 3, 4]},
    predicate_fn=lambda args, cfg: args["features"] % cfg.block_n == 0 and args["hidden"] % cfg.block_k == 0,
)
GEMM_SIZES = {"experts": LOCAL_EXPERTS, "hidden": HIDDEN, "features": FEATURES}


def gating_inputs():
    return (torch.randn(TOKENS, EXPERTS, device="cuda"),)


def gemm_inputs():
    x = torch.randn(TOKENS, HIDDEN, device="cuda", dtype=torch.bfloat16)
    w = torch.randn(LOCAL_EXPERTS, FEATURES, HIDDEN, device="cuda", dtype=torch.bfloat16) / HIDDEN**0.5
    ends = [*sorted(torch.randint(TOKENS, (LOCAL_EXPERTS - 1,)).tolist()), TOKENS]
    return x, w, torch.tensor(ends, dtype=torch.int32, device="cuda")


def gemm_in_torch(x, w, ends):
    parts = x.tensor_split(ends[:-1].tolist())
    return torch.cat([part @ weights.T for part, weights in zip(parts, w, strict=True)])


def main():
    tilelang_cutedsl.enable()
    torch.manual_seed(0)

    (logits,) = gating_inputs()
    with tilelang.autotuner.set_autotune_inputs(logits):  # the number of tokens is dynamic
        kernel = gating(EXPERTS, TOP_K)
    torch.testing.assert_close(tuple(kernel(logits)), route_in_torch(logits))
    print(kernel.tuning.table(), end="\n\n")

    inputs = gemm_inputs()
    options = {"constants": GEMM_SIZES, "ref_prog": gemm_in_torch, "buckets": {"X": "pow2"}, "verbose": False}
    result = autotune.tune(grouped_gemm, GEMM_SPACE, inputs, **options)
    torch.testing.assert_close(result.output, gemm_in_torch(*inputs), rtol=2e-2, atol=2e-2)
    print(result.table())


if __name__ == "__main__":
    main()
