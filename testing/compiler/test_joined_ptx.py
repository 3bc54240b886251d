"""With CuTeDSL 4.8 and an older nvJitLink, imported C joins the kernel as PTX. Here every release takes that route."""

import pytest
import tilelang.language as T
import torch
from support import foreign_kernels
from support.compiling import built, compilation

from tilelang_cutedsl.compat import cutedsl
from tilelang_cutedsl.runtime import Kernel
from tilelang_cutedsl.toolchain import dsl
from tilelang_cutedsl.toolchain.sass import disassemble

SOURCE = """
__device__ float both(float x) {
  if (x < 0) return 0;
  if (x > 1e30f) printf("from C\\n");
  return sinf(x) + threadIdx.x;
}
__device__ int swapped(int x) {
  __shared__ int kept[32];
  int old = x < 0 ? 0 : kept[threadIdx.x];
  kept[threadIdx.x] = x;
  return old;
}
"""


@T.prim_func
def alike_on_both_sides(X: T.Tensor((32,), "float32"), Y: T.Tensor((3, 32), "float32")):
    """Each side has a string, `printf` and libdevice's table for sines."""
    with T.Kernel(1, threads=32, prelude=SOURCE):
        t = T.get_thread_binding()
        if X[t] > 1e30:
            T.print(X[t])
        Y[0, t] = T.call_extern("float32", "both", X[t]) + T.call_extern("float32", "both", -X[t]) + T.sin(X[t])
        Y[1, t] = T.call_extern("int32", "swapped", -1 - t)
        Y[2, t] = T.call_extern("int32", "swapped", t)


@pytest.fixture
def as_ptx(monkeypatch):
    monkeypatch.setattr(cutedsl, "links_only_ptx", lambda: True)


def test_calls_are_inlined(as_ptx):
    binary = built(foreign_kernels.plain_c)
    assert "tilelang_cutedsl_call_0" in binary.ptx and "CALL" not in disassemble(binary.cubin)


@pytest.mark.parametrize("flags", [[], ["-lineinfo"]])
def test_names_that_both_sides_use_stay_apart(as_ptx, flags):
    assert "$imported" in built(alike_on_both_sides, compile_flags=flags).ptx


def results(func, *tensors):
    compiled, copies = compilation(func), [each.clone() for each in tensors]
    Kernel(compiled.finish(compiled.source, dsl.build(compiled.source), compiled.plan))(*copies)
    return copies


@pytest.mark.gpu
def test_results(as_ptx):
    x, t = torch.randn(32, device="cuda") * 1e6, torch.arange(32.0, device="cuda")
    _, y = results(alike_on_both_sides, x, torch.zeros(3, 32, device="cuda"))
    torch.testing.assert_close(y, torch.stack([x.abs().sin() + t + x.sin(), 0 * t, -1 - t]))
