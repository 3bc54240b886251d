"""What is timed: nine problems that NVIDIA's libraries also solve, and the sweep."""

from __future__ import annotations

import importlib.util
import itertools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tilelang.language as T
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from benchmarks.libraries import sweep
from benchmarks.libraries.plain_kernels import Gemm, randn

BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn


@dataclass(frozen=True)
class Problem:
    name: str
    flops: float
    program: Callable[[], Any]
    arguments: Callable[[], list[torch.Tensor]]
    """Unless the kernel returns its output, that is the last."""
    library: Callable[..., Callable[[], Any]] | None = None
    """Given the arguments, it prepares the library's call."""
    settings: dict[str, Any] = field(default_factory=dict)


def swept(count: int, first: int = 0) -> list[Problem]:
    kernels = map(sweep.kernel, range(first, first + count))
    return [Problem(str(each), each.flops, each.program, each.arguments) for each in kernels]


def with_libraries(examples: Path) -> list[Problem]:
    """All but the first four are TileLang's examples."""
    return [
        *(_dense(*sizes) for sizes in ((4096,) * 3, (8192,) * 3, (8192, 7168, 512), (128, 4096, 7168))),
        _fp8_blockwise(examples, 4096),
        _grouped(examples, (1024, 333, 2048, 64, 1500, 777, 1280, 1166), 4096, 4096),
        _grouped(examples, tuple(160 + 37 * (i % 7) for i in range(32)), 2048, 7168),
        *(_attention(examples, is_causal) for is_causal in (False, True)),
    ]


def example(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _like(*shape: int, dtype: torch.dtype = BF16) -> torch.Tensor:
    return torch.empty(*shape, dtype=dtype, device="meta")


def _dense(m: int, n: int, k: int) -> Problem:
    gemm = Gemm(m, n, k)
    return Problem(
        f"bf16 GEMM {m}x{n}x{k}",
        gemm.flops,
        gemm.program,
        lambda: gemm.arguments()[:-1],
        lambda a, b, *_: lambda: torch.mm(a[0], b[0]),
        {"out_idx": [-1]},
    )


def _fp8_blockwise(examples: Path, size: int) -> Problem:
    scales = (size, size // 128), (size // 128, size // 128)

    def program() -> Any:
        tensors = [_like(size, size, dtype=FP8)] * 2 + [_like(*shape, dtype=torch.float32) for shape in scales]
        gemm = example(examples / "deepseek_deepgemm/example_deepgemm_fp8_2xAcc.py").tl_gemm
        return gemm.get_tir(*tensors, 128, T.float8_e4m3fn, T.bfloat16, T.float32)

    def library(a: Any, b: Any, a_scales: Any, b_scales: Any) -> Callable[[], Any]:
        by_column = a_scales.T.contiguous().T
        return lambda: torch._scaled_mm(a, b.T, by_column, b_scales.T, out_dtype=BF16)

    def arguments() -> list[torch.Tensor]:
        return [*randn(2, size, size).to(FP8), *(torch.rand(*shape, device="cuda") + 0.5 for shape in scales)]

    return Problem(f"FP8 blockwise GEMM {size}x{size}x{size}", 2 * size**3, program, arguments, library)


def _grouped(examples: Path, sizes: Sequence[int], k: int, n: int) -> Problem:
    def program() -> Any:
        tensors = _like(sum(sizes), k), _like(len(sizes), k, n), *[_like(len(sizes), dtype=torch.int32)] * 3
        gemm = example(examples / "grouped_gemm/example_grouped_gemm_fwd.py").grouped_gemm
        return gemm.get_tir(*tensors, sizes, 128, 128, 64, False, 3, 256, T.bfloat16)

    def arguments() -> list[torch.Tensor]:
        padded = [-(-size // 128) * 128 for size in sizes]
        starts = ([0, *itertools.accumulate(counts[:-1])] for counts in (sizes, padded))
        tables = (torch.tensor(table, dtype=torch.int32, device="cuda") for table in (sizes, *starts))
        return [randn(sum(sizes), k).to(BF16), randn(len(sizes), k, n).to(BF16), *tables]

    def library(a: Any, b: Any, counts: Any, *_: Any) -> Callable[[], Any]:
        ends = counts.cumsum(0).int()
        return lambda: torch._grouped_mm(a, b, ends)

    return Problem(f"Grouped GEMM, {len(sizes)} experts", 2 * sum(sizes) * k * n, program, arguments, library)


def _attention(examples: Path, is_causal: bool) -> Problem:
    batch, seq, heads, dim = 4, 4096, 16, 128

    def program() -> Any:
        attention = example(examples / "flash_attention/example_mha_fwd_bshd.py").flashattn.jit_impl
        return attention.get_tir(batch, heads, seq, dim, is_causal, block_M=128, block_N=128, num_stages=2, threads=256)

    def cudnn(*tensors: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return scaled_dot_product_attention(*(each.transpose(1, 2) for each in tensors), is_causal=is_causal)

    return Problem(
        "Attention" + ", causal" * is_causal,
        (2 if is_causal else 4) * batch * heads * seq * seq * dim,
        program,
        lambda: [*randn(3, batch, seq, heads, dim).half()],
        lambda *tensors: lambda: cudnn(*tensors),
        {"out_idx": [3], "pass_configs": {"tl.enable_fast_math": True}},
    )
