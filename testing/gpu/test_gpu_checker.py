"""TILELANG_CUTEDSL_VERIFY, with the real CUDA backend."""

import pytest
import tilelang
import tilelang.language as T
import torch

from tilelang_cutedsl import BackendWarning, MismatchError

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error::tilelang_cutedsl.BackendWarning")]

ROWS = 256


@T.prim_func
def triple(
    x: T.StridedTensor((ROWS, 8), (16, 1), "float32"),
    y: T.Tensor((ROWS, 16), "float32"),
    totals: T.Tensor((8,), "float32"),
):
    with T.Kernel(ROWS, threads=8) as row:
        column = T.get_thread_binding()
        y[row, column] = x[row, column] * 3.0  # the right half stays unwritten
        T.atomic_add(totals[column], x[row, column])


def test_the_checker_passes_a_right_kernel_and_catches_an_edited_one(monkeypatch, tmp_path):
    for name, value in {"VERIFY": "1", "FORCE": "1", "EDIT": str(tmp_path / "edits")}.items():
        monkeypatch.setenv(f"TILELANG_CUTEDSL_{name}", value)
    x, totals = torch.rand(ROWS, 16, device="cuda")[:, 8:], torch.zeros(8, device="cuda")
    x[0, 0], x[0, 1] = 0, 1

    assert torch.equal(tilelang.compile(triple, out_idx=[1])(x, totals)[:, :8], x * 3)
    torch.testing.assert_close(totals, x.sum(0), rtol=1e-4, atol=0)

    (module,) = (tmp_path / "edits").glob("triple-*.py")
    module.write_text(module.read_text().replace("3.0", "5.0"))
    edited, graph = tilelang.compile(triple, out_idx=[1]), torch.cuda.CUDAGraph()
    with pytest.warns(BackendWarning, match="being captured"), torch.cuda.graph(graph):
        y = edited(x, totals)
    graph.replay()
    assert torch.equal(y[:, :8], x * 5)
    with pytest.raises(MismatchError, match=r"'y' at \[0, 1\] is 5.0 here and 3.0 under the CUDA backend") as caught:
        edited(x, totals)
    assert "argument 'totals'" not in str(caught.value)
