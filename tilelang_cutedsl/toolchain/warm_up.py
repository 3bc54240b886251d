"""An emitted module for a new server to compile first. The emitter cannot make it there: it needs TileLang."""

SOURCE = """\
import cutlass.cute as cute

from tilelang_cutedsl import device as tl
from tilelang_cutedsl.device import f32

TARGET = tl.Target('sm_90a')
KERNELS = ('increment_kernel',)


@cute.kernel(preprocess=False)
@tl.kernel_body(TARGET)
def increment_kernel(x, y):
    tx = tl.thread_idx('x', 128)
    for i in tl.loop(2, unroll=True):
        broadcast_var = f32(1.0)
        y.store(i * 512 + tx * 4, x.load(i * 512 + tx * 4, 4) + tl.broadcast(broadcast_var, 4))


@cute.jit(preprocess=False)
def launch(x, y):
    tl.name_kernel(increment_kernel, 'increment_kernel')
    increment_kernel(
        tl.tensor_argument(x, f32, noalias=True, readonly=True),
        tl.tensor_argument(y, f32, noalias=True),
    ).launch(grid=(1, 1, 1), block=(128, 1, 1), min_blocks_per_mp=1)


def build(directory):
    fakes = (
        tl.fake_tensor(f32, (1024,)),  # x
        tl.fake_tensor(f32, (1024,)),  # y
    )
    return tl.build(launch, fakes, TARGET, directory)
"""
