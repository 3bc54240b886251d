"""The passes that are there for speed keep the results on a card."""

import pytest
import tilelang
import torch
from support import tuned_shapes as shapes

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


def test_wide_divisions():
    a, b, answer = map(on_card, shapes.division_case())
    assert torch.equal(tilelang.compile(shapes.divide, out_idx=2)(a, b), answer)
