"""TileLang programs for the launcher's tests, and their plans with stand-in device code."""

import functools
import json

import tilelang.language as T

from tilelang_cutedsl import host
from tilelang_cutedsl.artifact import Artifact, Binary, KernelInfo
from tilelang_cutedsl.driver.stages import Compilation
from tilelang_cutedsl.options import CompileOptions


@functools.cache
def plan_of(program, *args, out_idx=()):
    """Of the program as written, so that these tests hold whatever the optional passes do."""
    options = CompileOptions.create("sm_90a", compile_flags="--cutedsl-no-optional")
    return Compilation(program(*args), options, out_idx).plan


def kernel_infos(plan):
    sizes = {entry["name"]: tuple(entry["param_sizes"]) for entry in plan["kernels"]}
    return tuple(KernelInfo(name, f"{name}_0", each, 0, 0, 0) for name, each in sizes.items())


def artifact(program, *args, out_idx=(), waiting=()):
    plan = plan_of(program, *args, out_idx=tuple(out_idx))
    infos = kernel_infos(plan)
    plan = json.loads(json.dumps(host.with_symbols(plan, infos, dict.fromkeys(waiting, True))))
    cubin = "".join(" ".join([info.symbol, *map(str, info.param_sizes)]) + "\n" for info in infos).encode()
    return Artifact(plan["name"], "sm_90a", "source", Binary("ptx", cubin, infos), plan)


def affine():
    rows = T.dynamic("rows")

    @T.prim_func
    def affine(X: T.Tensor((rows, 256), "float32"), Y: T.Tensor((rows, 256), "float32")):
        with T.Kernel(T.ceildiv(rows, 4), threads=128) as b:
            for i, j in T.Parallel(4, 256):
                Y[b * 4 + i, j] = X[b * 4 + i, j] * 2 + 1

    return affine


def strided_copy(dtype="float32"):
    """One element per thread, so no vector accesses."""
    rows, pitch = T.dynamic("rows"), T.dynamic("pitch")

    @T.prim_func
    def strided_copy(X: T.StridedTensor((rows, 32), (pitch, 1), dtype), Y: T.Tensor((rows, 32), dtype)):
        with T.Kernel(rows, threads=32) as r:
            Y[r, T.get_thread_binding()] = X[r, T.get_thread_binding()]

    return strided_copy


def packed_copy(dtype):
    rows, width = T.dynamic("rows"), T.dynamic("width")

    @T.prim_func
    def packed_copy(X: T.Tensor((rows, width), dtype), Y: T.Tensor((rows, width), dtype)):
        with T.Kernel(rows, threads=1) as r:
            for j in T.serial(width):
                Y[r, j] = X[r, j]

    return packed_copy


def packed_view():
    rows, width, pitch, step = map(T.dynamic, ("rows", "width", "pitch", "step"))

    @T.prim_func
    def packed_view(X: T.StridedTensor((rows, width), (pitch, step), "int4"), Y: T.Tensor((rows, width), "int32")):
        with T.Kernel(rows, width, threads=1) as (r, j):
            Y[r, j] = X[r, j]

    return packed_view


def counted():
    @T.prim_func
    def counted(Out: T.Tensor((1,), "int32"), columns: T.int32, rows: T.int32):
        with T.Kernel(columns, rows, threads=128):
            Out[0] = 1

    return counted


def derived_sizes():
    n, k = T.dynamic("n"), T.dynamic("k")

    @T.prim_func
    def derived_sizes(
        Top: T.Tensor((T.min(n, 8), T.max(k, 1)), "int32"),
        Pairs: T.Tensor((2 * n + 1,), "int32"),
        Blocks: T.Tensor((T.ceildiv(n, 4), k), "int32"),
        count: T.int32,
        Tail: T.Tensor((n - 2,), "int64"),
        Total: T.Tensor((), "int32"),
    ):
        with T.Kernel(1, threads=1):
            Top[0, 0] = Pairs[0] + Blocks[0, 0] + count + n + k
            Tail[0] = 0
            Total[()] = 1

    return derived_sizes


