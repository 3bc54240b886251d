"""Generated from TileLang by tilelang-cutedsl. `build(directory)` compiles it; no GPU is needed."""

import cutlass.cute as cute

from tilelang_cutedsl import device as tl
from tilelang_cutedsl.device import f32, i32, i64

TARGET = tl.Target("sm_90a")
KERNELS = ("best_ratio_kernel",)


@cute.kernel(preprocess=False)
@tl.kernel_body(TARGET)
def best_ratio_kernel(X, Y, n):
    bx = tl.packed_block_idx()
    if n >> 5 <= bx:
        return
    best = tl.variable(f32(0.0))
    second = tl.variable(f32(0.0))
    at = tl.variable(i32(0))
    ratio = tl.variable(f32(0.0))
    tx = tl.thread_idx("x", 32)
    best[0] = 0.0
    second[0] = 0.0
    at[0] = 0
    X_loaded = tl.local(f32, 4)
    for j in tl.loop(4, unroll=True):
        X_loaded[j] = X[(i64(bx) * 32 + i64(tx)) ^ i64(j)] if (bx * 32 + tx) ^ j < n else 0.0
    for j in tl.loop(4, unroll=True):
        ratio[0] = 4.0 / X_loaded[j]
        if tl.predicated(best[0] < ratio[0]):
            second[0] = best[0]
            best[0] = ratio[0]
            at[0] = j
        elif tl.predicated(second[0] < ratio[0]):
            second[0] = ratio[0]
    Y[i64(bx) * 32 + i64(tx)] = best[0] - second[0] + f32(at[0])


@cute.jit(preprocess=False)
def launch(grid, X, Y, n):
    """Fixes each kernel's parameters and block. Grids and shared memory come from the launch plan."""
    tl.name_kernel(best_ratio_kernel, "best_ratio_kernel")
    best_ratio_kernel(
        tl.tensor_argument(X, f32, noalias=True, readonly=True),
        tl.tensor_argument(Y, f32, noalias=True),
        tl.scalar_argument(n, i32),
    ).launch(grid=grid, block=grid, max_number_threads=(32, 4, 1), min_blocks_per_mp=1)


def build(directory):
    fakes = (
        tl.fake_grid(),
        tl.fake_tensor(f32, (None,)),  # X
        tl.fake_tensor(f32, (None,)),  # Y
        tl.fake_scalar(i32),  # n
    )
    return tl.build(launch, fakes, TARGET, directory)
