"""What a call accepts, refuses and returns."""

import ctypes
import struct
import warnings

import ml_dtypes
import numpy as np
import pytest
import torch
from launcher import programs as P
from launcher.stand_in import HOST_MAPPING

from tilelang_cutedsl.errors import ArgumentError, BackendWarning


@pytest.fixture(params=[True, False], ids=["exchange_api", "older_torch"])
def fast(request):
    return request.param


def ints(*shape):
    return torch.zeros(shape, dtype=torch.int32)


def test_launch_has_the_pointers_sizes_and_grid(build, driver):
    x, y = torch.empty(9, 256), torch.empty(9, 256)
    assert build(P.affine)(x, y) == []
    launch = driver.launch()
    assert (launch.symbol, launch.grid, launch.block) == ("affine_kernel_0", [3, 1, 1], [128, 1, 1])
    assert (launch.params, launch.shared, launch.attributes) == ([x.data_ptr(), y.data_ptr(), 9], 0, {})


def wrapper_without_memory():
    class Wrapper(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *_: NotImplemented)

    return torch.Tensor._make_wrapper_subclass(Wrapper, (8, 256))


def view_of_freed_storage():
    view = torch.empty(12, 256)[4:]
    view.untyped_storage().resize_(0)
    return view


MISTAKES = {
    "dtype": (lambda d: ints(8, 256), "has dtype int32, expected float32"),
    "rank": (lambda d: torch.empty(2048), r"has shape \(2048,\), expected 2 dimensions: \(rows, 256\)"),
    "static_size": (lambda d: torch.empty(8, 512), r"has shape \(8, 512\), expected \(rows, 256\) = \(8, 256\)"),
    "dynamic_size": (lambda d: torch.empty(4, 256), r"has shape \(4, 256\), expected \(rows, 256\) = \(8, 256\)"),
    "transposed": (lambda d: torch.empty(256, 8).T, r"has strides \(1, 8\), expected \(256, 1\)"),
    "broadcast": (lambda d: torch.empty(256).expand(8, 256), r"has strides \(0, 1\)"),
    "misaligned": (lambda d: torch.empty(2049)[1:].view(8, 256), "must be aligned to 16 bytes .* offset 4"),
    "cpu": (lambda d: d.place(torch.empty(8, 256), "cpu"), "is on device cpu, expected cuda"),
    "other_gpu": (lambda d: d.place(torch.empty(8, 256), "cuda:1"), "is on device cuda:1, but 'X' is on cuda:0"),
    "none": (lambda d: None, "is None, but the kernel uses it"),
    "address": (lambda d: 4096, "must be a tensor, not int"),
    "sparse": (lambda d: torch.zeros(8, 256).to_sparse(), "is not a dense tensor"),
    "no_memory": (lambda d: wrapper_without_memory(), "(has no memory of its own|is not a dense tensor)"),
    "freed": (lambda d: view_of_freed_storage(), "has no memory of its own"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_bad_argument_is_named_and_nothing_is_launched(build, driver, mistake):
    kernel, x = build(P.affine), torch.empty(8, 256)
    kernel(x, x)
    driver.events()
    make, message = MISTAKES[mistake]
    with pytest.raises(ArgumentError, match=f"affine: argument 'Y' {message}"):
        kernel(x, make(driver))
    assert driver.events() == []
    kernel(x, x)
    assert driver.launch().grid == [2, 1, 1]


def test_argument_count_and_keywords(build):
    kernel, x = build(P.affine, out_idx=[1]), torch.empty(8, 256)
    with pytest.raises(ValueError, match=r"expected 1 inputs \(X,\), but 2 were given"):
        kernel(x, x)
    with pytest.raises(TypeError, match="no keyword arguments"):
        kernel.launch(X=x)


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize("wrap", [torch.nn.Parameter, torch.Tensor.requires_grad_, lambda x: x.as_subclass(Subclass)])
def test_every_kind_of_tensor_is_taken(build, driver, wrap):
    x = torch.empty(12, 256)[4:]
    y = build(P.affine, out_idx=[1])(wrap(x))
    assert type(y) is torch.Tensor and not y.requires_grad
    assert driver.launch().params == [x.data_ptr(), y.data_ptr(), 8]


def test_other_dlpack_producers_are_taken(build, driver):
    x = torch.empty(8, 256).numpy()
    build(P.affine, out_idx=[1])(x)
    assert driver.launch().params[0] == x.ctypes.data


def test_a_launch_sees_memory_and_not_torchs_view_of_it(build, driver):
    x, y = torch.ones(8, 256), torch.empty(8, 256)
    build(P.affine)(x._neg_view(), y)
    assert driver.launch().params[0] == x.data_ptr() and y._version == 0


def test_the_stride_of_a_single_row_is_free(build, driver):
    build(P.affine, out_idx=[1])(torch.empty(256).as_strided((1, 256), (7, 1)))
    assert driver.launch().grid == [1, 1, 1]


def test_an_unaligned_view_runs_when_accesses_are_scalar(build, driver):
    x = torch.empty(5, 77)[:, 1:33]
    y = build(P.strided_copy, out_idx=[-1])(x)
    assert driver.launch().params == [x.data_ptr(), y.data_ptr(), 77, 5]


def test_no_rows_give_an_empty_result_and_no_launch(build, driver):
    y = build(P.affine, out_idx=[-1])(torch.empty(256, 0).T)
    assert y.shape == (0, 256) and driver.events() == []


def test_sizes_past_32_bits(build, driver):
    def rows(count):
        return torch.empty(32).expand(count, 32)

    huge = torch.empty(2**23 + 4, 256, device="meta")
    # The launcher never reads a tensor's memory, so it need not exist.
    storage = torch._C._construct_storage_from_data_pointer(4096, torch.device("cpu"), huge.numel() * 4)
    x = torch.empty(0).set_(storage, 0, huge.shape)
    build(P.affine)(x, x)
    assert x.numel() > 2**31 and driver.launch().params == [4096, 4096, 2**23 + 4]
    storage = torch._C._construct_storage_from_data_pointer(4096, torch.device("cpu"), 2**38)
    with pytest.raises(ArgumentError, match=r"'rows', a size or stride of 'X', 'Y', does not fit in int32"):
        build(P.strided_copy)(rows(2**31), torch.empty(0).set_(storage, 0, (2**31, 32)))


@pytest.mark.parametrize(
    "declared, given",
    [
        ("bool", [torch.bool, torch.int8, torch.uint8]),
        ("float8_e4m3", [torch.float8_e4m3fn]),
        ("float8_e8m0fnu", [torch.float8_e8m0fnu]),
        ("uint32", [torch.uint32]),
    ],
)
def test_dtypes(build, declared, given):
    kernel = build(P.strided_copy, declared, out_idx=[1])
    assert {kernel(torch.empty(2, 32, dtype=dtype)).dtype for dtype in given} == {given[0]}
    with pytest.raises(ArgumentError, match="has dtype float16"):
        kernel(torch.empty(2, 32, dtype=torch.float16))


@pytest.mark.parametrize("declared, returned", [("float4_e2m1fn", torch.float4_e2m1fn_x2), ("int4", torch.int8)])
def test_sub_byte_tensors_are_counted_in_their_own_elements(build, driver, declared, returned):
    kernel = build(P.packed_copy, declared, out_idx=[1])
    for dtype in (torch.int8, torch.uint8, torch.float4_e2m1fn_x2):
        y = kernel(torch.empty(3, 10, dtype=dtype))
        assert (y.shape, y.dtype, driver.launch().params[2:]) == ((3, 10), returned, [3, 20])
    with pytest.raises(ArgumentError, match=f"has dtype int16, expected {declared} packed"):
        kernel(torch.empty(3, 5, dtype=torch.int16))
    with pytest.raises(ArgumentError, match=rf"has strides \(24, 1\) in {declared} elements, 2 to a byte"):
        kernel(torch.empty(3, 12, dtype=torch.int8)[:, :10])


def test_the_bytes_of_a_sub_byte_row_must_be_adjacent(build, driver):
    kernel, x = build(P.packed_view, out_idx=[1]), torch.empty(3, 10, dtype=torch.int8)
    for view, width in ((x[:, :4], 8), (x[:, ::10], 2)):
        kernel(view)
        assert driver.launch().params[2:] == [20, 3, 1, width]  # pitch, rows, step, width
    for view in (x[:, ::2], x.T):
        with pytest.raises(ArgumentError, match="int4 is packed along a last dimension of stride 1"):
            kernel(view)


def test_a_count_that_wraps_is_not_taken_for_an_empty_grid(build, driver):
    kernel = build(P.counted)
    with pytest.raises(ArgumentError, match=r"a grid of \(-1294967296, 1, 1\)"):
        kernel(ints(1), 3_000_000_000, 1)
    kernel(ints(1), -1, 0)
    assert driver.launches() == []


def test_outputs_come_back_in_the_order_asked_for_with_derived_shapes(build, driver):
    kernel = build(P.derived_sizes, out_idx=[-2, 0, 5])
    for n, k, top_shape in ((5, 3, (5, 3)), (21, 0, (8, 1))):
        tail, top, total = outputs = kernel(ints(2 * n + 1), ints(-(-n // 4), k), 7)
        assert type(outputs) is list and driver.launch().params[-3:] == [7, k, n]
        assert (top.shape, tail.shape, tail.dtype, total.shape) == (top_shape, (n - 2,), torch.int64, ())
    assert tail.resize_(100).shape == (100,), "outputs own their memory like any other tensor"
    with pytest.raises(ArgumentError, match=r"'Pairs' has shape \(10,\), expected .* = \(9,\)"):
        kernel(ints(10), ints(1, 3), 0)
    with pytest.raises(ArgumentError, match=r"'Blocks' has shape \(1, 3\), expected .* = \(2, 3\)"):
        kernel(ints(11), ints(1, 3), 0)
    with pytest.raises(ArgumentError, match="output 'Tail' would have a negative size: n - 2 = -1"):
        kernel(ints(3), ints(1, 3), 0)


def test_none_for_unused_tensors(build, driver):
    kernel = build(P.optional_inputs, out_idx=[2])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        kernel(ints(5), None), kernel(None, ints(6))
    with pytest.warns(BackendWarning, match="'n' is taken as 0, because None was passed for 'A', 'B'"):
        kernel(None, None)
    assert [launch.params[1] for launch in driver.launches()] == [5, 6, 0]
    with pytest.raises(ArgumentError, match="'B' has shape"):
        kernel(ints(5), ints(6))


SCALARS = (True, -3, 65535, np.int32(-7), -(2**63), 2**64 - 1, 1.5, -2, np.float32(0.1), 0.1, 448.0, -0.5)


def test_scalars_of_every_type(build, driver):
    kernel = build(P.scalars, out_idx=[0])
    kernel(*SCALARS)
    assert kernel.artifact.plan["kernels"][0]["param_sizes"] == [8, 1, 1, 2, 4, 8, 8, 2, 2, 4, 8, 1, 1]
    assert driver.launch().params[1:] == [
        *(1, 0xFD, 0xFFFF, 2**32 - 7, 2**63, 2**64 - 1),
        *(0x3E00, 0xC000, 0x3DCCCCCD, *struct.unpack("Q", struct.pack("d", 0.1)), 0x7E, 0xB8),
    ]


@pytest.mark.parametrize(
    "position, value, message",
    [
        (0, "yes", "'a' must be a bool, not str"),
        (1, 256, "'b' is 256, too big for int8"),
        (3, 1.0, "'d' must be an integer, not float"),
        (3, -(2**31) - 1, "'d' is -2147483649, too big for int32"),
        (3, torch.tensor(1), "'d' must be a Python number, not Tensor"),
        (5, 2**64, "'f' is 18446744073709551616, too big for uint64"),
        (8, None, "'i' must be a float"),
    ],
)
def test_bad_scalars(build, position, value, message):
    with pytest.raises(ArgumentError, match=message):
        build(P.scalars, out_idx=[0])(*SCALARS[:position], value, *SCALARS[position + 1 :])


@pytest.mark.parametrize("fast", [True])
@pytest.mark.parametrize(
    "position, dtype",
    [(6, np.float16), (7, ml_dtypes.bfloat16), (10, ml_dtypes.float8_e4m3fn), (11, ml_dtypes.float8_e5m2)],
)
def test_narrow_floats_round_to_nearest_even(build, driver, position, dtype):
    bits = np.dtype(f"u{np.dtype(dtype).itemsize}")
    largest = int(np.array(ml_dtypes.finfo(dtype).max, dtype).view(bits))
    codes = np.unique(np.r_[0:20, np.linspace(0, largest - 1, 200).astype(int)]).astype(bits)
    low, high = (c.view(dtype).astype(np.float32) for c in (codes, codes + 1))
    ties = low + (high - low) / 2
    values = np.r_[low, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)]
    values = np.r_[values, -values]
    kernel = build(P.scalars, out_idx=[0])
    for value in (*values, 1e300, -np.inf, np.nan):
        kernel(*SCALARS[:position], float(value), *SCALARS[position + 1 :])
    *got, overflow, infinity, nan = np.array([launch.params[position + 1] for launch in driver.launches()], bits)
    np.testing.assert_array_equal(got, values.astype(dtype).view(bits))
    limit = float(ml_dtypes.finfo(dtype).max) if bits.itemsize == 1 else np.inf  # CUDA saturates FP8
    specials = np.array([overflow, infinity, nan], bits).view(dtype).astype(np.float64)
    np.testing.assert_array_equal(specials, [limit, -limit, np.nan])


def test_pointer_parameters_take_tensors_and_addresses(build, driver):
    kernel, x = build(P.pointers), torch.empty(6)
    kernel(x, x, 6), kernel(4096, ctypes.c_void_p(8192), 3)
    assert [launch.params for launch in driver.launches()] == [[x.data_ptr()] * 2 + [6], [4096, 8192, 3]]
    with pytest.raises(ArgumentError, match="'target' must be aligned to 4 bytes"):
        kernel(4096, 4097, 3)
    with pytest.raises(ArgumentError, match=r"'source' has shape \(6,\), expected \(n,\) = \(7,\)"):
        kernel(x, x, 7)


def test_host_mapped_buffers(build, driver):
    kernel = build(P.host_mapped, out_idx=[1])
    pinned, pageable = driver.place(torch.empty(32), "cpu", pinned=True), driver.place(torch.empty(32), "cpu")
    driver.c.set_context(-1)
    y = kernel(pinned)
    assert driver.launch().params == [pinned.data_ptr() + HOST_MAPPING, y.data_ptr()]
    with pytest.raises(ArgumentError, match="'Host' is host-mapped, so it must be pinned"):
        kernel(pageable)
    with pytest.raises(ArgumentError, match="'Host' is on device cuda:0, expected pinned host memory"):
        kernel(torch.empty(32))


def test_the_device_comes_from_the_arguments_and_the_thread_keeps_its_own(build, driver):
    kernel, x = build(P.affine, out_idx=[1]), driver.place(torch.empty(8, 256), "cuda:1")
    driver.c.set_stream(0x100)
    kernel(x), kernel(torch.empty(8, 256)), kernel(x)
    events = [(event.call, event.device, getattr(event, "stream", None)) for event in driver.events()]
    on_0, on_1 = ("launch", 0, 0x100), ("launch", 1, 0x101)
    assert events == [("load", 1, None), on_1, ("load", 0, None), on_0, on_1]
    assert [device for _, _, device in driver.allocated] == [1, 0, 1] and driver.c.get_context() == 0


def test_without_tensors_the_current_device_is_used(build, driver):
    driver.current_device = 1
    assert build(P.no_parameters)() == []
    launch = driver.launch()
    assert (launch.device, launch.grid, launch.block, launch.params) == (1, [3, 2, 1], [8, 4, 1], [])