def optional_inputs():
    n = T.dynamic("n")

    @T.prim_func
    def optional_inputs(A: T.Tensor((n,), "int32"), B: T.Tensor((n,), "int32"), Out: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            Out[0] = n

    return optional_inputs


def scalars():
    @T.prim_func
    def scalars(
        Out: T.Tensor((12,), "float64"),
        a: T.bool,
        b: T.int8,
        c: T.uint16,
        d: T.int32,
        e: T.int64,
        f: T.uint64,
        g: T.float16,
        h: T.bfloat16,
        i: T.float32,
        j: T.float64,
        k: T.float8_e4m3fn,
        m: T.float8_e5m2,
    ):
        with T.Kernel(1, threads=1):
            Out[0] = a
            Out[1] = b
            Out[2] = c
            Out[3] = d
            Out[4] = e
            Out[5] = f
            Out[6] = g
            Out[7] = h
            Out[8] = i
            Out[9] = j
            Out[10] = T.cast(k, "float32")
            Out[11] = T.cast(m, "float32")

    return scalars


def host_value(function, dtype, result):
    """Passes `function(a, b)`, computed on the host, to a kernel."""

    @T.prim_func
    def host_value(Out: T.Tensor((1,), result), a: T.dtype(dtype), b: T.dtype(dtype)):
        held = T.alloc_local((1,), result)  # a plain binding would move into the kernel
        held[0] = function(a, b)
        value = held[0]
        with T.Kernel(1, threads=1):
            Out[0] = value

    return host_value


def host_control():
    @T.prim_func
    def host_control(Out: T.Tensor((64,), "int32"), steps: T.int32):
        for step in T.serial(steps):
            if step % 2 == 0:
                with T.Kernel(step + 1, threads=32) as b:
                    Out[b] += step
            else:
                with T.Kernel(1, threads=64):
                    Out[0] -= step
        assert steps != 7, "seven steps are too many"

    return host_control


def halving():
    @T.prim_func
    def halving(Out: T.Tensor((64,), "int32"), size: T.int32):
        left = T.alloc_var("int32", init=1)
        left = left * size
        while left > 1:
            blocks = left
            with T.Kernel(blocks, threads=1) as b:
                Out[b] += 1
            left = left // 2

    return halving


def assuming():
    n = T.dynamic("n")

    @T.prim_func
    def assuming(X: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 128), threads=32) as b:
            T.assume(n % 4 == 0)
            for i in T.Parallel(128):
                X[b * 128 + i] = 0

    return assuming


def linear():
    tokens, pitch = T.dynamic("tokens"), T.dynamic("pitch")

    @T.prim_func
    def linear(
        X: T.StridedTensor((tokens, 128), (pitch, 1), "bfloat16"),
        W: T.Tensor((64, 128), "bfloat16"),
        Y: T.Tensor((tokens, 64), "bfloat16"),
    ):
        with T.Kernel(T.max(T.ceildiv(tokens, 64), 1), threads=128) as b:
            xs, ws = T.alloc_shared((64, 64), "bfloat16"), T.alloc_shared((64, 64), "bfloat16")
            ys, acc = T.alloc_shared((64, 64), "bfloat16"), T.alloc_fragment((64, 64), "float32")
            T.assume(pitch % 4 == 0)
            T.clear(acc)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(X[b * 64, k * 64], xs)
                T.copy(W[0, k * 64], ws)
                T.gemm(xs, ws, acc, transpose_B=True)
            T.copy(acc, ys)
            T.copy(ys, Y[b * 64, 0])

    return linear


def convolution():
    @T.prim_func
    def convolution(
        X: T.Tensor((2, 16, 8, 64), "float16"), W: T.Tensor((576, 64), "float16"), Y: T.Tensor((256, 64), "float16")
    ):
        with T.Kernel(2, threads=128) as b:
            xs, ws = T.alloc_shared((128, 64), "float16"), T.alloc_shared((64, 64), "float16")
            acc = T.alloc_fragment((128, 64), "float32")
            T.clear(acc)
            for k in T.Pipelined(9, num_stages=2):
                T.im2col(X, xs, b, k, 3, 1, 1, 1)
                T.copy(W[k * 64, 0], ws)
                T.gemm(xs, ws, acc)
            T.copy(acc, Y[b * 128, 0])

    return convolution


