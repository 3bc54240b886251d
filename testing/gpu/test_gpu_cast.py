"""Conversions on a card: every value of the types of 16 bits or fewer, and the ties and NaNs of the others."""

import numpy as np
import pytest
import tilelang
import torch
from support import cast_kernels as kernels
from support import conversions
from support.cast_kernels import FP4, SIZE

pytestmark = pytest.mark.gpu


def checked(status, *values):
    assert int(status) == 0, status
    return values[0] if values else None


def run(table):
    from cuda.bindings import driver

    major, minor = torch.cuda.get_device_capability()
    built = table.build(f"sm_{major}{minor}{'a' * (major >= 9)}")
    memory = torch.from_numpy(table.memory()).cuda()
    torch.cuda.synchronize()
    module = checked(*driver.cuModuleLoadData(built.cubin))
    kernel = checked(*driver.cuModuleGetFunction(module, built.symbols[0].encode()))
    address = np.array([memory.data_ptr()], np.uint64)
    parameters = np.array([address.ctypes.data], np.uint64)
    checked(*driver.cuLaunchKernel(kernel, 1, 1, 1, conversions.THREADS, 1, 1, 0, 0, parameters.ctypes.data, 0))
    torch.cuda.synchronize()
    checked(*driver.cuModuleUnload(module))
    return memory.cpu().numpy()


@pytest.mark.parametrize("cases", conversions.TABLES)
def test_results(cases):
    table = conversions.Table(cases())
    table.check(run(table))


def on_card(array, dtype):
    return torch.from_numpy(array.view(np.uint8)).cuda().view(dtype)


def as_bytes(tensor):
    return tensor.view(torch.uint8).cpu().numpy()


def test_kernel_with_rounding_modes_and_cuda_functions():
    arrays = kernels.with_modes_arguments()
    dtypes = (torch.float32, torch.int32, torch.int8, torch.bfloat16, torch.float16, torch.int32)
    tensors = list(map(on_card, arrays, dtypes))
    tilelang.compile(kernels.with_modes())(*tensors)
    kernels.check_with_modes(*arrays[:2], *map(as_bytes, tensors[2:]))


def test_fast_math_keeps_the_subnormals_that_fp4_is_rounded_with():
    x, out = kernels.random_nibbles(), torch.zeros(SIZE // 2, dtype=torch.int8, device="cuda")
    kernel = tilelang.compile(kernels.rescale(FP4, FP4), pass_configs={"tl.enable_fast_math": True})
    kernel(on_card(x, torch.int8), out, 1.25)
    kernels.check_rescaled_fp4(x, as_bytes(out), 1.25)
