"""What the launcher asks of the driver."""

import ctypes
import dataclasses
import gc
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch
from launcher import programs as P

from tilelang_cutedsl.errors import ArgumentError, LaunchError, SetupError
from tilelang_cutedsl.runtime import Kernel, _launcher

INVALID_VALUE, NO_DEVICE, INVALID_IMAGE, NO_BINARY_FOR_GPU, ILLEGAL_ADDRESS = 1, 100, 200, 209, 700


def bf16(*shape):
    return torch.empty(shape, dtype=torch.bfloat16)


def ints(size):
    return torch.empty(size, dtype=torch.int32)


def descriptor(tensor):
    """The stand-in's encoding."""
    return tensor.data_ptr() + (len(tensor) << 64)


def test_tiled_descriptors_are_passed_by_value_and_reused(build, driver):
    kernel, x, w, y = build(P.linear), bf16(100, 256)[:, 128:], bf16(64, 128), bf16(100, 64)
    kernel(x, w, y)
    *_, launch = events = driver.events()
    encoded = {event.address: event for event in events if event.call == "encode"}[x.data_ptr()]
    assert (encoded.dtype, encoded.shape, encoded.strides, encoded.box) == (9, [128, 100], [512], [64, 64])
    assert (encoded.element_strides, encoded.modes) == ([1, 1], [0, 3, 2, 0])
    assert launch.params[:3] == [descriptor(w), descriptor(x), descriptor(y)] and launch.shared >= 4 * 64 * 64 * 2
    kernel(x, w, y)
    assert [event.call for event in driver.events()] == ["launch"]
    kernel(x[:70], w, y[:70])
    *encodes, launch = driver.events()
    assert len(encodes) == 2 and launch.params[:3] == [descriptor(w), descriptor(x[:70]), descriptor(y[:70])]


def test_im2col_descriptor(build, driver):
    x = torch.empty(2, 16, 8, 64, dtype=torch.float16)
    build(P.convolution, out_idx=[2])(x, torch.empty(576, 64, dtype=torch.float16))
    (encoded,) = (event for event in driver.events("encode") if event.address == x.data_ptr())
    assert (encoded.shape, encoded.strides) == ([64, 8, 16, 2], [128, 1024, 16384])
    assert (encoded.lower, encoded.upper, encoded.channels, encoded.pixels) == ([-1, -1], [-1, -1], 64, 128)


def test_tma_refuses_what_the_hardware_cannot_address(build, driver):
    kernel, w = build(P.linear, out_idx=[2]), bf16(64, 128)
    with pytest.raises(ArgumentError, match=r"'X' is copied by TMA.* aligned to 16 bytes.* dimension 0 is 264 bytes"):
        kernel(bf16(8, 132)[:, :128], w)
    with pytest.raises(ArgumentError, match="'X' must be aligned to 16 bytes"):
        kernel(bf16(8, 256)[:, 4:132], w)
    assert driver.events() == []
    kernel(bf16(1, 132)[:, :128], w)
    assert driver.launch().grid == [1, 1, 1], "the stride of a single row does not matter"


def test_an_empty_tensor_gets_a_descriptor_of_zeros(build, driver):
    assert build(P.linear, out_idx=[2])(bf16(0, 128), bf16(64, 128)).shape == (0, 64)
    *events, cleared, launch = driver.events()
    shapes = [event.shape for event in events if event.call == "encode" and event.address == cleared.address]
    assert shapes == [[1, 1], [1, 1]] and (cleared.value, launch.call) == (0, "launch")


def test_kernels_share_a_workspace(build, driver):
    x = torch.empty(10)
    y = build(P.through_workspace, out_idx=[1])(x)
    first, second = driver.launches()
    assert (first.params[0], second.params[0]) == (x.data_ptr(), y.data_ptr())
    assert first.params[1] == second.params[1] != 0 and driver.allocated[-1] == ((120,), torch.uint8, 0)


def test_only_the_kernel_that_waits_is_launched_early(build, driver):
    build(P.dependent)(ints(2))
    assert [launch.attributes for launch in driver.launches()] == [{}, {"dependent": 1}]


def test_a_kernel_that_waits_first_is_launched_early_in_a_graph_only(build, driver):
    waiting, other = build(P.clustered, waiting=["clustered_kernel"]), build(P.clustered)
    waiting(ints(4))
    driver.capture(5)
    waiting(ints(4))
    other(ints(4))
    assert [launch.attributes.get("dependent") for launch in driver.launches()] == [None, 1, None]


def test_clusters(build, driver):
    build(P.clustered)(ints(4))
    launch = driver.launch()
    assert (launch.grid, launch.block, launch.attributes) == ([4, 1, 1], [1, 1, 1], {"cluster": [2, 1, 1]})


def test_a_cooperative_grid_must_be_resident(build, driver):
    kernel = build(P.cooperative, out_idx=[1])
    kernel(ints(264))
    assert driver.launch().attributes == {"cooperative": 1}
    with pytest.raises(
        LaunchError, match=r"T.sync_grid, so all its 265 blocks .* holds 264 \(of 1024 threads.* 132 SMs"
    ):
        kernel(ints(265))
    assert driver.events() == []


def test_l2_persistence_lasts_for_the_call(build, driver):
    kernel, x = build(P.persisting, out_idx=[1]), torch.empty(1000)
    kernel(x)
    _, raised, launch, reset, restored = driver.events()
    assert (raised.bytes, reset.call, restored.bytes) == (4000, "l2_reset", 0)
    assert launch.attributes == {"window": [x.data_ptr(), 4000, 0.5, True]}
    driver.capture(0x10)
    kernel(torch.empty(9 << 20))
    (launch,) = driver.events()
    assert launch.attributes["window"][1] == 32 << 20


