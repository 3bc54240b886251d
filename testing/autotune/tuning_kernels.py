"""Real programs, named so that the simulated card knows how to misbehave."""

import tilelang.language as T
import torch

from tilelang_cutedsl import autotune

N = 1024


def increment(n=N, threads=128, bug="none", shared=0, spare=0):
    """`Y = X + 1`. `spare` changes nothing."""
    assert n % threads == 0, "threads must divide n"

    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(n // threads, threads=threads) as b:
            i = b * threads + T.get_thread_binding()
            if shared:
                staged = T.alloc_shared((shared // 4,), "float32")
                staged[i] = X[i]
                Y[i] = staged[shared // 4 - 1 - i] + 1.0
            elif bug == "unsupported":
                Y[i] = T.call_extern("float32", "no_such_function", X[i])
            else:
                Y[i] = X[i] + 1.0

    return main.with_attr("global_symbol", f"increment_{bug}")


def accumulate_strided(threads=128):
    @T.prim_func
    def accumulate_strided(X: T.StridedTensor((N,), (2,), "float32"), Y: T.StridedTensor((N,), (2,), "float32")):
        with T.Kernel(N // threads, threads=threads) as b:
            i = b * threads + T.get_thread_binding()
            Y[i] += X[i]

    return accumulate_strided


def accumulate(X, Y, threads=32):
    n = T.dynamic("n")
    X: T.Tensor((n,), "float32")
    Y: T.Tensor((n,), "float32")
    with T.Kernel(n // threads, threads=threads) as b:
        i = b * threads + T.get_thread_binding()
        Y[i] += X[i]


def tune(space, x=None, **options):
    """Tune `increment` on `x`."""
    x = torch.arange(N, dtype=torch.float32) if x is None else x
    return autotune.tune(increment, space, {"X": x}, out_idx=-1, **options)


def threads(*counts):
    return [{"threads": count} for count in counts]


def statuses(result):
    return [trial.status for trial in sorted(result.trials, key=lambda trial: trial.index)]
