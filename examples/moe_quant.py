"""MoE routing and FP8/FP4 quantisation, in plain TileLang, compiled through CuTeDSL.

With a GPU the kernels run, are checked against torch and are timed. Without one they are built for an H100.
"""

import argparse
from pathlib import Path

import tilelang
import tilelang.language as T
import torch
from tilelang.profiler import do_bench

import tilelang_cutedsl

TOKENS, HIDDEN, EXPERTS, TOP_K = 8001, 7168, 256, 8
FP8, FP4 = "float8_e4m3fn", "float4_e2m1fn"
LARGEST = {FP8: 448.0, FP4: 6.0}
GROUP = {FP8: 128, FP4: 32}  # channels that share a scale
SMALLEST_AMAX = 1e-4


def route(experts, top_k, block=2, threads=32):
    """Each token's best experts, lowest index first among equals, with their softmax probabilities."""
    tokens = T.dynamic("tokens")

    @T.prim_func
    def route_tokens(
        Logits: T.Tensor((tokens, experts), "float32"),
        Chosen: T.Tensor((tokens, top_k), "int32"),
        Weights: T.Tensor((tokens, top_k), "float32"),
    ):
        with T.Kernel(T.ceildiv(tokens, block), threads=threads) as b:
            logits = T.alloc_fragment((block, experts), "float32")
            odds = T.alloc_fragment((block, experts), "float32")
            contenders = T.alloc_fragment((block, experts), "int32")
            peak = T.alloc_fragment((block,), "float32")
            total = T.alloc_fragment((block,), "float32")
            best = T.alloc_fragment((block,), "float32")
            winner = T.alloc_fragment((block,), "int32")

            for t, e in T.Parallel(block, experts):
                logits[t, e] = Logits[b * block + t, e]
            T.reduce_max(logits, peak, dim=1)
            for t, e in T.Parallel(block, experts):
                odds[t, e] = T.exp(logits[t, e] - peak[t])
            T.reduce_sum(odds, total, dim=1)

            for k in T.serial(top_k):
                T.reduce_max(logits, best, dim=1)
                for t, e in T.Parallel(block, experts):
                    contenders[t, e] = T.if_then_else(logits[t, e] == best[t], e, experts)
                T.reduce_min(contenders, winner, dim=1)
                for t, e in T.Parallel(block, experts):
                    logits[t, e] = T.if_then_else(e == winner[t], -T.infinity("float32"), logits[t, e])
                for t in T.Parallel(block):
                    Chosen[b * block + t, k] = winner[t]
                    Weights[b * block + t, k] = T.exp(best[t] - peak[t]) / total[t]

    return route_tokens


