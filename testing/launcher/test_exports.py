"""DLPack exports that own their memory, as the protocol allows."""

import dataclasses
import time
import weakref

import numpy as np
import pytest
import torch
from launcher import programs as P

import tilelang_cutedsl
from tilelang_cutedsl.errors import ArgumentError, LaunchError
from tilelang_cutedsl.runtime import _launcher


class Exporter:
    def __init__(self, array, copy):
        self.array, self.copy = array, copy

    def __dlpack__(self, **options):
        return self.copy(self.array).__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize("outcome", ["launched", "refused by the driver", "refused by the launcher"])
def test_exports_live_until_the_launch_and_are_then_handed_on(driver, outcome):
    copies, held = [], []

    def copy(array):
        copies.append(weakref.ref(result := torch.empty(array.shape).numpy()))
        return result

    platform = _launcher.open_platform(dataclasses.replace(driver.hooks(), hold=lambda *given: held.append(given)))
    artifact = P.artifact(P.affine)
    kernel = _launcher.Launcher(dict(artifact.plan), artifact.binary.cubin, artifact.arch, lambda: platform)
    x, y = (Exporter(np.empty((rows, 256)), copy) for rows in (8, 4 if "launcher" in outcome else 8))
    if outcome == "launched":
        kernel(x, y)
        assert driver.launch().params[:2] == [each().ctypes.data for each in copies]
    else:
        driver.fail("cuLaunchKernelEx", 1)
        with pytest.raises(ArgumentError if "launcher" in outcome else LaunchError):
            kernel(x, y)
    assert [(len(exports), device) for exports, device in held] == ([] if "launcher" in outcome else [(2, 0)])
    held.clear()
    assert [each() for each in copies] == [None, None]


@pytest.mark.gpu
def test_an_export_outlives_a_kernel_that_waits_on_another_stream():
    kernel, x = tilelang_cutedsl.compile(P.affine(), out_idx=-1), torch.ones(4096, 256, device="cuda")
    kernel(x)
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()

    def copy(tensor):
        with torch.cuda.stream(producer):
            result = tensor.clone()
        producer.synchronize()
        return result

    torch.cuda.synchronize()
    before = torch.cuda.memory_allocated()
    with torch.cuda.stream(consumer):
        torch.cuda._sleep(500_000_000)
        y = kernel(Exporter(x, copy))
    with torch.cuda.stream(producer):
        torch.zeros_like(x)  # It takes the export's memory if that is free.
    torch.cuda.synchronize()
    assert y.unique().tolist() == [3.0]
    del y
    deadline = time.monotonic() + 5
    while torch.cuda.memory_allocated() > before:
        assert time.monotonic() < deadline, "the export was never released"
        time.sleep(0.01)


@pytest.mark.gpu
def test_a_graph_can_be_captured_while_exports_wait():
    kernel, x = tilelang_cutedsl.compile(P.affine(), out_idx=-1), torch.ones(8, 256, device="cuda")
    exporter, graph = Exporter(x, lambda tensor: tensor), torch.cuda.CUDAGraph()
    kernel(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(8):
            torch.cuda._sleep(20_000_000)
            kernel(exporter)
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        y = kernel(exporter)
        time.sleep(0.3)
        graph.capture_end()
    x.fill_(2)
    graph.replay()
    assert y.unique().tolist() == [5.0]
