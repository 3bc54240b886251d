"""Call your own CuTeDSL functions from a TileLang kernel. Works without a GPU.

The kernel caps each logit with the hardware's tanh, and keeps the largest of each row through a pointer.
"""

import cutlass
import cutlass.cute as cute
import tilelang.language as T
import torch

import tilelang_cutedsl

ROWS, COLUMNS, CAP = 128, 32, 30.0


@tilelang_cutedsl.device_function
@cute.jit
def soft_cap(x: cutlass.Float32) -> cutlass.Float32:
    return CAP * cute.math.tanh(x / CAP, fastmath=True)


@tilelang_cutedsl.device_function
@cute.jit
def store_warp_max(destination: cute.Pointer, x: cutlass.Float32):
    for step in cutlass.range_constexpr(5):
        x = cute.arch.fmax(x, cute.arch.shuffle_sync_bfly(x, 1 << step))
    if cute.arch.lane_idx() == 0:
        cute.make_tensor(destination, 1)[0] = x


@T.prim_func
def capped_max(logits: T.Tensor((ROWS, COLUMNS), "float32"), largest: T.Tensor((ROWS,), "float32")):
    with T.Kernel(ROWS, threads=COLUMNS) as row:
        column = T.get_thread_binding()
        store_warp_max(T.access_ptr(largest[row], "w"), soft_cap(logits[row, column]))


def main():
    kernel = tilelang_cutedsl.compile(capped_max, out_idx=-1)
    print(kernel.source)
    assert "tanh.approx" in kernel.ptx and "shfl.sync.bfly" in kernel.ptx
    if torch.cuda.is_available():
        logits = 20 * torch.randn(ROWS, COLUMNS, device="cuda")
        # The instruction's relative error is up to 2**-11.
        torch.testing.assert_close(kernel(logits), (CAP * torch.tanh(logits / CAP)).amax(1), rtol=1e-3, atol=1e-5)
        print("The kernel agrees with torch.")
    else:
        print("The kernel compiled. There is no GPU here, so nothing was launched.")


if __name__ == "__main__":
    main()
