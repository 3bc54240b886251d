"""Tune per-token FP8 and per-block FP4 quantisation. With no reference, the candidates check each other."""

import tilelang
import torch
from moe_quant import FP4, FP8, GROUP, HIDDEN, TOKENS, quantise, quantise_in_torch

import tilelang_cutedsl

CONFIGS = [
    {"block": block, "width": width, "threads": threads}
    for block in (4, 8, 16)
    for width in (128, 256, 512, 1024)
    for threads in (64, 128)
]
tuned_quantise = tilelang.autotune(configs=CONFIGS)(tilelang.jit(quantise))


def inputs(dtype):
    x = torch.randn(TOKENS, HIDDEN, device="cuda", dtype=torch.bfloat16)
    codes = torch.zeros(TOKENS, HIDDEN if dtype == FP8 else HIDDEN // 2, dtype=torch.int8, device="cuda")
    exponents = torch.zeros(TOKENS, HIDDEN // GROUP[dtype], dtype=torch.uint8, device="cuda")
    return x, codes.view(torch.float8_e4m3fn) if dtype == FP8 else codes, exponents


def main():
    tilelang_cutedsl.enable()
    torch.manual_seed(0)
    for dtype in (FP8, FP4):
        x, codes, exponents = inputs(dtype)
        with tilelang.autotuner.set_autotune_inputs(x, codes, exponents):
            kernel = tuned_quantise(HIDDEN, dtype)
        assert not exponents.any(), "the trials ran on copies"
        kernel(x, codes, exponents)
        torch.testing.assert_close((codes.view(torch.uint8), exponents), quantise_in_torch(x, dtype), rtol=0, atol=0)
        print(dtype, kernel.tuning.table(), end="\n\n")


if __name__ == "__main__":
    main()
