"""Generated from TileLang by tilelang-cutedsl. `build(directory)` compiles it; no GPU is needed."""

import cutlass.cute as cute

from tilelang_cutedsl import device as tl
from tilelang_cutedsl.device import bf16, f32, u8

TARGET = tl.Target('sm_90a')
KERNELS = ('row_roots_kernel',)

CUDA = tl.CudaSource(r'''
__device__ float cube_root(float x) { return cbrtf(x); }
''')


@cute.kernel(preprocess=False)
@tl.kernel_body(TARGET)
def row_roots_kernel(X, Y):
    tl.pdl_wait()
    buf_dyn_shmem = tl.dynamic_shared(u8)
    staged = buf_dyn_shmem.view(bf16)
    workspace = buf_dyn_shmem.view(f32)
    wide = tl.local(f32, 4)
    total_clear = tl.local(f32, 4)
    total = tl.local(f32, 1)
    tx = tl.thread_idx('x', 128)
    staged.store(tx * 4, X.load(tx * 4, 4))
    tl.sync_threads()
    for i in tl.loop(4, unroll=True):
        wide[i] = tl.exp(f32(staged[i * 128 + 127 - tx]))
    for i in tl.loop(4, unroll=True):
        total_clear[i] = 0.0
        total_clear[i] = total_clear[i] + wide[i]
        tl.sync_threads()
        total_clear[i] = tl.all_reduce('sum', total_clear[i], 128, workspace=workspace, barrier_threads=128)
        if tx & 3 == i:
            total[0] = total_clear[i]
    if tx >> 2 == 0:
        tl.atomic_add(Y + (tx & 3), CUDA.call('cube_root', tl.Reference(total), returns=f32) * 1234.5)


@cute.jit(preprocess=False)
def launch(grid, X, Y):
    """Fixes each kernel's parameters and block. Grids and shared memory come from the launch plan."""
    tl.name_kernel(row_roots_kernel, 'row_roots_kernel')
    row_roots_kernel(
        tl.tensor_argument(X, bf16, noalias=True, readonly=True, alignment=8),
        tl.tensor_argument(Y, f32),
    ).launch(grid=grid, block=(128, 1, 1), min_blocks_per_mp=1)


def build(directory):
    fakes = (
        tl.fake_grid(),
        tl.fake_tensor(bf16, (4, 128)),  # X
        tl.fake_tensor(f32, (4,)),  # Y
    )
    return tl.build(launch, fakes, TARGET, directory, CUDA)
