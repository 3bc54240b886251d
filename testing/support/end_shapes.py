"""Hand-written accesses of several elements, over a tensor that ends inside one of them."""

import tilelang.language as T

THREADS = 4


def copying(shape, dtype, count, safe_value=None, skips=None):
    """`Out` gets what the copies left in shared memory. The thread `skips` has a false predicate."""

    @T.prim_func
    def copy(A: T.Tensor(shape, dtype), Out: T.Tensor((THREADS * count,), dtype)):
        with T.Kernel(1, threads=THREADS):
            at, tile = T.get_thread_binding() * count, T.alloc_shared((THREADS * count,), dtype)
            if safe_value is not None:
                T.annotate_safe_value({A: safe_value})
            T.ptx_cp_async(
                T.access_ptr(tile[at], "w", count),
                T.access_ptr(A[at] if len(shape) == 1 else A[at // shape[1], at % shape[1]], "r", count),
                count,
                None if skips is None else at != skips * count,
            )
            T.ptx_commit_group()
            T.ptx_wait_group(0)
            for i in T.serial(count):
                Out[at + i] = tile[at + i]

    return copy


def adding(length, lanes, returns):
    add = {2: T.atomic_addx2, 4: T.atomic_addx4}[lanes]

    @T.prim_func
    def accumulate(Total: T.Tensor((length,), "float32"), Before: T.Tensor((THREADS * lanes,), "float32")):
        with T.Kernel(1, threads=THREADS):
            at, values = T.get_thread_binding() * lanes, T.alloc_local((lanes,), "float32")
            for i in T.serial(lanes):
                values[i] = at + i
            if returns:
                Before[at : at + lanes] = add(Total[at], values[0], return_prev=True)
            else:
                add(Total[at], values[0])

    return accumulate


def padding(rows, columns, threads):
    """Copies two tiles from a tensor that lacks the last four rows."""

    @T.prim_func
    def pad(A: T.Tensor((2 * rows - 4, columns), "float32"), Out: T.Tensor((2 * rows, columns), "float32")):
        with T.Kernel(1, threads=threads):
            tile = T.alloc_shared((rows, columns), "float32")
            T.annotate_safe_value({A: -9.0})
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[k * rows, 0], tile)
                for i, j in T.Parallel(rows, columns):
                    Out[k * rows + i, j] = tile[i, j]

    return pad


def slicing(length):
    """Copies slices of four out of `A` and into `Back`."""

    @T.prim_func
    def move(A: T.Tensor((length,), "float32"), Out: T.Tensor((16,), "float32"), Back: T.Tensor((length,), "float32")):
        with T.Kernel(1, threads=THREADS):
            at = T.get_thread_binding() * 4
            Out[at : at + 4] = A[at : at + 4]
            Back[at : at + 4] = Out[at : at + 4]

    return move
