"""Kernels for tensor cores, TMA and clusters. The CPU tests compile them and the GPU tests run them."""

import tilelang.language as T

NO_WGMMA = {"tl.disable_wgmma": True}
NO_ROLES = {"tl.disable_warp_specialized": True}


def gemm(m, n, k, dtype, accumulator, *, threads=128, stages=3, b_rows=True, a_scope="shared", swizzle=None):
    """C = A @ B in tiles of 128 x 64. With `b_rows`, B is given transposed."""
    depth = 32 if dtype in ("float32", "float64") else 128 if dtype == "int4" else 64

    @T.prim_func
    def product(
        A: T.Tensor((m, k), dtype), B: T.Tensor((n, k) if b_rows else (k, n), dtype), C: T.Tensor((m, n), accumulator)
    ):
        with T.Kernel(n // 64, m // 128, threads=threads) as (column, row):
            a_tile = T.alloc_shared((128, depth), dtype)
            a_registers = T.alloc_fragment((128, depth), dtype)
            b_tile = T.alloc_shared((64, depth) if b_rows else (depth, 64), dtype)
            total = T.alloc_fragment((128, 64), accumulator)
            c_tile = T.alloc_shared((128, 64), accumulator)
            if swizzle is not None:
                T.use_swizzle(2, order=swizzle)
            T.clear(total)
            for step in T.Pipelined(k // depth, num_stages=stages):
                T.copy(A[row * 128, step * depth], a_tile)
                if b_rows:
                    T.copy(B[column * 64, step * depth], b_tile)
                else:
                    T.copy(B[step * depth, column * 64], b_tile)
                if a_scope == "shared":
                    T.gemm(a_tile, b_tile, total, transpose_B=b_rows, policy=T.GemmWarpPolicy.FullRow)
                else:
                    T.copy(a_tile, a_registers)
                    T.gemm(a_registers, b_tile, total, transpose_B=b_rows, policy=T.GemmWarpPolicy.FullRow)
            T.copy(total, c_tile)
            T.copy(c_tile, C[row * 128, column * 64])

    return product


def sparse_gemm(accumulator="float32", from_registers=False):
    """A keeps two of each four elements; every four bits of `Kept` hold their two positions.

    128 rows take two instructions, so the second one's accumulator has an offset.
    """
    alloc_a = T.alloc_fragment if from_registers else T.alloc_shared

    @T.prim_func
    def sparse_product(
        A: T.Tensor((128, 32), "float16"),
        Kept: T.Tensor((128, 4), "int16"),
        B: T.Tensor((64, 64), "float16"),
        C: T.Tensor((128, 64), accumulator),
    ):
        with T.Kernel(1, threads=128):
            a, b = alloc_a((128, 32), "float16"), T.alloc_shared((64, 64), "float16")
            kept, total = T.alloc_shared((128, 4), "int16"), T.alloc_fragment((128, 64), accumulator)
            T.copy(A, a)
            T.copy(Kept, kept)
            T.copy(B, b)
            T.clear(total)
            T.gemm_sp(a, kept, b, total)
            if from_registers:
                T.warpgroup_fence_operand(total)
            T.copy(total, C)

    return sparse_product


def convolution():
    """3x3 with a border of zeros, on one 8x8 image of 64 channels."""

    @T.prim_func
    def convolve(
        Image: T.Tensor((1, 8, 8, 64), "float16"), W: T.Tensor((576, 64), "float16"), Out: T.Tensor((64, 64), "float32")
    ):
        with T.Kernel(1, threads=128) as block:
            patches, weights = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            total = T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            for tap in T.Pipelined(9, num_stages=2):
                T.im2col(Image, patches, block, tap, 3, 1, 1, 1)
                T.copy(W[tap * 64, 0], weights)
                T.gemm(patches, weights, total)
            T.copy(total, Out)

    return convolve


def bulk_copies():
    """Each of two blocks copies its row of `Line` to `Copy`, and adds its half of `Tiles` to `Sum`."""

    @T.prim_func
    def copy_and_add(
        Line: T.Tensor((2, 256), "float32"),
        Tiles: T.Tensor((32, 32), "float32"),
        Copy: T.Tensor((2, 256), "float32"),
        Sum: T.Tensor((16, 32), "float32"),
    ):
        with T.Kernel(2, threads=128) as block:
            line, tile = T.alloc_shared((256,), "float32"), T.alloc_shared((16, 32), "float32")
            loaded = T.alloc_barrier(128)
            T.tma_copy(Line[block, :], line, barrier=loaded)
            T.mbarrier_arrive(loaded)
            T.mbarrier_wait_parity(loaded, 0)
            T.copy(line, Copy[block, :])
            T.copy(Tiles[block * 16, 0], tile)
            T.atomic_add(Sum, tile, use_tma=True)

    return copy_and_add


def multicast():
    """Both blocks of a cluster receive the first one's tile."""

    @T.prim_func
    def share(A: T.Tensor((32, 128), "float16"), B: T.Tensor((32, 128), "float16")):
        with T.ClusterKernel(2, threads=128, cluster_dims=(2, 1, 1)) as block:
            tile = T.alloc_shared((32, 64), "float16")
            T.cluster_sync()  # the second block's barrier must be ready
            T.copy_cluster(A[0, block * 64], tile, cluster_mask=0b11)
            T.copy(tile, B[0, block * 64])
            T.cluster_sync()

    return share


def send_to_neighbour(length):
    """Block 0 writes A into block 1's shared memory: in bulk if it is a multiple of 16 bytes, else word by word."""

    @T.prim_func
    def send(A: T.Tensor((length,), "float32"), B: T.Tensor((length,), "float32")):
        with T.ClusterKernel(2, threads=128, cluster_dims=(2, 1, 1)):
            outbox, inbox = T.alloc_shared((length,), "float32"), T.alloc_shared((length,), "float32")
            delivered = T.alloc_cluster_barrier([1])
            for i in T.Parallel(length):
                outbox[i] = A[i]
                inbox[i] = 0
            T.cluster_sync()
            if T.block_rank_in_cluster() == 0:
                T.copy_cluster(outbox, inbox, dst_block=1, remote_barrier=delivered[0])
            else:
                T.mbarrier_wait_parity(delivered[0], 0)
                for i in T.Parallel(length):
                    B[i] = inbox[i]
            T.cluster_sync()

    return send


def wmma(shape, dtype, accumulator, memory_dtype=None):
    """C[i] = A[i] @ B.T + 3, for two matrices A. Operands narrower than a byte are given packed in `memory_dtype`."""
    m, n, k = shape
    stored, width = memory_dtype or dtype, 16 if memory_dtype else k

    @T.prim_func
    def fragments(
        A: T.Tensor((2, m, width), stored), B: T.Tensor((n, width), stored), C: T.Tensor((2, m, n), accumulator)
    ):
        with T.Kernel(1, threads=32):
            a = T.alloc_local((2 * m * k,), dtype, scope="wmma.matrix_a")
            b = T.alloc_local((n * k,), dtype, scope="wmma.matrix_b")
            c = T.alloc_local((2 * m * n,), accumulator, scope="wmma.accumulator")
            multiply = T.tvm_bmma_sync if dtype == "int1" else T.tvm_mma_sync
            T.tvm_load_matrix_sync(b.data, m, n, k, 0, T.address_of(B[0, 0]), k, "col_major")
            for i in T.unroll(2):
                T.tvm_fill_fragment(c.data, m, n, k, i, T.cast(3, accumulator))
                T.tvm_load_matrix_sync(a.data, m, n, k, i, T.address_of(A[i, 0, 0]), k, "row_major")
                multiply(c.data, i, a.data, i, b.data, 0, c.data, i)
                T.tvm_store_matrix_sync(c.data, m, n, k, i, T.address_of(C[i, 0, 0]), n, "row_major")

    return fragments


def two_products_in_tensor_memory():
    """Out = (A @ B.T) @ B.T; the first product goes back to tensor memory to be the second's left operand."""

    @T.prim_func
    def chain(A: T.Tensor((128, 128), "bfloat16"), B: T.Tensor((128, 128), "bfloat16"), Out: T.Tensor((128, 128))):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((128, 128), "bfloat16"), T.alloc_shared((128, 128), "bfloat16")
            total, operand = T.alloc_tmem((128, 128), "float32"), T.alloc_tmem((128, 128), "bfloat16")
            wide, narrow = T.alloc_fragment((128, 128), "float32"), T.alloc_fragment((128, 128), "bfloat16")
            done = T.alloc_barrier(1)
            T.copy(A, a)
            T.copy(B, b)
            T.tcgen05_gemm(a, b, total, transpose_B=True, mbar=done, clear_accum=True)
            T.mbarrier_wait_parity(done, 0)
            T.copy(total, wide)
            T.copy(wide, narrow)
            T.copy(narrow, operand)
            T.tcgen05_gemm(operand, b, total, transpose_B=True, mbar=done, clear_accum=True)
            T.mbarrier_wait_parity(done, 1)
            T.copy(total, wide)
            T.copy(wide, Out)

    return chain
