"""TileOPs' operators, from each of its families, at workloads of its own manifest. Its wheel ships no references."""

import importlib

import pytest
import tileops
import torch
from tileops import manifest

from benchmarks.stacks.common import uniform

ENTRIES, TYPES = manifest.load_manifest(), manifest.load_adts()
FAMILIES = {name: importlib.import_module(f"tileops.{name}") for name in tileops._FAMILIES}


def within(low, high):
    return lambda tensor: uniform(low, high, *tensor.shape)


def unit_length(tensor):
    return torch.nn.functional.normalize(tensor.float(), dim=-1)


# The manifest makes valid indices and lengths, and draws other inputs from a normal distribution. These are the inputs
# that mean nothing, or overflow, with such values.
DOMAINS = {
    "attention": {"lse": within(8, 9)},
    "linear_attention": {"q": unit_length, "k": unit_length, "g": within(-0.1, 0), "beta": within(0, 1)},
    "mamba": {"A": within(-1, -0.1), "dt": within(0.001, 0.1), "delta": within(0.001, 0.1)},
    "sampling": {"top_p": within(0.5, 0.95), "min_p": within(0.01, 0.2)},
}


def run(name, label):
    entry = ENTRIES[name := f"{name}Op"]
    row = next(row for row in entry["workloads"] if row["label"] == label)
    call = manifest.instantiate(manifest.entry_plan(name, entry, TYPES), row, row.get("dtype_cases", [{}])[0])
    tensors = call.materialize()
    for role, draw in DOMAINS.get(entry["family"], {}).items():
        if tensors.get(role) is not None:
            tensors[role].copy_(draw(tensors[role]))
    operator = getattr(FAMILIES[entry["family"]], name)(**call.arguments(tensors))
    operator(**{role: tensors[role] for role in call.signature.inputs})


def workloads(*cases):
    return pytest.mark.parametrize("name, label", [case.split() for case in cases])


@pytest.mark.rounds_inside
@workloads(
    "GQADenseFwd falcon-7b-2k",
    "GQAPagedFwd llama-405b-p256",
    "GQADenseBwd llama-8b-short",
    "MLADenseDecodeFwd ds-v3-serving-batch",
    "FP8LightningIndexerFwd index-q2048-ctx4096",
    "MergeAttentionStatesFwd qwen3-235b-dcp",
)
def test_attention(name, label):
    run(name, label)


@pytest.mark.rounds_inside
@workloads(
    "GEMMFwd ds-v3-prefill-down",
    "GEMMFwd ds-v3-m1-qkv-a",
    "GEMMFP8Fwd ds-v3-prefill-down-blk",
    "GEMMW4A16Fwd decode-tp8-attn-out",
    "GEMMINT8W8A8Fwd llama3-8b-decode-qkv",
    "BMMFwd square-1k",
)
def test_gemm(name, label):
    run(name, label)


@pytest.mark.rounds_inside
@workloads("GDNFwd decode-b8", "KDAFwd kda-tp1-decode-b1", "GLARecurrentFwd serving-b8-h32")
def test_linear_attention(name, label):
    run(name, label)


@pytest.mark.rounds_inside
@workloads("Mamba2Fwd mamba2-2p7b", "CausalConv1dUpdateFwd mamba2-2.7b-decode-b256")
def test_mamba(name, label):
    run(name, label)


@workloads(
    "FusedTopKFwd qwen3-235b-t4096", "MoEGroupedGEMMFwd qwen3-30b-ep8-routed256", "MoEPostPermuteFwd ds-v3-ep8-t100"
)
def test_moe(name, label):
    run(name, label)


@workloads(
    "RMSNormFwd llama-8b-prefill",
    "LayerNormFwd dit-xl-2",
    "FusedAddRMSNormPerTokenQuantFwd llama-8b-decode-b256",
    "GroupNormFwd image-affine",
)
def test_norm(name, label):
    run(name, label)


@workloads(
    "FP8QuantPerBlockFwd ds-v3-expert-gate-up",
    "INT4QuantPerGroupFwd llama-8b-q-proj",
    "INT8DequantPerBlockFwd gpt-oss-prefill",
)
def test_quantization(name, label):
    run(name, label)


@workloads("SoftmaxFwd attn-weights-4k", "VarMeanFwd hidden-state", "ArgmaxFwd lm-head", "CumsumFwd hidden-state")
def test_reduction(name, label):
    run(name, label)


@workloads("AddFwd linear-bias", "SiLUAndMulFwd qwen3-8b-swiglu-b32", "GELUFwd llama-8b-ffn-decode")
def test_elementwise(name, label):
    run(name, label)


@workloads("TopKMaskFwd llama-8b-b64", "MinPMaskFwd llama-8b-b64")
def test_sampling(name, label):
    run(name, label)


@workloads(
    "Conv2dFwd resnet-3x3",
    "MaxPool2dFwd resnet-stem",
    "FFTC2CFwd spectrogram-1k",
    "HadamardTransformFwd llama-8b-prefill",
    "RoPEFwd neox-2d-2k",
    "MHCPostFwd hidden-2560",
)
def test_other_families(name, label):
    run(name, label)
