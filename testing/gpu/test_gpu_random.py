"""Random numbers, bit for bit against TileLang's CUDA backend."""

import importlib.util
from pathlib import Path

import pytest
import tilelang
import torch
from support.random_kernels import GENERATORS, ROUNDS, STARTS, WIDTH, draw_everything

pytestmark = pytest.mark.gpu


@pytest.fixture
def curand_flags(tmp_path):
    """A small toolkit lacks cuRAND's headers. Torch's wheels bring them, among others that may not suit this nvcc."""
    for root in getattr(importlib.util.find_spec("nvidia"), "submodule_search_locations", ()):
        for header in Path(root).glob("cu*/include/curand*.h"):
            if not (tmp_path / header.name).exists():
                (tmp_path / header.name).symlink_to(header)
    return [f"-I{tmp_path}"]


def bits_drawn(kernel):
    shape = (len(STARTS), ROUNDS, WIDTH)
    results = [torch.zeros(shape, dtype=dtype, device="cuda") for dtype in (torch.int32, torch.int32, torch.int64)]
    kinds = (torch.uint32, torch.float32, torch.float64)
    kernel(torch.tensor(STARTS, device="cuda"), *(bits.view(kind) for bits, kind in zip(results, kinds, strict=True)))
    return results


@pytest.mark.parametrize("generator", GENERATORS)
def test_streams_are_those_of_the_cuda_backend(generator, curand_flags, monkeypatch):
    monkeypatch.delenv("TILELANG_CUTEDSL_FORCE", raising=False)
    func = draw_everything(generator)
    ours, theirs = tilelang.compile(func), tilelang.compile(func, target="cuda", compile_flags=curand_flags)
    assert "curand_init" in theirs.get_kernel_source() and "curand_init" not in ours.get_kernel_source()
    torch.testing.assert_close(bits_drawn(ours), bits_drawn(theirs), rtol=0, atol=0)
