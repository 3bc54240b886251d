"""The tensor-core kernels of TileLang's examples, as each example's own `run_regression_perf` launches them."""

import importlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
import tilelang.profiler

EXAMPLES = Path(os.environ["SUITE_SOURCE"], "examples")
# All that have a product and that function, but for those that need other packages, arguments or minutes of tuning.
FILES = """
    deepseek_v32/sparse_mla_fwd deepseek_v32/sparse_mla_fwd_fp8 deepseek_v32/sparse_mla_fwd_pipelined
    deepseek_v32/sparse_mla_bwd deepseek_v32/fp8_lighting_indexer
    flash_decoding/example_gqa_decode flash_decoding/example_mha_inference
    flash_attention/example_gqa_bwd_tma_reduce_varlen flash_attention/example_gqa_bwd
    flash_attention/example_gqa_fwd_bshd
    flash_attention/example_mha_bwd_bhsd flash_attention/example_mha_bwd_bshd flash_attention/example_mha_fwd_bhsd
    flash_attention/example_mha_fwd_bshd flash_attention/example_mha_fwd_varlen
    attention_sink/example_gqa_sink_bwd_bhsd attention_sink/example_mha_sink_bwd_bhsd
    attention_sink/example_mha_sink_fwd_bhsd
    blocksparse_attention/example_tilelang_block_sparse_attn
    blocksparse_attention/example_tilelang_sparse_gqa_decode_varlen_indice
    blocksparse_attention/example_tilelang_sparse_gqa_decode_varlen_mask
    seer_attention/block_sparse_attn_tilelang
    deepseek_mla/example_mla_decode deepseek_mhc/example_mhc_pre
    deepseek_nsa/example_tilelang_nsa_decode deepseek_nsa/example_tilelang_nsa_fwd
    fusedmoe/example_fusedmoe_tilelang convolution/example_convolution convolution/example_convolution_autotune
    dequantize_gemm/example_dequant_gemm_bf16_fp4_hopper dequantize_gemm/example_dequant_gemm_bf16_mxfp4_hopper
    dequantize_gemm/example_dequant_gemm_fp4_hopper dequantize_gemm/example_dequant_gemm_w4a8
    blocksparse_gemm/example_blocksparse_gemm dynamic_shape/example_dynamic
    gemm/example_gemm gemm/example_gemm_advanced_autotune gemm/example_gemm_autotune gemm/example_gemm_intrinsics
    gemm/example_gemm_persistent gemm_fp8/example_tilelang_gemm_fp8 gemm_fp8/example_tilelang_gemm_fp8_2xAcc
    gemm_splitk/example_tilelang_gemm_splitk gemm_splitk/example_tilelang_gemm_splitk_vectorize_atomicadd
    gemm_streamk/example_tilelang_gemm_streamk
    warp_specialize/example_warp_specialize_gemm_barrierpipe_stage2
    warp_specialize/example_warp_specialize_gemm_copy_0_gemm_1
    warp_specialize/example_warp_specialize_gemm_copy_1_gemm_0
    warp_specialize/example_warp_specialize_gemm_softpipe_stage2
""".split()  # noqa: SIM905


def call_once(call: Callable[[], Any], *_: Any, **__: Any) -> float:
    call()
    return 1.0


@pytest.fixture(autouse=True)
def own_modules(monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    """Folders reuse module names, such as `utils`."""
    monkeypatch.setattr(tilelang.profiler, "do_bench", call_once)
    yield
    for name, module in list(sys.modules.items()):
        if Path(vars(module).get("__file__") or "/").is_relative_to(EXAMPLES):
            del sys.modules[name]


@pytest.mark.rounds_inside
@pytest.mark.parametrize("file", FILES)
def test_example(file: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.syspath_prepend((EXAMPLES / file).parent)
    monkeypatch.setattr(sys, "argv", [file])
    importlib.import_module(Path(file).name).run_regression_perf()
