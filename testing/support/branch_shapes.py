"""A kernel whose warpgroups each take a branch with a barrier in it, between accesses by all threads."""

import tilelang.language as T

STEPS = 16


def mirroring():
    """Out[k] is A[k] reversed, plus each half of B[k] reversed."""

    @T.prim_func
    def mirror(
        A: T.Tensor((STEPS, 256), "int32"), B: T.Tensor((STEPS, 256), "int32"), Out: T.Tensor((STEPS, 256), "int32")
    ):
        with T.Kernel(1, threads=256):
            t = T.get_thread_binding()
            common, low, high = (T.alloc_shared((size,), "int32") for size in (256, 128, 128))
            for k in T.serial(STEPS):
                common[t] = A[k, t]
                with T.ws(0):
                    low[t] = B[k, t]
                    Out[k, t] = low[127 - t] + common[255 - t]
                with T.ws(1):
                    high[t - 128] = B[k, t]
                    Out[k, t] = high[255 - t] + common[255 - t]

    return mirror