def quantise(hidden, dtype, block=8, width=512, threads=128):
    """bf16 to FP8 or FP4. Each group of channels gets a power-of-two scale, stored as its UE8M0 exponent."""
    tokens = T.dynamic("tokens")
    group, per_unit = GROUP[dtype], 1 / LARGEST[dtype]
    groups = width // group

    @T.prim_func
    def quantise_tokens(
        X: T.Tensor((tokens, hidden), "bfloat16"),
        Codes: T.Tensor((tokens, hidden), dtype),
        Exponents: T.Tensor((tokens, hidden // group), "uint8"),
    ):
        with T.Kernel(T.ceildiv(tokens, block), hidden // width, threads=threads) as (b, w):
            values = T.alloc_fragment((block, width), "float32")
            amax = T.alloc_fragment((block, groups), "float32")
            exponent = T.alloc_fragment((block, groups), "int32")

            for t, c in T.Parallel(block, width):
                values[t, c] = X[b * block + t, w * width + c]
            T.reduce_absmax(T.reshape(values, (block, groups, group)), amax, dim=2)
            for t, g in T.Parallel(block, groups):
                bits = T.reinterpret(T.max(amax[t, g], SMALLEST_AMAX) * per_unit, "int32")
                exponent[t, g] = (bits + 0x7FFFFF) >> 23  # rounds up, so that nothing saturates
                Exponents[b * block + t, w * groups + g] = T.cast(exponent[t, g], "uint8")
            for t, c in T.Parallel(block, width):
                inverse = T.reinterpret((254 - exponent[t, c // group]) << 23, "float32")
                Codes[b * block + t, w * width + c] = T.cast(values[t, c] * inverse, dtype)

    return quantise_tokens


def route_in_torch(logits):
    chosen = logits.argsort(dim=1, descending=True, stable=True)[:, :TOP_K]
    return chosen.int(), logits.softmax(dim=1).gather(1, chosen)


def quantise_in_torch(x, dtype):
    """The bytes of the codes, and the exponents."""
    groups = x.float().unflatten(1, (-1, GROUP[dtype]))
    fraction, power = torch.frexp(groups.abs().amax(dim=2).clamp(min=SMALLEST_AMAX) * (1 / LARGEST[dtype]))
    exponents = power - (fraction == 0.5).int() + 127
    scaled = (groups / (exponents << 23).view(torch.float32)[..., None]).flatten(1)
    codes = scaled.to(torch.float8_e4m3fn).view(torch.uint8) if dtype == FP8 else pack_fp4(scaled)
    return codes, exponents.to(torch.uint8)


def pack_fp4(values):
    midpoints = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0], device=values.device)
    down, up = (torch.bucketize(values.abs(), midpoints, right=right, out_int32=True) for right in (False, True))
    codes = torch.where(down % 2 == 0, down, up) + 8 * values.signbit()  # ties go to the even code
    return (codes[:, 0::2] + 16 * codes[:, 1::2]).to(torch.uint8)


def report(name, kernel, tensors, reference):
    ms, torch_ms = do_bench(lambda: kernel(*tensors)), do_bench(reference)
    rate = sum(tensor.nbytes for tensor in tensors) / ms / 1e6
    print(f"{name:<12} matches torch  {ms * 1e3:7.1f} us  {rate:5.0f} GB/s  (torch: {torch_ms * 1e3:.0f} us)")


def run_routing(program):
    logits = torch.randn(TOKENS, EXPERTS, device="cuda")
    chosen = torch.empty(TOKENS, TOP_K, dtype=torch.int32, device="cuda")
    weights = torch.empty(TOKENS, TOP_K, device="cuda")
    kernel = tilelang.compile(program)
    kernel(logits, chosen, weights)
    torch.testing.assert_close((chosen, weights), route_in_torch(logits))
    report("route", kernel, (logits, chosen, weights), lambda: route_in_torch(logits))


def run_quantisation(name, program, dtype):
    x = torch.randn(TOKENS, HIDDEN, device="cuda", dtype=torch.bfloat16)
    expected = quantise_in_torch(x, dtype)
    codes, exponents = map(torch.zeros_like, expected)
    tensors = x, codes.view(torch.float8_e4m3fn if dtype == FP8 else torch.int8), exponents
    kernel = tilelang.compile(program)
    kernel(*tensors)
    torch.testing.assert_close((codes, exponents), expected, rtol=0, atol=0)
    report(name, kernel, tensors, lambda: quantise_in_torch(x, dtype))


def build_only(programs, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, program in programs.items():
        kernel = tilelang_cutedsl.compile(program, arch="sm_90a")
        (folder / f"{name}.py").write_text(kernel.source)
        (folder / f"{name}.ptx").write_text(kernel.ptx)
        (folder / f"{name}.cubin").write_bytes(kernel.cubin)
        print(f"{name:<12} {len(kernel.cubin):6} bytes of sm_90a cubin, from {folder / name}.py")
    print("There is no GPU here, so nothing was launched.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/moe_quant"), help="where to build without a GPU")
    folder = parser.parse_args().out
    formats = {"quantise_fp8": FP8, "quantise_fp4": FP4}
    programs = {"route": route(EXPERTS, TOP_K), **{name: quantise(HIDDEN, dtype) for name, dtype in formats.items()}}
    if not torch.cuda.is_available():
        build_only(programs, folder)
        return
    tilelang_cutedsl.enable()  # the same as TILELANG_TARGET=cutedsl
    torch.manual_seed(0)
    print(f"{TOKENS} tokens of {HIDDEN} channels, top {TOP_K} of {EXPERTS} experts, on {torch.cuda.get_device_name()}")
    run_routing(programs["route"])
    for name, dtype in formats.items():
        run_quantisation(name, programs[name], dtype)


if __name__ == "__main__":
    main()
