"""A seeded choice of plain kernels."""

from __future__ import annotations

import random

from benchmarks.libraries.plain_kernels import EPILOGUES, Attention, Chain, Gemm

_SIDES = (128, 256, 512, 1024, 1536, 2048, 3072, 4096, 5120, 7168, 8192, 16384)
_TILES = ((128, 128, 64), (128, 128, 64), (128, 128, 32), (64, 64, 64), (64, 128, 64), (128, 64, 64), (128, 256, 64))
_FLOPS = range(1 << 27, 1 << 40)


def kernel(seed: int) -> Gemm | Chain | Attention:
    draw = random.Random(seed)
    if seed % 12 == 11:
        m, width, hidden = draw.choice(_SIDES[5:]), draw.choice((64, 128)), draw.choice(_SIDES[2:8])
        return Chain(m, width, hidden, draw.choice(((64, 64), (128, 64), (64, 128))), draw.choice((2, 3)))
    if seed % 12 in (3, 7):
        tile, threads = draw.choice((((64, 64), 128), ((128, 64), 128), ((128, 64), 256), ((128, 128), 256)))
        sizes = draw.choice((8, 32, 64)), draw.choice((256, 1000, 2048, 4096)), draw.choice((64, 128))
        return Attention(*sizes, draw.random() < 0.5, tile, threads, draw.choice((1, 2, 2)))
    while int((gemm := _gemm(draw)).flops) not in _FLOPS:
        pass
    return gemm


def _gemm(draw: random.Random) -> Gemm:
    m, n, k = (draw.choice(_SIDES) for _ in range(3))
    if draw.random() < 0.3:
        m, n, k = (size + 16 * draw.randrange(1, 8) if size < _SIDES[-1] else size for size in (m, n, k))
    dtype = draw.choice(("bfloat16", "bfloat16", "float16", "float16", "float8_e4m3fn"))
    is_fp8, (rows, columns, depth) = "float8" in dtype, draw.choice(_TILES)
    is_gated = draw.random() < 0.15 and columns < 256
    needs_two_warpgroups = rows * columns * (1 + is_gated) > 128 * 128
    return Gemm(
        m,
        n,
        k,
        tile=(rows, columns, depth * (1 + is_fp8)),
        threads=256 if needs_two_warpgroups or (rows == 128 and draw.random() < 0.3) else 128,
        stages=draw.choice((2, 3, 3, 4)),
        dtype=dtype,
        out_dtype=draw.choice((*["bfloat16" if is_fp8 else dtype] * 4, "float32")),
        layout="NT" if is_fp8 else draw.choice(("NN", "NT", "NT", "TN", "TT")),
        batch=draw.choice((1, 1, 1, 4, 8)) if max(m, n, k) <= 4096 else 1,
        epilogue=draw.choice(("copy", *EPILOGUES)),
        is_gated=is_gated,
        dynamic=draw.choice(("", "", "", "", "m", "m", "mnk")),
    )