def test_dynamic_shared_memory(build, driver):
    build(P.shared_bytes, 200_000)(ints(128))
    assert driver.launch().shared == 200_000
    with pytest.raises(LaunchError, match=r"needs 400000 bytes of shared memory, .* at most 232448"):
        build(P.shared_bytes, 400_000)(ints(128))


def test_every_call_reads_the_current_stream(build, driver):
    kernel = build(P.no_parameters)
    for stream in (0, 0x10, 0x20, 0):
        driver.c.set_stream(stream)
        kernel()
        assert driver.launch().stream == stream


def test_fresh_threads_race_for_the_first_launch(build, driver):
    kernel, w = build(P.linear, out_idx=[2]), bf16(64, 128)

    def work(index):
        driver.c.set_stream(index)
        x = bf16(index, 128)
        assert all(kernel(x, w).shape == (index, 64) for _ in range(100))
        assert driver.c.get_context() == -1
        return x

    with ThreadPoolExecutor(8) as pool:
        inputs = list(pool.map(work, range(1, 9)))
    events = driver.events()
    launches = [event for event in events if event.call == "launch"]
    assert len(launches) == 800 and sum(event.call == "load" for event in events) == 1
    assert all(launch.params[1] == descriptor(inputs[launch.stream - 1]) for launch in launches)


def test_modules_are_unloaded_later_and_never_under_a_graph(build, driver):
    def run_and_drop():
        build(P.no_parameters)()
        gc.collect(0)
        events = driver.events()
        return events[-2].module, [event.module for event in events if event.call == "unload"]

    plain, unloaded = run_and_drop()
    assert unloaded == []
    driver.capture(0x10)
    _, unloaded = run_and_drop()
    assert unloaded == [], "unloading would spoil the capture"
    driver.capture(0)
    _, unloaded = run_and_drop()
    assert unloaded == [plain]


@pytest.mark.parametrize(
    "call, code, message",
    [
        (
            "cuLaunchKernelEx",
            ILLEGAL_ADDRESS,
            r"kernel 'linear_kernel' with grid \(1, 1, 1\).*CUDA_ERROR_ILLEGAL_ADDRESS",
        ),
        ("cuModuleLoadData", NO_BINARY_FOR_GPU, r"compiled for sm_90a, which cuda:0 \(sm_89\) cannot run"),
        ("cuModuleGetFunction", INVALID_VALUE, "cannot load kernel 'linear_kernel': CUDA_ERROR_INVALID_VALUE"),
        ("cuTensorMapEncodeTiled", INVALID_VALUE, "TMA descriptor of argument 'W'.*CUDA_ERROR_INVALID_VALUE"),
    ],
)
def test_driver_errors_name_the_fault_and_the_kernel(build, driver, call, code, message):
    kernel, args = build(P.linear, out_idx=[2]), (bf16(8, 128), bf16(64, 128))
    driver.fail(call, code)
    with pytest.raises(LaunchError, match=f"linear: .*{message}"):
        kernel(*args)
    driver.fail("", 0)
    kernel(*args)
    assert driver.launch().params[0] == descriptor(args[1])


@pytest.mark.parametrize("code", [INVALID_IMAGE, NO_BINARY_FOR_GPU])
@pytest.mark.parametrize("version", [12080, 13000])
def test_a_driver_that_is_too_old_is_told_what_to_install(driver, version, code):
    ctypes.c_int.in_dll(driver.c, "driver_version").value = version
    artifact = P.artifact(P.affine, out_idx=[1])
    kernel = _launcher.Launcher(dict(artifact.plan), artifact.binary.cubin, artifact.arch, driver.connector())
    driver.fail("cuModuleLoadData", code)
    with pytest.raises(LaunchError) as raised:
        kernel(torch.empty(8, 256))
    assert ("CUDA 13, and this is for 12.8. Install NVIDIA's driver 580" in str(raised.value)) == (version == 12080)


def test_a_machine_without_a_gpu_is_told_so(driver):
    with pytest.raises(SetupError, match=r"needs an NVIDIA GPU.*no driver was found"):
        _launcher.open_platform(dataclasses.replace(driver.hooks(), driver="libmissing.so.1"))
    driver.fail("cuInit", NO_DEVICE)
    with pytest.raises(SetupError, match=r"needs an NVIDIA GPU.*CUDA_ERROR_NO_DEVICE"):
        driver.connector()


def test_a_kernel_needs_nothing_heavy_until_it_is_called():
    script = """
import pickle, sys
kernel = pickle.load(sys.stdin.buffer)
print(kernel, kernel.source, kernel.ptx, sorted({"tilelang", "tvm", "cutlass", "torch"} & set(sys.modules)))
"""
    kernel = pickle.dumps(Kernel(P.artifact(P.affine, out_idx=[1])))
    output = subprocess.run([sys.executable, "-c", script], input=kernel, capture_output=True, check=True).stdout
    assert output.decode().strip() == "<Kernel affine(X) for sm_90a> source ptx []"


def test_launches_and_refusals_leak_nothing(build, driver):
    kernel, x, w = build(P.linear, out_idx=[2]), bf16(8, 128), bf16(64, 128)
    driver.stop_recording()

    def resident_after(calls):
        for _ in range(calls // 100):
            for _ in range(100):
                kernel(x, w)
            with pytest.raises(ArgumentError):
                kernel(x, x)
            driver.allocated.clear()
        return psutil.Process().memory_info().rss, sys.getrefcount(x), sys.getrefcount(torch.bfloat16)

    before, after = resident_after(10_000), resident_after(100_000)
    assert after[0] - before[0] < 1 << 20 and after[1:] == before[1:]
