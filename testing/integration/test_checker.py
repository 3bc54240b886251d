"""The differential checker, on CPU tensors, with Python functions in the places of the two backends' kernels."""

import types

import pytest
import tilelang.language as T
import torch
from support.compiling import compilation

from tilelang_cutedsl import BackendWarning, MismatchError
from tilelang_cutedsl.analysis import summary
from tilelang_cutedsl.integration import reference
from tilelang_cutedsl.integration.checker import CheckedLaunch
from tilelang_cutedsl.integration.checker.comparison import TOLERANCES, compare
from tilelang_cutedsl.integration.checker.copies import copy_tensors
from tilelang_cutedsl.integration.kernel import make_program
from tilelang_cutedsl.runtime import Parameter

pytestmark = pytest.mark.filterwarnings("error::tilelang_cutedsl.BackendWarning")

NAN, INF = float("nan"), float("inf")


def found(ours, theirs, dtype=None):
    difference = compare(ours, theirs, dtype or str(ours.dtype).removeprefix("torch."))
    return difference and (difference.index, difference.ours, difference.theirs, difference.count)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_a_reordered_sum_passes_and_a_lost_term_does_not(dtype):
    terms = torch.randn(16, 2000, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).to(dtype)
    terms = terms if dtype.itemsize > 2 else terms[:4]  # as when a split K is added up in half precision
    forwards, backwards = sum(terms), sum(terms.flip(0))
    assert not torch.equal(forwards, backwards)
    assert found(forwards, backwards) is None
    backwards[7] += 1
    assert found(forwards, backwards) == ((7,), forwards[7].item(), backwards[7].item(), 1)


def test_large_padding_hides_no_difference():
    theirs = torch.full((10, 10), -1e30)
    theirs[3, 4] = 1
    assert found(torch.where(theirs == 1, 1.5, theirs), theirs) == ((3, 4), 1.5, 1, 1)


def test_special_values():
    assert found(torch.tensor([NAN, 0.0, INF]), torch.tensor([-NAN, -0.0, INF])) is None
    for ours, theirs in [(NAN, 1), (1, NAN), (3e38, INF), (INF, 3e38), (-INF, INF)]:
        assert found(torch.tensor(float(ours)), torch.tensor(float(theirs)))[0] == ()


def test_integers_are_exact_and_shown_as_their_type():
    large = [torch.tensor([[0, 2**64 - n]], dtype=torch.uint64) for n in (1, 2)]
    assert found(*large) == ((0, 1), 2**64 - 1, 2**64 - 2, 1)
    assert found(torch.tensor([True, False]), torch.tensor([True, True])) == ((1,), False, True, 1)


def test_a_few_narrow_floats_may_round_the_other_way():
    def ones(*changes):
        return torch.tensor([*changes] + [1.0] * (200 - len(changes))).to(torch.float8_e4m3fn)

    assert found(ones(1.125, 0.9375), ones()) is None
    assert found(ones(1.125, 1.125, 1.125), ones()) == ((0,), 1.125, 1, 3)
    assert found(ones(1.125, 1.25), ones()) == ((1,), 1.25, 1, 1)
    assert found(ones(NAN), ones(448))[0] == (0,)


@pytest.mark.parametrize(("dtype", "shown"), [("float4_e2m1fn", (-6, 1)), ("int4", (-1, 2)), ("uint4", (15, 2))])
def test_packed_elements_are_told_apart(dtype, shown):
    ours, theirs = (torch.tensor([[0, 0], [0, byte]], dtype=torch.uint8) for byte in (0xF1, 0x21))
    if dtype == "float4_e2m1fn":
        ours, theirs = ours.view(torch.float4_e2m1fn_x2), theirs.view(torch.float4_e2m1fn_x2)
    assert found(ours, theirs, dtype) == ((1, 3), *shown, 1)


def test_copies_keep_strides_alignment_and_overlaps():
    pool = torch.arange(100_000.0)
    grid = pool[3:67].view(8, 8)
    foreign = torch.from_dlpack(pool[60:70].view(torch.int32))  # it has a storage of its own
    originals = dict(enumerate([grid.T, grid[::2, 1:], foreign, pool[-1].expand(5), pool[:0]]))
    copies = copy_tensors(originals)
    for key, tensor in originals.items():
        assert torch.equal(copies[key], tensor) and copies[key].stride() == tensor.stride()
        assert copies[key].data_ptr() % 256 == tensor.data_ptr() % 256
    assert copies[0].untyped_storage().nbytes() < 1000
    copies[0].zero_()
    assert not copies[1].any() and copies[2].bool().tolist() == [False] * 7 + [True] * 3
    assert torch.equal(pool, torch.arange(100_000.0))


@T.prim_func
def plain(x: T.Tensor((4,), "float32"), y: T.Tensor((4,), "float32"), total: T.Tensor((4,), "float32")):
    with T.Kernel(1, threads=2):
        y[T.get_thread_binding()] = x[T.get_thread_binding()] * 3
        T.atomic_add(total[T.get_thread_binding()], 1)


