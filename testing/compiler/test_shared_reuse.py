"""Without automatic barriers, two shared tiles share memory only across a barrier of the program's own."""

import pytest
import tilelang.language as T
from support.compiling import compilation

NO_BARRIERS = {"tl.disable_thread_storage_sync": True}


def in_turn(threads, between):
    @T.prim_func
    def mirror(A: T.Tensor((threads,), "int32"), Out: T.Tensor((2, threads), "int32")):
        with T.Kernel(1, threads=threads):
            t = T.get_thread_binding()
            first, second = T.alloc_shared((256,), "int32"), T.alloc_shared((256,), "int32")
            first[t] = A[t]
            T.sync_threads()
            Out[0, t] = first[threads - 1 - t]
            between()
            second[t] = A[t] + 1
            T.sync_threads()
            Out[1, t] = second[threads - 1 - t]

    return mirror


def nothing():
    pass


@pytest.mark.parametrize(
    ("threads", "between", "configs", "are_apart"),
    [
        (64, nothing, NO_BARRIERS, True),
        (64, T.sync_warp, NO_BARRIERS, True),
        (32, T.sync_warp, NO_BARRIERS, False),
        (64, T.sync_threads, NO_BARRIERS, False),
        (64, nothing, {}, False),
        (64, nothing, {**NO_BARRIERS, "tl.disable_shared_memory_reuse": False}, False),
    ],
    ids=["no barrier", "two warps", "one warp", "barrier", "automatic barriers", "reuse asked for"],
)
def test_tiles_lie_apart_unless_a_barrier_separates_them(threads, between, configs, are_apart):
    program = compilation(in_turn(threads, between), pass_configs=configs)
    (kernel,) = program.lowered.split_device.functions.values()
    assert int(kernel.attrs["dyn_shared_memory_buf"]) == (2048 if are_apart else 1024)
    assert (
        any(each.name == "shared-reuse" and each.outcome == "applied" for each in program.passes.remarks) == are_apart
    )
