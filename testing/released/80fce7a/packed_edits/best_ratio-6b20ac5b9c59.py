"""Generated from TileLang by tilelang-cutedsl. `build(directory)` compiles it; no GPU is needed."""

import cutlass.cute as cute

from tilelang_cutedsl import device as tl
from tilelang_cutedsl.device import f32, i32, i64

TARGET = tl.Target('sm_90a')
KERNELS = ('best_ratio_kernel',)


@cute.kernel(preprocess=False)
@tl.kernel_body(TARGET)
def best_ratio_kernel(X, Y, n, blocks):
    tl.pdl_wait()
    block = tl.packed_block_idx()
    if blocks <= block:
        return
    bx = block
    best = tl.variable(f32(0.0))
    second = tl.variable(f32(0.0))
    at = tl.variable(i32(0))
    ratio = tl.variable(f32(0.0))
    tx = tl.thread_idx('x', 32)
    best[0] = 0.0
    second[0] = 0.0
    at[0] = 0
    X_loaded = tl.local(f32, 4)
    for j in tl.loop(4, unroll=True):
        X_loaded[j] = X[(i64(bx) * 32 + i64(tx)) ^ i64(j)] if (bx * 32 + tx) ^ j < n else 0.0
    for j in tl.loop(4, unroll=True):
        ratio[0] = 4.0 / X_loaded[j]
        if best[0] < ratio[0]:
            second[0] = best[0]
            best[0] = ratio[0]
            at[0] = j
        elif second[0] < ratio[0]:
            second[0] = ratio[0]
    Y[i64(bx) * 32 + i64(tx)] = best[0] - second[0] + f32(at[0])


@cute.jit(preprocess=False)
def launch(grid, X, Y, n, blocks):
    """Fixes each kernel's parameters and block. Grids and shared memory come from the launch plan."""
    tl.name_kernel(best_ratio_kernel, 'best_ratio_kernel')
    best_ratio_kernel(
        tl.tensor_argument(X, f32, noalias=True, readonly=True),
        tl.tensor_argument(Y, f32, noalias=True),
        tl.scalar_argument(n, i32),
        tl.scalar_argument(blocks, i32),
    ).launch(grid=grid, block=grid, max_number_threads=(32, 4, 1), min_blocks_per_mp=1)


def build(directory):
    fakes = (
        tl.fake_grid(),
        tl.fake_tensor(f32, (None,)),  # X
        tl.fake_tensor(f32, (None,)),  # Y
        tl.fake_scalar(i32),  # n
        tl.fake_scalar(i32),  # blocks
    )
    return tl.build(launch, fakes, TARGET, directory)


# A pass has changed how the kernels are launched. This is how.
PLAN = {
    'version': 1, 'name': 'best_ratio',
    'params': [
        {
            'name': 'X', 'alignment': 4, 'written': False, 'kind': 'tensor', 'dtype': 'float32', 'accepts': ['float32'],
            'pack': 1, 'shape': [['var', 0]], 'labels': ['n'], 'strides': [1], 'optional': False, 'host_mapped': False,
            'takes_address': False
        },
        {
            'name': 'Y', 'alignment': 4, 'written': True, 'kind': 'tensor', 'dtype': 'float32', 'accepts': ['float32'],
            'pack': 1, 'shape': [['var', 0]], 'labels': ['n'], 'strides': [1], 'optional': False, 'host_mapped': False,
            'takes_address': False
        }
    ],
    'outputs': [],
    'symbols': [
        {'name': 'n', 'value': ['select', ['given', 0], ['size', 0, 0], ['select', ['given', 1], ['size', 1, 0], 0]]}
    ],
    'slots': 2,
    'kernels': [
        {
            'name': 'best_ratio_kernel', 'param_sizes': [8, 8, 4, 4], 'cluster': [1, 1, 1], 'cooperative': False,
            'dependent': False
        }
    ],
    'descriptors': [],
    'body': [
        [
            'check', ['eq', ['sext', ['var', 0], 32], ['var', 0]],
            "'n', a size or stride of 'X', 'Y', does not fit in int32; declare it as int64"
        ],
        ['let', 1, ['floordiv', ['var', 0], 32]],
        ['check', ['le', ['var', 1], 2147483647], 'the grid has over 2147483647 blocks along x'],
        [
            'launch', 0,
            [['select', ['lt', ['var', 1], 3072], ['var', 1], ['floordiv', ['add', ['var', 1], 3], 4]], 1, 1],
            [32, ['select', ['lt', ['var', 1], 3072], 1, 4], 1], 0,
            [['arg', 0], ['arg', 1], ['var', 0], ['sext', ['var', 1], 32]]
        ]
    ]
}