@T.prim_func
def ticketed(x: T.Tensor((4,), "float32"), y: T.Tensor((4,), "float32"), total: T.Tensor((4,), "float32")):
    with T.Kernel(1, threads=2):
        y[T.get_thread_binding()] = T.atomic_add(total[0], x[0], return_prev=True)


@T.prim_func
def indirect(x: T.Tensor((4,), T.ptr), y: T.Tensor((4,), "float32"), total: T.Tensor((4,), "float32")):
    with T.Kernel(1, threads=1):
        target = T.make_tensor(x[0], (4,), "float32")
        target[0] += y[0] + total[0]


@pytest.mark.parametrize(
    ("func", "expected"), [(plain, [False, False]), (ticketed, [True, False]), (indirect, [False, True])]
)
def test_traits_are_read_from_the_program(func, expected):
    (facts,) = compilation(func).facts
    assert [summary.depends_on_timing(facts), summary.treats_addresses_as_numbers(facts)] == expected


def scale(x, y, total, factor=3):
    """What `plain` does. It leaves half of y unwritten."""
    y[:2] = x[:2] * factor
    total[:2] += 1


@pytest.fixture
def repeats(monkeypatch):
    calls = []
    monkeypatch.setattr(reference, "kernel_with_cuda", lambda _: lambda *args: (calls.append(args), scale(*args)))
    return calls


def checked(ours, func=plain, first_kind="tensor", **settings):
    def launch(x, total):
        y = torch.rand(total.shape)
        ours(x, y, total)
        return y

    kinds = {"x": first_kind, "y": "tensor", "total": "tensor"}
    parameters = [
        Parameter(n, k, "float32", (4,), "float32", 1, n == "y", n != "x", False, 4) for n, k in kinds.items()
    ]
    kernel = types.SimpleNamespace(launch=launch, parameters=parameters)
    return CheckedLaunch(make_program(func, "sm_90a", 1, None, None), kernel, **settings)


def wrong(x, y, total):
    scale(x, y, total, factor=5)


def test_a_right_kernel_is_checked_once_and_writes_once(repeats):
    launch, x = checked(scale), torch.arange(4.0, requires_grad=True)
    with torch.no_grad():
        assert launch(x, x)[:2].tolist() == [0, 3]
        assert x.tolist() == [1, 2, 2, 3]
        launch(x, x)
    assert len(repeats) == 1


def test_a_difference_names_the_argument_the_index_and_both_values(repeats):
    with pytest.raises(MismatchError, match=r"argument 'y' at \[1\] is 5.0 here and 3.0 under the CUDA backend; 1 of"):
        checked(wrong)(torch.arange(4.0), torch.zeros(4))


def test_a_missing_store_and_a_store_to_an_input_are_caught(repeats):
    with pytest.raises(MismatchError, match=r"(?s)'x' at \[3\].*'y' at \[0\].*'total' at \[0\]"):
        checked(lambda x, y, total: x[3].zero_())(torch.full((4,), 9.0), torch.zeros(4))


@pytest.mark.parametrize("settings", [{"only_warn": True}, {"func": ticketed}])
def test_a_difference_may_be_only_a_warning(repeats, settings):
    with pytest.warns(BackendWarning, match="is 5.0 here"):
        assert checked(wrong, **settings)(torch.ones(4), torch.zeros(4))[0] == 5


def test_empty_and_refused_calls_do_not_use_up_the_check(repeats):
    launch = checked(wrong)
    launch(torch.ones(0), torch.zeros(0))
    with pytest.raises(TypeError):
        launch(None, torch.zeros(4))
    with pytest.raises(MismatchError):
        launch(torch.ones(4), torch.zeros(4))


def test_a_pointer_reaches_past_its_tensor(repeats):
    def ours(x, y, total):
        scale(x.as_strided((2,), (1,)), y, total)

    assert checked(ours, first_kind="pointer")(torch.arange(4.0)[1:2], torch.zeros(4))[:2].tolist() == [3, 6]
    assert repeats[0][0].tolist() == [1, 2, 3]


@pytest.mark.parametrize(("settings", "x"), [({"func": indirect}, torch.ones(4)), ({"first_kind": "pointer"}, 4096)])
def test_memory_behind_addresses_is_not_written_again(repeats, settings, x):
    with pytest.warns(BackendWarning, match="not verified: it reaches memory through addresses"):
        checked(lambda *_: None, **settings)(x, torch.zeros(4))
    assert not repeats


def test_a_kernel_that_the_cuda_backend_refuses_still_runs(monkeypatch):
    def refuse(program):
        raise RuntimeError("#include <all.h>\nkernel.cu(3): error: no such instruction")

    monkeypatch.setattr(reference, "kernel_with_cuda", refuse)
    with pytest.warns(BackendWarning, match=r"cannot compile or launch it: kernel.cu\(3\): error: no such"):
        assert checked(scale)(torch.ones(4), torch.zeros(4))[0] == 3
