"""Extreme sizes, bad arguments, concurrency and a damaged cache."""

import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpu_programs as K
import pytest
import tilelang
import torch
from gpu_checks import build, check_affine, check_linear, randn
from gpu_isolation import isolated

pytestmark = pytest.mark.gpu


def test_zero_tokens_elementwise():
    kernel = build(K.affine(256))
    for rows in (0, 5, 0):
        check_affine(kernel, rows=rows)


def test_zero_tokens_gemm():
    kernel = build(K.linear(None, 256, 256))
    for tokens in (0, 5, 0):
        check_linear(kernel, tokens, 256, 256)


def huge_tensor(shape_kind):
    width = 8192
    rows = 2**31 // width + 1000
    x = torch.randint(-128, 128, (rows, width), dtype=torch.int8, device="cuda")
    y = torch.zeros_like(x)
    tilelang.compile(K.flip_bits(rows if shape_kind == "static" else None, width))(x, y)
    for start in range(0, rows, 32768):
        part = slice(start, start + 32768)
        assert torch.equal(y[part], x[part] ^ 0x55), f"wrong values in rows from {start}"


@pytest.mark.parametrize("shape_kind", ["static", "dynamic"])
def test_more_than_2_31_elements(shape_kind):
    isolated(huge_tensor, shape_kind)


# What a clear message mentions, for each mistake.
CLUES = {
    "dtype": r"dtype|float32|int32",
    "shape": r"shape|size|dim",
    "rows_disagree": r"shape|size|dim|rows",
    "cpu_input": r"device|cpu",
    "cpu_output": r"device|cpu",
    "non_contiguous": r"contiguous|stride|compact",
    "misaligned": r"align|offset",
}


def bad_argument(mistake):
    kernel = tilelang.compile(K.affine(256))
    good, y = randn(64, 256), torch.zeros(64, 256, device="cuda")
    kernel(good, torch.empty_like(y))  # checks must not be limited to the first call
    x, out = {
        "dtype": (good.int(), y),
        "shape": (randn(64, 512), y),
        "rows_disagree": (good[:32], y),
        "cpu_input": (good.cpu(), y),
        "cpu_output": (good, y.cpu()),
        "non_contiguous": (randn(256, 64).T, y),
        "misaligned": (randn(64 * 256 + 1)[1:].view(64, 256), y),
    }[mistake]
    try:
        kernel(x, out)
    except Exception as error:
        assert re.search(CLUES[mistake], str(error), re.I), f"unclear message: {error!r}"
    else:
        torch.cuda.synchronize()
        # An awkward layout may be handled instead of refused, but then the answer has to be right.
        assert mistake in ("non_contiguous", "misaligned"), "accepted without an error"
        assert torch.allclose(out, x * 2 + 1, atol=1e-5), "accepted, and the numbers are wrong"
    kernel(good, y)
    torch.testing.assert_close(y, good * 2 + 1)


@pytest.mark.parametrize("mistake", CLUES)
def test_bad_argument_is_refused_clearly(mistake):
    isolated(bad_argument, mistake)


def eight_threads():
    affine = tilelang.jit(out_idx=[-1])(K.affine)
    together = threading.Barrier(8)

    def work(index):
        with torch.cuda.stream(torch.cuda.Stream()):
            together.wait(30)
            for scale in (2.0, 3.0 + index):  # one kernel that all threads race for, then one each
                kernel = affine(256, scale)
                for step in range(20):
                    check_affine(kernel, scale, rows=1 + 8 * step + index)

    torch.cuda.init()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_eight_threads_compile_and_launch_at_once(tmp_path):
    isolated(eight_threads, cache=tmp_path / "cache")


def compile_and_check(meeting_place=None):
    if meeting_place:
        Path(meeting_place, str(os.getpid())).touch()
        deadline = time.monotonic() + 30
        while len(os.listdir(meeting_place)) < 4 and time.monotonic() < deadline:
            time.sleep(0.01)
    check_affine(build(K.affine(256)))


def test_four_processes_share_a_cold_cache(tmp_path):
    cache, meeting_place = tmp_path / "cache", tmp_path / "ready"
    meeting_place.mkdir()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: isolated(compile_and_check, str(meeting_place), cache=cache, limit=70), range(4)))
    isolated(compile_and_check, cache=cache, limit=40)


def is_gpu_binary(path):
    header = path.read_bytes()[:20]
    return header[:4] == b"\x7fELF" and header[18:20] == (190).to_bytes(2, "little")


@pytest.mark.parametrize("damaged", ["every_file", "gpu_binaries"])
def test_truncated_cache_is_rebuilt(tmp_path, damaged):
    cache = tmp_path / "cache"
    isolated(compile_and_check, cache=cache, limit=55)
    files = [p for p in cache.rglob("*") if p.is_file() and p.stat().st_size]
    assert files, "nothing was cached"
    if damaged == "gpu_binaries":
        files = [p for p in files if is_gpu_binary(p)] or [max(files, key=lambda p: p.stat().st_size)]
    for path in files:
        os.truncate(path, path.stat().st_size // 2)
    isolated(compile_and_check, cache=cache, limit=55)