def through_workspace():
    n = T.dynamic("n")

    @T.prim_func
    def through_workspace(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        staged = T.alloc_global((n, 3), "float32")
        with T.Kernel(n, threads=1) as i:
            staged[i, 2] = X[i] + 1
        with T.Kernel(n, threads=1) as i:
            Y[i] = staged[n - 1 - i, 2]

    return through_workspace


def clustered():
    @T.prim_func
    def clustered(Out: T.Tensor((4,), "int32")):
        with T.ClusterKernel(4, threads=1, cluster_dims=(2, 1, 1)) as b:
            Out[b] = T.block_rank_in_cluster()

    return clustered


def dependent():
    @T.prim_func
    def dependent(Out: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=1):
            Out[0] = 1
            T.pdl_trigger()
        with T.Kernel(1, threads=1):
            T.pdl_sync()
            Out[1] = Out[0] + 1

    return dependent


def cooperative():
    n = T.dynamic("n")

    @T.prim_func
    def cooperative(A: T.Tensor((n,), "int32"), B: T.Tensor((n,), "int32")):
        with T.Kernel(n, threads=1024) as b:
            A[b] = b
            T.sync_grid()
            B[b] = A[n - 1 - b]

    return cooperative


def persisting():
    n = T.dynamic("n")

    @T.prim_func
    def persisting(X: T.Tensor((n,), "float32"), Y: T.Tensor((1,), "float32")):
        with T.Kernel(1, threads=1):
            T.annotate_l2_hit_ratio({X: 0.5})
            Y[0] = X[0]

    return persisting


def shared_bytes(count):
    @T.prim_func
    def shared_bytes(Out: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=128):
            staged, thread = T.alloc_shared((count // 4,), "int32"), T.get_thread_binding()
            staged[thread] = thread
            Out[thread] = staged[127 - thread]

    return shared_bytes


def host_mapped():
    @T.prim_func
    def host_mapped(Host: T.Tensor((32,), "float32"), Y: T.Tensor((32,), "float32")):
        T.annotate_host_mapped_buffers(Host)
        with T.Kernel(32, threads=1) as i:
            Y[i] = Host[i] + 1

    return host_mapped


def pointers():
    @T.prim_func
    def pointers(source: T.ptr, target: T.ptr, n: T.int32):
        X, Y = T.make_tensor(source, (n,), "float32"), T.make_tensor(target, (n,), "float32")
        with T.Kernel(n, threads=1) as i:
            Y[i] = X[i]

    return pointers


def no_parameters():
    @T.prim_func
    def no_parameters():
        with T.Kernel(3, 2, threads=(8, 4)):
            T.sync_threads()

    return no_parameters


def accesses():
    @T.prim_func
    def accesses(
        Scalar: T.Tensor((128,), "float16"),
        Pair: T.Tensor((64,), "float32"),
        Async: T.Tensor((128,), "float16"),
        Counter: T.Tensor((1,), "int32"),
        Opaque: T.Tensor((32,), "float32"),
        Unused: T.Tensor((1,), "float32"),
        Wide: T.Tensor((128,), "float32"),
    ):
        with T.Kernel(1, threads=32):
            thread, staged = T.get_thread_binding(), T.alloc_shared((128,), "float16")
            T.async_copy(Async, staged)
            T.ptx_wait_group(0)
            for i in T.Parallel(64):
                Pair[i] = Pair[i] + 1
            T.atomic_add(Counter[0], T.cast(Scalar[thread * 3] + staged[thread], "int32"))
            T.call_extern("handle", "helper", T.address_of(Opaque[thread]))
            for i in T.Parallel(128):
                Wide[i] = 0

    return accesses
