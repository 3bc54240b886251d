"""`T.CUDASourceCodeKernel`: compiled by NVRTC or nvcc, and launched by our launcher."""

from dataclasses import replace

import pytest
import tilelang
import tilelang.language as T
import torch
from launcher import stand_in

import tilelang_cutedsl
from tilelang_cutedsl.device.foreign import nvcc
from tilelang_cutedsl.runtime import Kernel, hooks

SOURCE = """
extern "C" __global__ void shifted(const float* A, float* B, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) B[i] = A[i] + SHIFT;
}
"""
NEEDS_NVCC = f"#include <vector>\nint on_host() {{ return std::vector<int>(3).size(); }}\n{SOURCE}"
FLAGS = ["-DSHIFT=1234.5f"]


def whole(source=SOURCE):
    n = T.dynamic("n")

    @T.prim_func
    def main(B: T.Tensor((n,), "float32"), A: T.Tensor((n,), "float32")):
        T.CUDASourceCodeKernel(T.ceildiv(n, 32), threads=32, source_code_or_path=source, entry_name="shifted")

    return main


def mixed():
    n = T.dynamic("n")

    @T.prim_func
    def twice(B: T.Tensor((n,), "float32"), A: T.Tensor((n,), "float32")):
        T.CUDASourceCodeKernel(T.ceildiv(n, 32), threads=32, source_code_or_path=SOURCE, entry_name="shifted")
        with T.Kernel(n, threads=1, prelude="__device__ float doubled(float x) { return 2 * x; }\n") as i:
            B[i] = T.call_extern("float32", "doubled", B[i])

    return twice


@pytest.fixture
def launches(tmp_path, monkeypatch):
    """What the driver is asked for when a kernel is called."""
    driver = stand_in.StandIn(stand_in.build_library(tmp_path))
    monkeypatch.setattr(hooks, "connect", driver.connector())

    def call(kernel, *args):
        binary = kernel.artifact.binary
        listing = "".join(" ".join([info.symbol, *map(str, info.param_sizes)]) + "\n" for info in binary.kernels)
        Kernel(replace(kernel.artifact, binary=replace(binary, cubin=listing.encode())))(*args)
        return driver.launches()

    return call


def test_it_is_launched_as_written_with_the_cuda_backends_order_of_parameters(launches):
    kernel = tilelang_cutedsl.compile(whole(), compile_flags=[*FLAGS, "--ftz=true", "--maxrregcount=24"])
    assert "0f449A5000" in kernel.ptx and "add.ftz.f32" in kernel.ptx
    a, b = torch.zeros(101)[1:], torch.zeros(100)
    (launch,) = launches(kernel, b, a)
    assert (launch.symbol, launch.grid, launch.block) == ("shifted", [4, 1, 1], [32, 1, 1])
    assert launch.params == [a.data_ptr(), b.data_ptr(), 100]
    assert all(parameter.written for parameter in kernel.parameters)


def test_it_may_stand_beside_tilelangs_kernels_and_their_helpers(launches):
    kernel, x = tilelang_cutedsl.compile(mixed(), compile_flags=FLAGS), torch.zeros(64)
    assert [launch.symbol for launch in launches(kernel, x, x)] == ["shifted", "twice_kernel_1"]
    assert ".entry shifted(" in kernel.ptx and "0f449A5000" in kernel.ptx


def test_it_may_leave_out_the_last_parameters(launches):
    source = SOURCE.replace(", int n", "").replace("if (i < n)", "")
    x = torch.zeros(64)
    (launch,) = launches(tilelang_cutedsl.compile(whole(source), compile_flags=FLAGS), x, x)
    assert launch.params == [x.data_ptr()] * 2


@pytest.mark.skipif(nvcc.find() is None, reason="needs nvcc")
def test_nvcc_takes_what_nvrtc_cannot():
    assert "0f449A5000" in tilelang_cutedsl.compile(whole(NEEDS_NVCC), compile_flags=[*FLAGS, "--maxrregcount=24"]).ptx


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [('extern "C" ', "", 'no `extern "C" __global__ void shifted'), ("int n", "long n", r"\[8, 8, 8\].*\[8, 8, 4\]")],
)
def test_an_entry_that_cannot_be_launched_is_refused(old, new, complaint):
    with pytest.raises(tilelang_cutedsl.CompileError, match=complaint):
        tilelang.compile(whole(SOURCE.replace(old, new)), compile_flags=FLAGS)


@pytest.mark.gpu
@pytest.mark.parametrize(("make", "factor"), [(whole, 1), (mixed, 2)])
def test_results(make, factor):
    a = torch.randn(1000, device="cuda")
    assert torch.equal(tilelang.compile(make(), out_idx=[0], compile_flags=FLAGS)(a), (a + 1234.5) * factor)
