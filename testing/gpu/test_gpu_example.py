"""The README's example: it builds everywhere, and runs where there is a card."""

import runpy
from pathlib import Path

import ml_dtypes
import pytest
import torch


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "moe_quant.py"))


def run_main(example, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["moe_quant.py", "--out", "built"])
    example["main"]()
    return capsys.readouterr().out


@pytest.mark.gpu
def test_it_matches_torch(example, monkeypatch, capsys):
    assert run_main(example, monkeypatch, capsys).count("matches torch") == 3


@pytest.mark.skipif(torch.cuda.is_available(), reason="it only builds where there is no GPU")
def test_it_builds_cubins_without_a_card(example, monkeypatch, capsys):
    assert "nothing was launched" in run_main(example, monkeypatch, capsys)
    assert [path.read_bytes()[:4] for path in Path("built").glob("*.cubin")] == [b"\x7fELF"] * 3


def test_its_fp4_reference_agrees_with_ml_dtypes(example):
    x = torch.arange(-192, 192).view(-1, 32).div(32).bfloat16()  # every tie, at several scales
    codes, exponents = example["quantise_in_torch"](x, example["FP4"])
    scaled = x.float() / 2.0 ** (exponents.float() - 127)
    assert ((scaled.abs().amax(1) > 3) & (scaled.abs().amax(1) <= 6)).all()
    wanted = torch.from_numpy(scaled.numpy().astype(ml_dtypes.float4_e2m1fn).view("uint8"))
    assert torch.equal(codes, wanted[:, 0::2] | wanted[:, 1::2] << 4)
