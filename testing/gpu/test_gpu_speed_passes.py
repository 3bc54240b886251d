"""The passes that are there for speed keep the results on a card."""

import pytest
import tilelang
import torch
from support import argmax_shapes, load_shapes, quotient_shapes, rival_sums
from support import tuned_shapes as shapes
from support.operations import differing

from benchmarks.kernels import linear

pytestmark = pytest.mark.gpu


def on_card(array):
    return torch.from_numpy(array).cuda()


def test_packed_blocks_on_both_sides_of_the_threshold():
    kernel = tilelang.compile(shapes.reverse_rows())
    for rows in (1, 3071, 3072, 4001, 4003):
        x = torch.randint(1000, (rows, 32), dtype=torch.int32, device="cuda")
        y = torch.full((rows + 4, 32), -1, dtype=torch.int32, device="cuda")
        kernel(x, y[:rows])
        assert torch.equal(y[:rows], x.flip(1) + torch.arange(rows, device="cuda")[:, None])
        assert (y[rows:] == -1).all()


def test_traded_stores_in_whole_and_partial_warps():
    x = torch.randint(-128, 128, (16427, 16), dtype=torch.int8, device="cuda")
    y = torch.full((16500, 16), 999, dtype=torch.int32, device="cuda")
    tilelang.compile(shapes.widen(16427))(x, y[:16427])
    assert torch.equal(y[:16427], x.int())
    assert (y[16427:] == 999).all()


def test_register_arrays_and_predicated_branches():
    x, answer = shapes.histogram_case()
    assert tilelang.compile(shapes.histogram_and_runner_up, out_idx=1)(on_card(x)).tolist() == answer


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
@pytest.mark.parametrize("name", shapes.CHECKED_ROWS)
def test_loads_around_assertions(name, dtype):
    (x, y, limit), answers = shapes.checked_rows_case(name, dtype)
    x, y = on_card(x), on_card(y)
    tilelang.compile(shapes.checked_rows(dtype)[name])(x, y, limit)
    assert [x.tolist(), y.tolist()] == [answer.tolist() for answer in answers]


@pytest.mark.parametrize(("zero_first", "offset"), [(True, 0), (False, 4)])
def test_stores_at_the_least_alignment_that_is_accepted(zero_first, offset):
    x, y = torch.randn(64, 8, device="cuda"), torch.ones(offset + 1024, dtype=torch.float16, device="cuda")
    y = y[offset:].view(2, 64, 8)
    tilelang.compile(shapes.narrow_in_halves(zero_first))(x, y)
    assert torch.equal(y[0], x.half())
    assert (y[1] == (0 if zero_first else 1)).all()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_absolute_maxima(dtype):
    x, answer = shapes.magnitudes_case(dtype)
    y = tilelang.compile(shapes.largest_magnitudes(dtype), out_idx=1)(on_card(x))
    assert y.cpu().numpy().tobytes() == answer.tobytes()


@pytest.mark.parametrize("form", quotient_shapes.FORMS)
def test_grouped_quotients_are_correctly_rounded(form):
    kernel = tilelang.compile(quotient_shapes.dividing(form), out_idx=2, compile_flags=[quotient_shapes.EVERYWHERE])
    assert "tl.quotients" in kernel.get_kernel_source()
    for case in quotient_shapes.CASES:
        a, b = case()
        assert not differing(kernel(on_card(a), on_card(b)).cpu().numpy(), quotient_shapes.answer(form, a, b)).any()


def test_grouped_reciprocals_of_every_float():
    kernel = tilelang.compile(quotient_shapes.dividing("1 / b[i]"), out_idx=2)
    assert "tl.quotients" in kernel.get_kernel_source()
    for first in range(-(2**31), 2**31, 2**25):
        b = torch.arange(first, first + 2**25, device="cuda").int().view(torch.float32).view(-1, quotient_shapes.LANES)
        assert torch.equal(kernel(b, b).view(torch.int32), (torch.ones_like(b) / b).view(torch.int32))


def test_wide_divisions():
    a, b, answer = map(on_card, shapes.division_case())
    assert torch.equal(tilelang.compile(shapes.divide, out_idx=2)(a, b), answer)


@pytest.mark.parametrize("name", load_shapes.STEPS)
def test_loads_around_divisions(name):
    arguments, answer = load_shapes.rows_case(name)
    p, x, y = map(on_card, arguments)
    tilelang.compile(load_shapes.rows_kernel(load_shapes.STEPS[name][0]), pass_configs=load_shapes.UNCHECKED)(p, x, y)
    assert y.tolist() == answer.tolist()


def test_an_assertion_that_moved_up():
    a, b = torch.randint(-1, 2, (2, 64), dtype=torch.int8, device="cuda")
    y = torch.full((64,), 9, dtype=torch.int32, device="cuda")
    tilelang.compile(load_shapes.flags_around_a_check)(a, b, y, 5)
    assert torch.equal(y, torch.where(b != 0, 9, a.int() * 5))


def test_a_load_beside_asynchronous_copies():
    w, x = torch.randn(256, device="cuda").bfloat16(), torch.randint(100, (64, 256), device="cuda").float()
    kernel = tilelang.compile(load_shapes.weighted_sum, out_idx=2, pass_configs=load_shapes.WITH_CP_ASYNC)
    assert torch.equal(kernel(w, x), x.sum(0) * w.float())


def test_stores_kept_in_order():
    x, answer = load_shapes.triples_case()
    assert tilelang.compile(load_shapes.triples, out_idx=1)(on_card(x)).tolist() == answer.tolist()


def test_two_blocks_on_an_sm_give_the_same_bits_as_one():
    x, w = torch.randint(-2, 3, (2, 4096, 512), device="cuda").bfloat16()
    y = tilelang.compile(linear(4096, 4096, 512), out_idx=2)(x, w)
    assert torch.equal(y, (x.float() @ w.float().T).bfloat16())


@pytest.mark.parametrize("rule", argmax_shapes.RULES)
def test_warp_argmax_has_the_bits_of_its_rounds(rule):
    arguments, answers = argmax_shapes.argmax_case(rule)
    scores, places = map(on_card, arguments)
    tilelang.compile(argmax_shapes.argmax(rule))(scores, places)
    assert places.tolist() == answers[1].tolist()
    assert scores.cpu().numpy().tobytes() == answers[0].tobytes()


def test_gathered_halves():
    bits, answer = shapes.gather_case()
    y = tilelang.compile(shapes.gather_and_widen, out_idx=1)(on_card(bits).view(torch.bfloat16))
    assert y.cpu().numpy().tobytes() == answer.tobytes()


@pytest.mark.parametrize("name", rival_sums.SWAPPED)
def test_a_sum_of_two_products_has_the_same_bits_without_the_rewrites(name):
    func = rival_sums.SWAPPED[name]()
    x = torch.randn(8, 32, dtype=torch.float64 if name == "float64" else torch.float32, device="cuda")
    on, off = torch.zeros_like(x), torch.zeros_like(x)
    tilelang.compile(func)(x, on)
    tilelang.compile(func, compile_flags=["--cutedsl-no-optional"])(x, off)
    assert on[1].all() and torch.equal(on, off)
