"""T.print and T.device_assert on a card."""

import ctypes

import pytest
import tilelang
import tilelang.language as T
import torch
from gpu_checks import dev
from gpu_isolation import isolated

pytestmark = pytest.mark.gpu

AWKWARD = "100%d %s %n \"quoted\" 'too' back\\slash {braces}"


@T.prim_func
def talking(A: T.Tensor((2,), "int32"), B: T.Tensor((2,), "bfloat16")):
    with T.Kernel(1, threads=2):
        i = T.get_thread_binding()
        # What T.device_assert does, but on a machine without nvcc too.
        T.call_intrin("void", tilelang.tvm.ir.Op.get("tl.device_assert_with_msg"), A[i] != 13, AWKWARD)
        if i == 1:
            T.print(T.cast(A[i], "int64") << 32, AWKWARD)
            T.print(A[i] < 0, "negative")
            T.print(B[i], "half")


def printed(capfd):
    ctypes.CDLL(None).fflush(None)
    return capfd.readouterr().out.splitlines()


def arguments(*numbers):
    return dev(torch.tensor(numbers, dtype=torch.int32)), dev(torch.tensor([0, 1.5], dtype=torch.bfloat16))


def test_messages_stay_text(capfd):
    kernel = tilelang.compile(talking)
    printed(capfd)
    kernel(*arguments(0, -3))
    torch.cuda.synchronize()
    here = "BlockIdx=(0, 0, 0), ThreadIdx=(1, 0, 0)"
    assert printed(capfd) == [
        f"msg='{AWKWARD}' {here}: dtype=long value=-12884901888",
        f"msg='negative' {here}: dtype=bool value=true",
        f"msg='half' {here}: dtype=bfloat16_t value=1.500000",
    ]


def fail_an_assertion():
    tilelang.compile(talking)(*arguments(13, 0))
    with pytest.raises(RuntimeError, match="device-side assert"):
        torch.cuda.synchronize()


def test_a_failed_assertion_ends_the_launch():
    isolated(fail_an_assertion)
